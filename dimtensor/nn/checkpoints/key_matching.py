"""Pairs a checkpoint's tensors with a model's, and finds every reason that they do not fit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeAlias

import numpy as np

from dimtensor.core.tensor import Tensor
from dimtensor.nn.stored import CheckpointError, Stored, can_hold_levels

Rename: TypeAlias = Mapping[str, str | None] | Callable[[str], str | None]

_SHOWN = 200  # faults in one message
FLOATS = ("bfloat16", "float16", "float32", "float64")
_INTS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_WRAPPERS = ((), ("_orig_mod",), ("_orig_mod", "module"))  # of torch.compile and DataParallel


class Faults(list[str]):
    """What is wrong with a checkpoint, collected so that it is reported all at once."""

    def refuse(self, source: object) -> None:
        if not self:
            return
        lines = self[:_SHOWN] + [f"and {len(self) - _SHOWN} more"] * (len(self) > _SHOWN)
        heading = f"{source} does not fit the model, so nothing was loaded:"
        raise CheckpointError("\n  ".join([heading, *lines]))


def renamed(tensors: Mapping[str, Stored], rename: Rename, faults: Faults) -> dict[str, Stored]:
    """The tensors under their new keys, less those whose new key is None."""
    origins: dict[str, str] = {}
    for key in tensors:
        new = rename(key) if callable(rename) else _replace_prefix(key, rename)
        if new is not None and tensors[origins.setdefault(new, key)] is not tensors[key]:
            faults.append(f"twice: {origins[new]} and {key} are both renamed to {new}")
    return {new: tensors[key] for new, key in origins.items()}


def _replace_prefix(key: str, table: Mapping[str, str | None]) -> str | None:
    """Replace the longest run of whole leading parts that the table has."""
    for old in sorted(table, key=len, reverse=True):
        stem = old.removesuffix(".")
        if not stem or key == stem or key.startswith(f"{stem}."):
            new, rest = table[old], key.removeprefix(stem).removeprefix(".")
            return None if new is None else ".".join(filter(None, (new.removesuffix("."), rest)))
    return key


def respelled(wanted: Collection[str], tensors: dict[str, Stored]) -> dict[str, Stored]:
    """The tensors under the spelling of their keys that the model has most of.

    The parts that PyTorch's wrappers put in a key may be dropped. A prefix that all the keys have
    may be dropped too, or one that all of the model's have may be added.
    """
    spellings = []
    for wrappers in _WRAPPERS:
        bare = {_without(wrappers, key): stored for key, stored in tensors.items()}
        if len(bare) == len(tensors):
            spellings += [bare]
            spellings += [{k.removeprefix(p): v for k, v in bare.items()} for p in _prefixes(bare)]
            spellings += [{p + k: v for k, v in bare.items()} for p in _prefixes(wanted)]
    return max(spellings, key=lambda spelling: len(spelling.keys() & wanted))


def _without(wrappers: Collection[str], key: str) -> str:
    *modules, name = key.split(".")
    return ".".join([*(module for module in modules if module not in wrappers), name])


def _prefixes(keys: Collection[str]) -> list[str]:
    first = next(iter(keys), "")
    starts = (first[: i + 1] for i, letter in enumerate(first) if letter == ".")
    return [start for start in starts if all(key.startswith(start) for key in keys)]


def pair(
    wanted: Mapping[str, Tensor],
    found: Mapping[str, Stored],
    faults: Faults,
    *,
    rounding: bool = False,
    describe: Callable[[str], str] = str,
) -> dict[str, Stored]:
    """What to read for each wanted tensor. A tied one needs one of its names, and gets its first.

    With `rounding`, floats may be read into a dtype that does not hold them exactly.
    """
    aliases: dict[int, list[str]] = defaultdict(list)
    for name, tensor in wanted.items():
        aliases[id(tensor)].append(name)
    pairs = {}
    for names in aliases.values():
        present = [name for name in names if name in found]
        misfits = [m for n in present for m in _misfits(n, wanted[n], found[n], rounding)]
        faults += misfits
        if not present:
            faults.append(f"missing: {' or '.join(map(describe, names))}")
        elif not misfits:
            first = pairs[names[0]] = found[present[0]]
            faults += [
                f"tied: {present[0]} and {name} are one tensor in the model, but differ here"
                for name in present[1:]
                if not first.equals(found[name], wanted[name].dtype)
            ]
    used = {id(found[name]) for name in found if name in wanted}  # which may have other names too
    faults += [f"unexpected: {name}" for name, stored in found.items() if id(stored) not in used]
    return pairs


def _misfits(name: str, tensor: Tensor, stored: Stored, rounding: bool) -> Iterable[str]:
    if stored.shape != tensor.shape:
        hint = " (is it transposed?)" if stored.shape[::-1] == tensor.shape else ""
        yield f"shape: {name} is {stored.shape}, but {tensor.shape} in the model{hint}"
    have, want = stored.dtype, tensor.dtype.name
    found = f"dtype: {name} is {have}, but {want} in the model"
    if stored.levels and can_hold_levels(tensor):
        return
    if have in FLOATS and want in FLOATS:
        if not (rounding or have == want or int(have[-2:]) < int(want[-2:])):
            yield f"{found}, which would round it; convert the model with astype, or the tensor"
    elif have != want and not (have in _INTS and want in _INTS and np.can_cast(have, want)):
        yield found
