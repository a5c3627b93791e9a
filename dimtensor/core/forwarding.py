"""The one place where Tensor reaches the ops, which themselves import it."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from dimtensor.system.forks import imports

__all__ = ["ops"]

if TYPE_CHECKING:
    from dimtensor import _methods as ops
else:
    ops = ModuleType("ops")

    @imports
    def _load(name):
        """On first use, fill `ops`. From then on it is a plain module, which is quick to read."""
        loaded = vars(importlib.import_module("dimtensor._methods"))
        vars(ops).update({key: value for key, value in loaded.items() if key[0] != "_"})
        vars(ops).pop("__getattr__", None)
        return getattr(ops, name)

    ops.__getattr__ = _load
