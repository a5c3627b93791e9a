"""The patterns of einops, and the rule of `rearrange`."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from dimtensor.dims import ShapeError
from dimtensor.shapes.algebra import equal, exact_div, mismatch
from dimtensor.shapes.rules.basics import as_size, product, tensor_spec, unify, unmerged
from dimtensor.shapes.rules.einsum import pattern_text
from dimtensor.shapes.rules.shaping.joining import stack
from dimtensor.shapes.rules.shaping.resizing import merge
from dimtensor.shapes.spec import Spec, show
from dimtensor.shapes.unknown import UNKNOWN, Extent, Unsure

Side = list[tuple[str, ...]]
"""One side of a pattern: for each axis, the names of its parts, outermost first."""

Items = list[tuple[tuple[str, ...], bool]]
"""One side as it is written: each item's names, and whether they stand in parentheses."""

Verb = Literal["rearrange", "repeat", "reduce"]
"""Only `repeat` may add axes, and only `reduce` may drop them. Both take numbers as axes."""

_ITEM = re.compile(r"\(([^()]*)\)|([^\s()]+)|(\S)")
_NUMBER = re.compile(r"\b(?!1\b)\d+\b")


class Recipe(NamedTuple):
    """A rearrangement as a reshape to `parts`, a transpose by `order` and a reshape to `result`."""

    parts: list[Extent]
    order: tuple[int, ...]
    result: list[Extent]


@functools.lru_cache(maxsize=1024)
def _sides(pattern: str, rank: int, verb: Verb) -> tuple[Side, Side]:
    left, right = parsed(pattern, verb)
    has_dots = (("...",), False) in left
    extra = rank - len(left) + has_dots
    if extra < 0 or (extra and not has_dots):
        raise ShapeError(f"the left side names {rank - extra} axes, but the input has {rank}")
    dots = [f"...[{i}]" for i in range(extra)]
    return _spelled_out(left, dots), _spelled_out(right, dots)


def parsed(pattern: str, verb: Verb) -> tuple[Items, Items]:
    """The two sides of a pattern, checked as far as they can be without a tensor."""
    if pattern.count("->") != 1:
        raise ShapeError("there must be one ->")
    if verb != "rearrange":  # each number is an axis of its own
        serial = itertools.count()
        pattern = _NUMBER.sub(lambda number: f"{number[0]}#{next(serial)}", pattern)
    left, right = map(items_of, pattern.split("->"))
    _check_names(names_in(left), names_in(right), verb)
    if any("..." in names and bracketed for names, bracketed in left):
        raise ShapeError("... cannot stand in parentheses on the left")
    return left, right


def names_in(side: Items) -> list[str]:
    return [name for names, _ in side for name in names]


def items_of(side: str) -> Items:
    items = []
    for match in _ITEM.finditer(side.replace("...", " ... ")):
        group, name, stray = match.groups()
        if stray:
            raise ShapeError("parentheses must be paired, and cannot be nested")
        items.append((tuple(n for n in (name or group).split() if n != "1"), name is None))
    return items


def _check_names(left: list[str], right: list[str], verb: Verb) -> None:
    for name in left + right:
        if name.isdecimal():
            raise ShapeError(f"name the axis of size {name}, and give its size as a keyword")
        if not (name.isidentifier() or name == "..." or (verb != "rearrange" and _number(name))):
            raise ShapeError(f"{name!r} is not the name of an axis")
        if max(left.count(name), right.count(name)) > 1:
            raise ShapeError(f"{name!r} is on one side twice")
        may_add = verb == "repeat" and name != "..."
        if (name not in left and not may_add) or (name not in right and verb != "reduce"):
            fix = "sum drops an axis, and broadcast_to or repeat adds one"
            raise ShapeError(f"{_number(name) or name!r} is on one side only; {fix}")


def _number(name: str) -> str:
    """The digits of an axis that was written as a number, or else nothing."""
    digits, mark, _ = name.partition("#")
    return digits if mark and digits.isdecimal() else ""


def _spelled_out(items: Items, dots: list[str]) -> Side:
    side: Side = []
    for names, bracketed in items:
        full = tuple(part for name in names for part in (dots if name == "..." else [name]))
        side += [(dot,) for dot in dots] if names == ("...",) and not bracketed else [full]
    return side


def solved(
    pattern: str, dims: Sequence[Extent], sizes: Mapping[str, Extent], verb: Verb
) -> tuple[Side, Side, dict[str, Extent]]:
    """Both sides for a tensor of `dims`, and the size of each part. `sizes` holds those that
    cannot be inferred."""
    try:
        left, right = _sides(pattern, len(dims), verb)
        names = [name for group in left + right for name in group]
        if unused := sorted(sizes.keys() - set(names)):
            raise ShapeError(f"there is no axis {unused[0]!r}")
        known = {**sizes, **{name: as_size(int(n)) for name in names if (n := _number(name))}}
        for group, dim in zip(left, dims, strict=True):
            _solve(group, dim, known)
        if new := [name for name in names if name not in known]:
            raise ShapeError(f"the new axis {new[0]!r} needs a size, as in {new[0]}=2")
    except ShapeError as error:
        raise ShapeError(f"in {pattern!r}, {error}") from None
    return left, right, known


def composed(side: Side, known: Mapping[str, Extent]) -> list[Extent]:
    """The dims of a side."""
    return [merge(*(known[name] for name in group)) for group in side]


def recipe(pattern: str, dims: Sequence[Extent], sizes: Mapping[str, Extent]) -> Recipe:
    """How to rearrange a tensor of `dims`."""
    left, right, known = solved(pattern, dims, sizes, "rearrange")
    names = [name for group in left for name in group]
    return Recipe(
        [known[name] for name in names],
        tuple(names.index(name) for group in right for name in group),
        composed(right, known),
    )


def _solve(group: tuple[str, ...], dim: Extent, known: dict[str, Extent]) -> None:
    """Add to `known` the sizes of the parts of one axis."""
    if len(group) == 1:
        name, label = group[0], _number(group[0]) or group[0]
        known[name] = unify(dim, known.get(name, dim), f"the axis {label!r} and its given size")
        return
    text = f"({' '.join(_number(name) or name for name in group)})"
    missing = [name for name in group if name not in known]
    given = product(known[name] for name in group if name in known)
    if len(missing) > 1:
        raise ShapeError(f"{text} needs all but one of its sizes, as in {missing[0]}=2")
    if missing:
        try:
            known[missing[0]] = unmerged(exact_div(dim, given))
        except ShapeError:
            raise ShapeError(f"{text} is {show(dim)}, not a multiple of {show(given)}") from None
    elif equal(dim, given) is False:
        raise mismatch(f"{text} is {show(dim)}, not {show(given)}", dim, given)
    if equal(dim, whole := merge(*(known[name] for name in group))) and len(group) > 1:
        unify(dim, whole, f"the axis and {text}")  # warns if it was merged in another order


def rearrange(tensor: Any, pattern: Any, sizes: Mapping[str, Any]) -> Spec:
    x = stack(tensor, 0) if isinstance(tensor, list | tuple) else tensor_spec(tensor)
    # What `**sizes` holds reaches a rule as it was given, so it may be a NumPy int or a tensor.
    given = {n: as_size(v) if isinstance(v, int | Unsure) else UNKNOWN for n, v in sizes.items()}
    return Spec(recipe(pattern_text(pattern), x.dims, given).result, x.kind, spelled=True)
