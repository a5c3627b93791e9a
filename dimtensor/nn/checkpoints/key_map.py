"""How another library's checkpoint lays out a model's tensors: renamed, joined, split, transposed.

All is worked out from the model's side, as a list of `_Piece`s for each of its tensors. Loading
copies the pieces one way and saving the other, so a map that loads also saves.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dimtensor.core.tensor import Tensor
from dimtensor.nn.checkpoints.key_matching import FLOATS, Faults, respelled
from dimtensor.nn.module import Module
from dimtensor.nn.sequences.attention import MultiheadAttention
from dimtensor.nn.stored import Stored, array_of

__all__ = ["KeyMap"]

Theirs: TypeAlias = str | tuple[str | None, ...]
Ours: TypeAlias = str | tuple[str, ...] | None


class _Pattern:
    """A key or its leading parts. `*` stands for text without a dot, and `#` for an int."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"KeyMap: a key is a string, not {text!r}")
        self.text = text.removesuffix(".")
        self.specificity = self.text.count(".") + bool(self.text), len(self.text.replace("*", ""))
        start = re.escape(self.text).replace(r"\*", "([^.]+)").replace(r"\#", r"\d+")
        self._regex = re.compile(rf"{start}(?:\.(.*))?" if start else "(.*)")

    def match(self, key: str) -> tuple[str, ...] | None:
        """What each `*` stands for, and then the rest of the key."""
        found = self._regex.fullmatch(key)
        return found.groups("") if found else None

    def fill(self, groups: tuple[str, ...]) -> str:
        stars = iter(groups)
        start = re.sub(r"\*", lambda _: next(stars), self.text)
        return ".".join(filter(None, (start, groups[-1])))


class _Row(NamedTuple):
    theirs: list[_Pattern | None]
    ours: list[_Pattern]

    @property
    def stacks(self) -> bool:
        return any("#" in pattern.text for pattern in self.theirs if pattern)


class KeyMap:
    """A table from a checkpoint's keys to a model's, for the `rename` of `load` and `save`.

    Each side is a key or its leading parts, and `*` stands for the same text on both. Several keys
    on the left are joined along their first axis, with zeros for a None. Several on the right are
    split from one. `#` counts tensors that are stacked. None on the right leaves tensors out.

    Args:
        transposed: The checkpoint's tensors that have their last two axes the other way round.
        sizes: For a joined tensor of the model, the length of each part. They are needed if they
            differ, other than in a `MultiheadAttention`.

    >>> keys = dt.nn.KeyMap({("a.kernel", "b.kernel"): "weight"}, transposed=["*.kernel"])
    >>> layer = dt.nn.Linear(3, 2, bias=False)
    >>> dt.nn.load(layer, {"a.kernel": dt.ones((3, 1)), "b.kernel": dt.zeros((3, 1))}, rename=keys)
    >>> layer.weight.tolist()
    [[1.0, 1.0, 1.0], [0.0, 0.0, 0.0]]
    """

    def __init__(
        self,
        table: Mapping[Any, Ours],
        *,
        transposed: str | Iterable[str] = (),
        sizes: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        self._unused = [
            _Pattern(key) for theirs, ours in table.items() if ours is None for key in _all(theirs)
        ]
        rows = [_row(theirs, ours) for theirs, ours in table.items() if ours is not None]
        self._rows = [(pattern, row) for row in rows for pattern in row.ours]
        self._rows.sort(key=lambda entry: (entry[0].specificity, entry[0].text), reverse=True)
        for (a, _), (b, _) in itertools.pairwise(self._rows):
            if a.text == b.text:
                raise ValueError(
                    f"KeyMap: two rows give {a.text!r}; join their keys in a tuple, "
                    "or map one of them to None"
                )
        self._transposed = [_Pattern(key) for key in _all(transposed)]
        self._sizes = [(_Pattern(key), [*map(int, n)]) for key, n in (sizes or {}).items()]

    def names(self, key: str) -> list[str]:
        """The checkpoint's keys that hold this tensor of the model, in order."""
        row, groups = self._find(key)
        return [pattern.fill(groups) for pattern in row.theirs if pattern]

    def is_transposed(self, key: str) -> bool:
        """Whether this key of the checkpoint is among the `transposed`."""
        return any(pattern.match(key) for pattern in self._transposed)

    def _find(self, key: str) -> tuple[_Row, tuple[str, ...]]:
        for pattern, row in self._rows:
            if groups := pattern.match(key):
                return row, groups
        return _SAME, (key,)


def _all(keys: Any) -> list[Any]:
    return list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]


