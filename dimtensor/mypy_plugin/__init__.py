"""The mypy plugin. Switch it on with `plugins = ["dimtensor.mypy_plugin"]`.

This module only maps names to hooks, and loads nothing else until a program imports dimtensor.

- `aliases` and `axis_strings` read annotations into the types that `dimtypes` describes. `shaped`,
  `branches` and `axis_names` work on those types.
- `op_calls` types a call of an op: `values` and `spelling` read its arguments, `evaluation` runs
  its rule, and `results` makes a type of the outcome.
- `calls` types every other call from its signature, which `matching` solves by `equations`.
  `promises` checks the `Div`s of a layer.
- `sizes` follows ints that are dims; `chains` and `partials` follow layers that are combined;
  `builtin_calls` and `folds` follow Python's own functions.
- `variables`, `assignments`, `attributes`, `growth` and `containers` keep a type true as its value
  changes.
- `guards` withdraws the errors that the program's own tests rule out, which `conditions` finds.
- `diagnostics` and `overrides` review the errors that mypy raises, as it knows no arithmetic.
- `internals` holds all use of mypy's private API.
"""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mypy.nodes import MypyFile
from mypy.plugin import Plugin, ReportConfigContext

from dimtensor.mypy_plugin import codes as codes  # mypy must know them before it reads its options

if TYPE_CHECKING:
    from dimtensor.mypy_plugin.hooks import Hooks

Hook = Callable[[Any], Any] | None

_ANCHOR = "dimtensor.dims"
_STUB_PRIORITY = 10  # that of a plain `import`


class DimtensorPlugin(Plugin):
    """Hands each name to `Hooks`, once the program is known to use tensors."""

    _loaded: dict[str, MypyFile]

    def set_modules(self, modules: dict[str, MypyFile]) -> None:
        super().set_modules(modules)
        self._loaded = modules

    @functools.cached_property
    def _hooks(self) -> Hooks:
        from dimtensor.mypy_plugin.hooks import Hooks

        return Hooks(self._loaded)

    def get_additional_deps(self, file: MypyFile) -> list[tuple[int, str, int]]:
        return [(_STUB_PRIORITY, "dimtensor.symbolic", -1)] if file.fullname == _ANCHOR else []

    def report_config_data(self, ctx: ReportConfigContext) -> int | None:
        """Makes a change of any rule invalidate mypy's cache, which watches only this file."""
        return None if "site-packages" in ctx.path or "typeshed" in ctx.path else _digest()

    def get_type_analyze_hook(self, fullname: str) -> Hook:
        return self._hooks.annotation(fullname) if _ANCHOR in self._loaded else None

    def get_base_class_hook(self, fullname: str) -> Hook:
        return self._hooks.base_class(fullname) if _ANCHOR in self._loaded else None

    def get_function_signature_hook(self, fullname: str) -> Hook:
        return self._hooks.function_signature(fullname) if _ANCHOR in self._loaded else None

    def get_method_signature_hook(self, fullname: str) -> Hook:
        return self._hooks.method_signature(fullname) if _ANCHOR in self._loaded else None

    def get_function_hook(self, fullname: str) -> Hook:
        return self._hooks.function(fullname) if _ANCHOR in self._loaded else None

    def get_method_hook(self, fullname: str) -> Hook:
        return self._hooks.method(fullname) if _ANCHOR in self._loaded else None

    def get_attribute_hook(self, fullname: str) -> Hook:
        return self._hooks.attribute(fullname) if _ANCHOR in self._loaded else None


@functools.cache
def _digest() -> int:
    here = Path(__file__).parent
    sources = sorted([*here.glob("*.py"), *(here.parent / "shapes").rglob("*.py")])
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))


def plugin(version: str) -> type[Plugin]:
    """mypy's entry point."""
    return DimtensorPlugin
