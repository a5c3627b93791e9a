"""jaxtyping's `PyTree[Float[Tensor, "n"]]`, whose leaves are checked one by one."""

from __future__ import annotations

import importlib
from typing import Any

from dimtensor.checking.call import CALL
from dimtensor.checking.checks import Check, Unchecked, match_all
from dimtensor.dims import ShapeError
from dimtensor.shapes.binding import Bindings
from dimtensor.shapes.spec import KindError


def is_pytree(hint: Any) -> bool:
    """Whether `hint` is a `PyTree` that says what its leaves are."""
    return type(hint).__module__.startswith("jaxtyping.") and hasattr(hint, "leaftype")


class TreeCheck(Check):
    """Trees that share the name `structure` are nested alike."""

    key = staticmethod(type)

    def __init__(self, leaf: Check, structure: str | None) -> None:
        if structure is not None and not structure.isidentifier():
            raise TypeError(f"the PyTree structure {structure!r} is not one name; use @jaxtyped")
        self.leaf, self.structure = leaf, structure
        self.trees = importlib.import_module("jax.tree_util")  # PyTree itself needs JAX

    def _is_leaf(self, value: Any) -> bool:
        """Whether a value fits as it is, as a tuple may be a leaf as well as a branch."""
        if isinstance(self.leaf, Unchecked):
            return False
        try:
            return bool(match_all([(self.leaf, value, "")], [Bindings()]))
        except (ShapeError, KindError):
            return False

    def match(self, value: Any, bindings: Bindings, where: str) -> list[Bindings]:
        call, readings = CALL.get(), [bindings]
        call.fleeting, outer = True, call.leaf
        try:
            call.leaf = self.structure or outer
            leaves, nesting = self.trees.tree_flatten_with_path(value, self._is_leaf)
            if self.structure and value is not None:
                known, source = bindings.structures.setdefault(self.structure, (nesting, where))
                if known != nesting:
                    found = f"{known} in {source}, but {nesting} in {where}"
                    raise ShapeError(f"{self.structure} is {found}")
            for path, leaf in leaves:
                place = self.trees.keystr(path)
                call.leaf = f"{self.structure}{place}" if self.structure else outer
                readings = match_all([(self.leaf, leaf, where + place)], readings)
        finally:
            call.leaf = outer
        return readings