def _row(theirs: Theirs, ours: Ours) -> _Row:
    row = _Row(
        [None if key is None else _Pattern(key) for key in _all(theirs)],
        [_Pattern(key) for key in _all(ours)],
    )
    left = [pattern.text for pattern in row.theirs if pattern]
    right = [pattern.text for pattern in row.ours]
    if not (left and right):
        fault = "each side needs a key"
    elif len(row.theirs) > 1 and len(right) > 1:
        fault = "a row joins or splits, but not both"
    elif len({text.count("*") for text in left + right}) > 1:
        fault = "each key needs as many * as the others; # counts tensors that are stacked"
    elif {text.count("#") for text in left} not in ({0}, {1}) or "#" in "".join(right):
        fault = "# goes once in each key of the checkpoint, and in none of the model"
    else:
        return row
    raise ValueError(f"KeyMap: in {theirs!r}: {ours!r}, {fault}")


_SAME = _row("", "")


@dataclass(frozen=True)
class _Piece:
    """`tensor[place]` in the model is `rows` of the checkpoint's `key`, once that is upright."""

    key: str | None
    place: tuple[Any, ...]
    shape: tuple[int, ...]  # of all of `key`, upright
    rows: slice | None = None
    transposed: bool = False

    @property
    def stored_shape(self) -> tuple[int, ...]:
        shape = self.shape
        return (*shape[:-2], shape[-1], shape[-2]) if self.transposed else shape

    def upright(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.swapaxes(-1, -2) if self.transposed else array


class Placed:
    """A `KeyMap`, applied to the tensors of one model."""

    def __init__(
        self, keys: KeyMap, tensors: Mapping[str, Tensor], modules: Iterable[Module]
    ) -> None:
        self.keys, self.tensors = keys, tensors
        layers = [layer for layer in modules if isinstance(layer, MultiheadAttention)]
        self._attention = {id(x): m for m in layers for x in (m.in_proj_weight, m.in_proj_bias)}
        self.pieces = {name: list(self._pieces(name)) for name in tensors}

    def _pieces(self, name: str) -> Iterator[_Piece]:
        row, groups = self.keys._find(name)
        whole, axis = self.tensors[name].shape, int(row.stacks)
        if len(whole) < axis + (len(row.theirs) + len(row.ours) > 2):
            raise ValueError(f"KeyMap: {name} is {whole}, too few axes to stack, join or split")
        inner = whole[axis:]
        parts: list[tuple[Any, tuple[int, ...], slice | None]] = [(..., inner, None)]
        if len(row.theirs) > 1:
            spans = _spans(self._sizes(name, len(row.theirs), inner[0]))
            parts = [(span, (span.stop - span.start, *inner[1:]), None) for span in spans]
        elif len(row.ours) > 1:
            siblings = [pattern.fill(groups) for pattern in row.ours]
            spans = _spans([self._length(other, name, axis) for other in siblings])
            parts = [(..., (spans[-1].stop, *inner[1:]), spans[siblings.index(name)])]
        for index in itertools.product(*map(range, whole[:axis])):
            for pattern, (place, shape, rows) in zip(row.theirs, parts, strict=True):
                key = pattern.fill(groups) if pattern else None
                key = key.replace("#", str(index[0])) if key and index else key
                turned = bool(key and len(shape) > 1 and self.keys.is_transposed(key))
                yield _Piece(key, (*index, place), shape, rows, turned)

    def _sizes(self, name: str, count: int, length: int) -> list[int]:
        """The length of each of the parts that are joined."""
        sizes = [length // count] * count
        if count == 3 and (layer := self._attention.get(id(self.tensors[name]))):
            sizes = [int(b - a) for a, b in itertools.pairwise([0, *layer._cuts(), length])]
        sizes = next((given for pattern, given in self.keys._sizes if pattern.match(name)), sizes)
        if len(sizes) != count or sum(sizes) != length or min(sizes) < 0:
            raise ValueError(
                f"KeyMap: {name} joins {count} parts, which must add up to {length}; "
                f"give their lengths as sizes={{{name!r}: (...)}}"
            )
        return sizes

    def _length(self, sibling: str, name: str, axis: int) -> int:
        if sibling not in self.tensors:
            raise ValueError(f"KeyMap: {name} is split off with {sibling}, which the model lacks")
        shape, other = self.tensors[name].shape, self.tensors[sibling].shape
        if len(shape) != len(other) or shape[axis + 1 :] != other[axis + 1 :]:
            raise ValueError(f"KeyMap: {name} {shape} and {sibling} {other} are not of one tensor")
        return other[axis]

    def gather(self, checkpoint: dict[str, Stored], faults: Faults) -> dict[str, Stored]:
        """The checkpoint's tensors in the model's layout, under the model's keys."""
        needed = {piece.key for pieces in self.pieces.values() for piece in pieces if piece.key}
        stored = respelled(needed, checkpoint)
        found = {}
        for name, pieces in self.pieces.items():
            if any(piece.key in stored for piece in pieces):
                faults += _misfits(name, pieces, stored)
                found[name] = _assembled(self.tensors[name].shape, pieces, stored)
        settled = {id(stored[key]) for key in needed & stored.keys()} | {
            id(tensor)
            for key, tensor in (*checkpoint.items(), *stored.items())  # in either spelling
            if any(pattern.match(key) for pattern in self.keys._unused)
        }
        faults += [f"unexpected: {key}" for key, x in stored.items() if id(x) not in settled]
        return found

    def describe(self, name: str) -> str:
        """A key of the model, with those under which it was looked for."""
        keys = self.keys.names(name)
        return name if keys == [name] else f"{name} (from {', '.join(keys)})"

    def scatter(self, tensors: Mapping[str, Tensor]) -> dict[str, NDArray[Any]]:
        """Values for the model's keys, in the checkpoint's layout. A tied one is there once."""
        first = {id(x): name for name, x in reversed(list(tensors.items()))}.values()
        needed = {piece.key for name in first for piece in self.pieces[name]}
        parts: dict[str, dict[int, tuple[str, _Piece, NDArray[Any]]]] = defaultdict(dict)
        for name, tensor in tensors.items():
            array = array_of(name, tensor)
            for piece in self.pieces[name]:
                if piece.key is None:
                    self._check_droppable(name, piece, array[piece.place])
                elif piece.key in needed:
                    entry = name, piece, array[piece.place]
                    other = parts[piece.key].setdefault(
                        piece.rows.start if piece.rows else 0, entry
                    )
                    if tensors[other[0]] is not tensor:
                        raise ValueError(f"KeyMap: {other[0]} and {name} are both {piece.key}")
        arrays = {}
        for key, by_start in parts.items():
            _, pieces, values = zip(*(by_start[start] for start in sorted(by_start)), strict=True)
            arrays[key] = pieces[0].upright(np.concatenate(values) if values[1:] else values[0])
        return arrays

    def _check_droppable(self, name: str, piece: _Piece, values: NDArray[Any]) -> None:
        """A bias on plain keys adds the same to all of a query's scores, and so does nothing."""
        layer = self._attention.get(id(self.tensors[name]))
        plain = layer and not (layer.rotary or layer.k_norm)
        if layer and plain and values.ndim == 1 and piece.place == (slice(*layer._cuts()),):
            return
        if values.any():
            raise ValueError(f"KeyMap: the part of {name} that has no key is no longer zeros")


def _spans(sizes: Iterable[int]) -> list[slice]:
    return [slice(a, b) for a, b in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def _misfits(name: str, pieces: list[_Piece], stored: Mapping[str, Stored]) -> Iterator[str]:
    for piece in pieces:
        if piece.key is None:
            continue
        if piece.key not in stored:
            yield f"missing: {piece.key}, a part of {name}"
        elif (shape := stored[piece.key].shape) != piece.stored_shape:
            hint = ""
            if shape[::-1] == piece.stored_shape:
                hint = " (is it transposed?)"
            elif isinstance(piece.place[-1], slice) and shape[1:] == piece.shape[1:]:
                hint = " (unequal parts need sizes=)"
            yield f"shape: {piece.key} is {shape}, but {name} needs {piece.stored_shape}{hint}"


def _assembled(shape: tuple[int, ...], pieces: list[_Piece], stored: dict[str, Stored]) -> Stored:
    sources = [stored[piece.key] for piece in pieces if piece.key in stored]
    if pieces == [_Piece(pieces[0].key, (...,), shape)] and sources[0].shape == shape:
        return sources[0]

    def read_into(out: NDArray[Any]) -> None:
        for piece in pieces:
            if piece.key is None:
                out[piece.place] = 0
            elif piece.rows is None:
                stored[piece.key].read_into(piece.upright(out[piece.place]))
            else:
                out[piece.place] = piece.upright(stored[piece.key].read(out.dtype))[piece.rows]

    dtypes = {source.dtype for source in sources}
    if len(dtypes) > 1 and dtypes <= set(FLOATS):
        dtypes = {"float64" if "float64" in dtypes else "float32"}
    return Stored(shape, " and ".join(sorted(dtypes)), read_into)
