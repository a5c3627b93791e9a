"""The plugin's error codes. A rule names one of them when it warns."""

from mypy.errorcodes import ErrorCode

_CATEGORY = "dimtensor"

SHAPE = ErrorCode("shape", "Check that shapes and dtype kinds fit", _CATEGORY)
DYN = ErrorCode("shape-dyn", "Show where shape checking stops", _CATEGORY, default_enabled=False)

WARNINGS = {
    name: ErrorCode(name, description, _CATEGORY)
    for name, description in {
        "shape-broadcast": "Check that operands of different rank do not stretch each other",
        "shape-order": "Check that merged axes meet with their factors in one order",
        "shape-reshape": "Check that a reshape moves no data across axes",
        "shape-transpose": "Check that a transpose changes something",
    }.items()
}
