"""What code most likely means, for the runs that try ranks and so show no shapes."""

from __future__ import annotations

import functools
import re
from typing import Any

from dimtensor.analysis.ops.uses import Use
from dimtensor.analysis.state.origins import has_nameless, origin_of
from dimtensor.shapes.algebra import Poly, Symbol, as_atom, assume_exact, symbols
from dimtensor.shapes.unknown import UNKNOWN

_MOMENTS = frozenset({"mean", "var", "std"})


@functools.cache
def window_rank(name: str) -> int:
    """The axes that a convolution or a pool of this name slides along, or else 0."""
    found = re.match(r"(?i)(?:conv|max_?pool|avg_?pool)\D*(\d)d", name)
    return int(found[1]) if found else 0


def even_part(dim: Any) -> Any:
    """A reshape to `(-1, d // heads)` is meant for a `d` that `heads` divides."""
    if isinstance(dim, Poly) and dim.nesting > 1 and any(n < 0 for t in dim.terms for _, n in t):
        found = assume_exact(dim)
        return found if found is not UNKNOWN and len(symbols(found)) < len(dim.symbols) else dim
    return dim


def note_fit(use: Use, old: tuple[Any, ...], new: tuple[Any, ...]) -> None:
    """Note an op on an input that runs at a rank that it is seldom written for."""
    m, name, window = use.m, use.entry.name, window_rank(use.entry.name)
    if len(old) < 2 and not new and name in _MOMENTS and all(map(_is_input_axis, old)):
        # `x.mean(-1)` in a layer is not written for one vector.
        is_layer = getattr(m.frame.scope.function, "name", "") == "forward"
        m.is_far_fetched |= is_layer and bool(use.call.args[1:] or "dim" in use.call.kwargs)
    if not (window or m.choose_rank):
        return
    if has_nameless(old) or not all(test.default for test in m.conditions()):
        return
    if window:
        m.is_far_fetched |= len(old) == window + 1 and all(map(_is_input_axis, old[1:]))
    elif all(map(_is_input_axis, old[:-1])) and not has_nameless(new):
        if name in ("view", "reshape") and old[1:] and _divides_by_batch(new):
            m.assume_equal(old[0], new[0])  # as `key.view(len(query), -1, d)` is meant
        m.is_far_fetched |= _is_pointless(use, old, m.resolve_all(new))


def _is_input_axis(dim: Any) -> bool:
    return type(part := as_atom(dim)) is Symbol and origin_of(part).of_input


def _divides_by_batch(dims: tuple[Any, ...]) -> bool:
    terms = [term for dim in dims[1:] if type(dim) is Poly for term in dim.terms]
    return bool(terms) and _is_input_axis(dims[0]) and any((dims[0].atom, -1) in t for t in terms)


def _is_pointless(use: Use, old: tuple[Any, ...], new: tuple[Any, ...]) -> bool:
    """Whether a vector is transposed, or a size of -1 comes to 1 or less."""
    if use.entry.name not in ("view", "reshape"):
        return use.entry.name in ("T", "t") and len(old) < 2
    asked = [size if type(size) is int else None for size in use.call.args[1:]]
    if len(asked) != len(new) or len(new) < 2 or -1 not in asked:
        return False
    if asked[0] == -1 and new[0] == 1:
        return False  # a batch of one
    free = new[asked.index(-1)]
    terms = free.terms if isinstance(free, Poly) else ()
    return free == 1 or any(term and all(power < 0 for _, power in term) for term in terms)
