"""The analysis's codes, as mypy's. It must know them before it reads its options."""

from mypy.errorcodes import ErrorCode, error_codes

from dimtensor.analysis.findings import CODES, OFF_BY_DEFAULT

ENABLED = {
    name: error_codes.get(name) or ErrorCode(name, f"Report {what}", "dimtensor")
    for name, what in CODES.items()
}
"""Each code as it is where `[tool.dimtensor]` has it on: mypy's options can still switch it off."""

BY_DEFAULT = ENABLED | {
    name: ErrorCode(name, f"Report {CODES[name]}", "dimtensor", default_enabled=False)
    for name in OFF_BY_DEFAULT
}
