"""Feeds any function from tokens to logits, with the other inputs that it takes for each row."""

from __future__ import annotations

import copy
import functools
import inspect
import numbers
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import dimtensor as dt
from dimtensor import Dyn, ShapeError, Tensor, nn
from dimtensor.compiler.compiling import uncompiled
from dimtensor.infer.trees import leaves, mapped
from dimtensor.models.generation.reading import Reader, as_tensor

_ROWLESS = (type(None), numbers.Number, str, nn.Module)


class StepSource:
    """A step, which is called as `step(tokens, *inputs)`."""

    defaults_name = "defaults"
    vocab_size = None

    def __init__(
        self, step: Callable[..., Any], inputs: tuple[Any, ...], defaults: Mapping[str, Any] | None
    ) -> None:
        if not callable(step):
            kind = type(step).__name__
            raise TypeError(f"generate: step must be a function from ids to logits, not a {kind}")
        self.step, self.inputs, self.defaults = step, inputs, defaults or {}
        self.end_tokens: list[int] = []
        self.owners = [x for x in (*_bound(step), *leaves(inputs)) if isinstance(x, nn.Module)]
        self.modules = [part for owner in self.owners for part in owner.modules()]
        bound = _bound(step) + [x for owner in self.owners for x in vars(owner).values()]
        lists = (x if isinstance(x, list | tuple) else [x] for x in bound)
        self.hidden: list[Any] = [x for items in lists for x in items if _is_cache(x)]

    @property
    def device(self) -> Any:
        tensors = [x for x in leaves(self.inputs) if isinstance(x, Tensor)]
        tensors += [x for owner in self.owners for x in owner.parameters()]
        return tensors[0].device if tensors else "cpu"

    def check(self, prompts: list[list[int]], max_new_tokens: int) -> None:
        for x in leaves(self.inputs):
            if not (isinstance(x, (Tensor, *_ROWLESS)) or _is_cache(x)):
                raise TypeError(
                    f"generate: cannot pick the rows of a {type(x).__name__}; inputs are tensors "
                    "and KVCaches, or lists, tuples, dicts and dataclasses of them"
                )
            if isinstance(x, Tensor) and x.shape[:1] != (len(prompts),):
                raise ShapeError(
                    f"generate: there are {len(prompts)} prompts, but an input has the shape "
                    f"{x.shape}; what has no row for each prompt belongs within the step"
                )
        if (past := _past(self.inputs)) >= (least := min(map(len, prompts))):
            raise ValueError(
                f"generate: the caches hold {past} tokens, and a prompt has only {least}; "
                "use new caches, or give the whole conversation that they hold the start of"
            )

    def reader(
        self, prompts: list[list[int]], only: int | None, device: Any, room: int, use_cache: bool
    ) -> Reader:
        def of_rows(places: list[int]) -> _StepReader:
            whole = only is None and len(places) == len(prompts)
            inputs = self.inputs if whole else mapped(self.inputs, _picker(places))
            return _StepReader(self, [prompts[place] for place in places], inputs, device)

        if only is not None:
            return of_rows([only])
        by_length = defaultdict(list)
        for place, prompt in enumerate(prompts):
            by_length[len(prompt)].append(place)
        groups = [(places, of_rows(places)) for places in by_length.values()]
        return groups[0][1] if len(groups) == 1 else _Groups(prompts, groups)


