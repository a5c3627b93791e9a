"""The table of ops. Each module of this package lists one family's `ROWS`.

The tests of values, rules, gradients and static types all read it, so an op needs only its row.
"""

import importlib
import pkgutil


def all_rows():
    modules = (module.name for module in pkgutil.iter_modules(__path__) if module.name != "row")
    return [row for name in modules for row in importlib.import_module(f"{__name__}.{name}").ROWS]
