"""What the plugin says when it fails, or cannot work with the mypy at hand."""

from __future__ import annotations

import os
import re
import traceback

OLDEST, NEWEST = (2, 2), (2, 5)
"""The releases of mypy that are tested. The extras in pyproject.toml name them too."""

DEBUG = bool(os.environ.get("DIMTENSOR_PLUGIN_DEBUG"))

HOW_TO_TELL = (
    "please report this to dimtensor's maintainers, with the traceback that "
    "DIMTENSOR_PLUGIN_DEBUG=1 gives"
)


def release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def unsupported(version: str, reason: str) -> SystemExit:
    return SystemExit(f"dimtensor's plugin cannot work with mypy {version}: {reason}; {_advice()}")


def message(error: Exception, version: str) -> str:
    """The text of the error that stands for a fault in the plugin."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{os.path.basename(last.filename)}:{last.lineno}"
    text = f"dimtensor failed here, by a fault of its own: {error!r} at {where}"
    if release(version) > NEWEST:
        return f"{text}; mypy {version} may be too new: {_advice()}"
    return f"{text}; {HOW_TO_TELL}"


def _advice() -> str:
    first, last = (".".join(map(str, one)) for one in (OLDEST, NEWEST))
    return f"it is tested with mypy {first} to {last}, which the extra `mypy-tested` installs"
