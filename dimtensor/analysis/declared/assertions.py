"""`assert_type`, as far as it is about shapes. Where it says Dyn, any size will do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dimtensor.analysis.declared import hinting, hints, solving
from dimtensor.analysis.declared.hints import ClassHint, Hint, SizeHint, TensorHint, TupleHint
from dimtensor.analysis.machine import Machine
from dimtensor.analysis.ops.operands import as_extent
from dimtensor.analysis.state import unknowns
from dimtensor.analysis.state.display import shape_text
from dimtensor.analysis.state.joins import has_failed
from dimtensor.analysis.state.origins import Standing, origin_of
from dimtensor.analysis.state.values import (
    Array,
    Instance,
    Node,
    Unknown,
    Value,
    is_stretch,
    leaves,
)
from dimtensor.shapes.algebra import fulfils, symbols
from dimtensor.shapes.spec import Run, show_shape
from dimtensor.shapes.unknown import UNKNOWN


def assert_type(m: Machine, value: Value, hint: Hint, node: Node) -> None:
    """Report an error if a shape is another, and a warning if it is not known."""
    for wanted, found in _pairs(m, hint, value):
        wanted = m.resolve_all(hints.filled(wanted, m.frame.scope.types))
        verdicts = set(_compare(wanted, found := m.resolve_all(found)))
        if False in verdicts:
            m.report(
                node,
                "assert-type",
                f"the shape is {shape_text(m, found)}, not {show_shape(wanted)}",
            )
        elif None in verdicts:
            text = (
                f"the shape is {shape_text(m, found)}, and is not known to be {show_shape(wanted)}"
            )
            m.report(node, "assert-type", text, "warning")


def _pairs(
    m: Machine, hint: Hint, value: Value
) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    for leaf in leaves(m.narrow(value)):
        leaf = unknowns.settled(m, leaf)
        if has_failed(leaf):
            continue
        if (
            isinstance(hint, TensorHint)
            and hint.dims is not None
            and type(leaf) in (Array, Unknown)
        ):
            yield hint.dims, leaf.dims if type(leaf) is Array else (Run(),)
        elif isinstance(hint, SizeHint) and (size := as_extent(m, leaf)) is not None:
            yield (hint.dim,), (size,)
        elif isinstance(hint, TupleHint) and isinstance(leaf, tuple):
            if not any(map(is_stretch, (*hint.items, *leaf))):
                for part, item in zip(hint.items, leaf, strict=False):
                    yield from _pairs(m, part, item)
        elif isinstance(hint, ClassHint) and hint.arguments and type(leaf) in (Instance, Unknown):
            own = solving.arguments_of(m, leaf, hint.cls) if type(leaf) is Instance else {}
            listed = hinting.paired(hint.cls.parameters, hint.arguments)
            sizes = [
                (hints.as_dims(a)[0], own.get(p, UNKNOWN))
                for p, a in listed.items()
                if not p.is_variadic
            ]
            yield tuple(wanted for wanted, _ in sizes), tuple(found for _, found in sizes)


def _compare(wanted: tuple[Any, ...], found: tuple[Any, ...]) -> Iterator[bool | None]:
    runs = [[axis for axis, dim in enumerate(dims) if type(dim) is Run] for dims in (wanted, found)]
    if runs[0] and wanted[runs[0][0]].name is None:
        after = len(wanted) - runs[0][0] - 1
        pairs = [*zip(wanted[: runs[0][0]], found, strict=False)]
        pairs += zip(wanted[::-1][:after], found[::-1], strict=False)
    elif runs[1] and (found[runs[1][0]].loose or found[runs[1][0]].name is None):
        yield wanted == found or None
        return
    else:
        yield len(wanted) == len(found)
        pairs = [*zip(wanted, found, strict=False)]
    for ours, theirs in pairs:
        if ours is UNKNOWN or ours is theirs or ours == theirs:
            continue
        if Run in (type(ours), type(theirs)):
            yield None if type(theirs) is Run and theirs.loose else False
        elif theirs is UNKNOWN or any(
            origin_of(s).standing < Standing.NAMED for s in symbols(theirs)
        ):
            yield None
        else:
            yield fulfils(theirs, ours) is not False