class _StepReader(Reader):
    """Reads rows that have one length."""

    def __init__(
        self, source: StepSource, prompts: list[list[int]], inputs: tuple[Any, ...], device: Any
    ) -> None:
        super().__init__(prompts, source.modules)
        self.step, self.inputs, self.device = source.step, inputs, device
        self.caches, self.hidden, self.past = _caches(inputs), source.hidden, _past(inputs)
        self.growing: set[int] = set()  # the places of the caches in which beams differ
        self.steps = 0

    def _pick(self, places: list[int]) -> None:
        """Beams share the rest of their inputs, of which only the number of rows can change."""
        pick, same_count = _picker(places), len(places) == len(self.rows)
        differing = {id(self.caches[place]) for place in self.growing}
        self.inputs = mapped(
            self.inputs, lambda x: x if same_count and id(x) not in differing else pick(x)
        )
        self.caches = _caches(self.inputs)

    def _read(self) -> Tensor[Dyn, Dyn]:
        ids = as_tensor([row[self.past :] for row in self.rows], self.device)
        before = [cache.length for cache in self.caches or self.hidden]
        given = None if self.steps else leaves(self.inputs)
        logits = self.step(ids, *self.inputs)
        if given is not None and list(map(id, given)) != list(map(id, leaves(self.inputs))):
            raise ValueError(
                "generate: the step has changed a list, dict or dataclass of its inputs; "
                "keep what it has read in nn.KVCaches, which are made beforehand"
            )
        if self.caches:
            self._follow_caches(before)
        elif any(
            0 < old == x.length - ids.shape[1] for old, x in zip(before, self.hidden, strict=True)
        ):
            raise ValueError(
                "generate: the step adds whole rows to a cache of its own again and again; "
                "pass the caches among the inputs, as generate(step, ids, caches, ...)"
            )
        self.steps += 1
        return _at_the_end(logits, ids.shape)

    def _follow_caches(self, before: list[int]) -> None:
        total = len(self.rows[0])
        lengths = [(old, cache.length) for old, cache in zip(before, self.caches, strict=True)]
        if (self.past, total) not in lengths:
            raise ValueError(
                f"generate: none of the caches went from {self.past} to {total} positions; "
                "a step with caches gets only the new tokens, and must add them to a cache"
            )
        if self.steps:  # the first step is the same for all beams
            self.growing.update(i for i, (old, new) in enumerate(lengths) if old != new)
        self.past = total


class _Groups(Reader):
    """Reads the rows of each length by themselves, so that a step need not know of padding."""

    def __init__(self, prompts: list[list[int]], groups: list[tuple[list[int], _StepReader]]):
        super().__init__(prompts, ())
        self.groups = groups
        self.order = np.argsort([place for places, _ in groups for place in places])

    def append(self, tokens: list[int]) -> None:
        super().append(tokens)
        for places, reader in self.groups:
            reader.append([tokens[place] for place in places])

    def _pick(self, places: list[int]) -> None:
        raise AssertionError("the beams of a prompt have one length")

    def _read(self) -> Tensor[Dyn, Dyn]:
        return dt.asarray(np.concatenate([x.logits() for _, x in self.groups])[self.order])


def _at_the_end(logits: object, shape: tuple[int, ...]) -> Tensor[Dyn, Dyn]:
    if not isinstance(logits, Tensor):
        kind = type(logits).__name__
        raise TypeError(f"generate: the step must return a tensor of logits, not a {kind}")
    if logits.shape[:-1] not in (shape, shape[:1], (shape[0], 1)):
        raise ShapeError(
            f"generate: for ids {shape} the step returned {logits.shape}, but logits are "
            "(batch, tokens, vocabulary), or (batch, vocabulary) at the last token"
        )
    last: Tensor = logits if logits.ndim == 2 else logits[:, -1]
    return last if last.dtype.itemsize > 2 else last.astype(dt.float32)


def _bound(step: object) -> list[object]:
    """A step, and the objects that it is seen to use: a method's owner, or a closure's names."""
    if isinstance(step := uncompiled(step), functools.partial):
        found = [*_bound(step.func), *step.args, *step.keywords.values()]
    elif inspect.isfunction(step):
        names = inspect.getclosurevars(step)
        found = [*names.nonlocals.values(), *names.globals.values()]
    else:
        found = [getattr(step, "__self__", step)]
    return list(map(uncompiled, found))


def _is_cache(x: object) -> bool:
    """A `KVCache`, or what can be forked and reordered like one, as a `DecoderCache` can."""
    alike = all(hasattr(type(x), name) for name in ("length", "reorder", "__copy__"))
    return alike or isinstance(x, nn.KVCache)


def _caches(inputs: tuple[Any, ...]) -> list[Any]:
    return [x for x in leaves(inputs) if _is_cache(x)]


def _past(inputs: tuple[Any, ...]) -> int:
    """How many tokens have been read. An encoder's memory may be cached before any is."""
    lengths = [cache.length for cache in _caches(inputs)]
    return lengths[0] if lengths and all(lengths) else 0


def _picker(places: list[int]) -> Callable[[Any], Any]:
    """Gives these rows of an input. One that is met twice gives one object both times."""
    picked: dict[int, Any] = {}

    def pick(x: Any) -> Any:
        if id(x) not in picked:
            picked[id(x)] = _rows_of(x, places)
        return picked[id(x)]

    return pick


def _rows_of(x: Any, places: list[int]) -> Any:
    if _is_cache(x):
        x = copy.copy(x)
        x.reorder(places)
    elif isinstance(x, Tensor):
        x = x[as_tensor(places, x.device)]
    return x
