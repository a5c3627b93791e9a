"""LoRA, from "Low-Rank Adaptation of Large Language Models" (Hu et al., 2021)."""

from __future__ import annotations

import fnmatch
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

import dimtensor as dt
from dimtensor.compiler.compiling import Compiled, uncompiled
from dimtensor.core.parameter import UNCLAIMED_ADAPTERS, Parameter
from dimtensor.core.tensor import Tensor, tensor
from dimtensor.nn.dense import Linear
from dimtensor.nn.low_rank import LowRank
from dimtensor.nn.module import Module, every_module, is_tied
from dimtensor.nn.sequences.attention import PARTS, MultiheadAttention
from dimtensor.nn.state import adopt, parameter
from dimtensor.system.interrupts import Uninterrupted

__all__ = ["LoRA"]


class Site(NamedTuple):
    """Where an adapter can go: a `Linear`, or a projection inside attention."""

    path: str  # of the layer in the model
    layer: Any
    part: str  # "" for a Linear
    attribute: str  # the layer's weight, of which it changes `rows`
    rows: slice

    @property
    def name(self) -> str:
        return _dotted(self.path, self.part)

    @property
    def key(self) -> str:
        return _dotted(self.path, self.attribute)

    @property
    def weight(self) -> Any:
        return getattr(self.layer, self.attribute)

    @property
    def adapter(self) -> LowRank | None:
        found: LowRank | None = (
            (self.layer.adapters or {}).get(self.part) if self.part else self.layer.adapter
        )
        return found

    def put(self, adapter: LowRank | None) -> None:
        if not self.part:
            self.layer.adapter = adapter
            return
        held = {**(self.layer.adapters or {}), self.part: adapter}
        self.layer.adapters = {part: x for part, x in held.items() if x is not None} or None

    def new(self, rank: int, alpha: float, dropout: float) -> LowRank:
        """An adapter that fits here, and is not yet in place."""
        call = type(self.layer).__call__
        if call not in (Linear.__call__, MultiheadAttention.__call__) and (
            "super" not in call.__code__.co_names
        ):
            raise TypeError(
                f"LoRA: {self.name} is a {type(self.layer).__name__}, whose own __call__ would "
                "pass over an adapter; have it call super().__call__"
            )
        if not isinstance(weight := self.weight, Parameter):
            raise TypeError(f"LoRA: {self.key} is no parameter, so nothing could be merged into it")
        height, width = weight.dims
        if self.rows != slice(None):
            height = dt.dyn(self.rows.stop - self.rows.start)
        adapter = LowRank((height, width), rank, alpha, dropout).train(self.layer.training)
        return adapter.astype(_wide(weight.dtype)).to_device(weight.device)


def _dotted(*names: str) -> str:
    return ".".join(filter(None, names))


def _wide(dtype: Any) -> Any:
    return np.promote_types(dtype, np.float32)


def sites_of(layers: Iterable[tuple[str, Module]]) -> Iterator[Site]:
    for path, layer in layers:
        if isinstance(layer, Linear):
            yield Site(path, layer, "", "weight", slice(None))
        elif isinstance(layer, MultiheadAttention) and layer.in_proj_weight is None:
            yield from (Site(path, layer, part, f"{part}_weight", slice(None)) for part in PARTS)
        elif isinstance(layer, MultiheadAttention):
            ends = map(int, [0, *layer._cuts(), len(layer.in_proj_weight)])
            for part, span in zip(PARTS, itertools.pairwise(ends), strict=True):
                yield Site(path, layer, part, "in_proj_weight", slice(*span))
            yield Site(path, layer, "in_proj", "in_proj_weight", slice(None))


def _merged(sites: Iterable[Site]) -> Iterator[tuple[Site, Tensor]]:
    """Each weight that has adapters, with them added. 16 bits would round much of that away."""
    for _, group in itertools.groupby(sites, lambda site: site.key):
        adapted = [(site, adapter) for site in group if (adapter := site.adapter)]
        if not adapted:
            continue
        weight = adapted[0][0].weight
        total = np.array(np.asarray(weight.detach()), _wide(weight.dtype))
        for site, adapter in adapted:
            a, b = (tensor(np.asarray(x.detach(), total.dtype)) for x in (adapter.a, adapter.b))
            total[site.rows] += np.asarray(b * adapter.scale @ a)
        yield adapted[0][0], tensor(total).realize(weight.dims).to_device(weight.device)


def merged_state(model: Module, keys: Collection[str] | None = None) -> dict[str, Tensor]:
    """What `state_dict(tied=True)` would be after `LoRA.merge`, or these keys of it."""
    own = {id(x) for m in model.modules() if isinstance(m, LowRank) for x in (m.a, m.b)}
    state = {
        key: x
        for key, x in model.state_dict(tied=True).items()
        if id(x) not in own and (keys is None or key in keys)
    }
    sites = (site for site in sites_of(every_module(model)) if site.key in state)
    return state | {site.key: weight for site, weight in _merged(sites)}


def replace(model: Module, layer: Module, attribute: str, value: Tensor) -> None:
    """Give one layer's weight a new value. Other layers that share it keep the old one."""
    old = getattr(layer, attribute)
    if is_tied(model, layer, old):
        new: Any = parameter(value)
        new.trainable = old.trainable
        setattr(layer, attribute, new)
    else:
        adopt(old, value._data)


def _train_only(model: Module, ids: Collection[int]) -> None:
    parameters: list[Any] = model.parameters()
    for x in parameters:
        x.trainable = id(x) in ids


def _matching(names: Collection[str], patterns: str | Iterable[str], what: str) -> set[str]:
    found = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        fits = {name for name in names if fnmatch.fnmatchcase(f".{name}", f"*.{pattern}")}
        if not pattern.endswith("in_proj") and what == "targets":  # its three parts stand for it
            fits = {name for name in fits if not name.endswith("in_proj")} or fits
        if not fits:
            ends = sorted({name.rpartition(".")[2] for name in names})
            raise ValueError(
                f"LoRA: nothing is named {pattern!r}; {what} can end in {', '.join(ends[:40])}"
            )
        found |= fits
    return found


class LoRA(Module):
    """Puts a low-rank adapter beside chosen layers of `model`, in place, and freezes all the rest.

    Go on calling the model. This object holds only what is trained, so it is what to hand to an
    optimizer, to `save` and to `load`. That includes any parameter that is unfrozen later.

    >>> model = dt.nn.TransformerEncoderLayer(16, 4, 32)
    >>> lora = dt.nn.LoRA(model, ["q_proj"], rank=2, whole=["norm2"])
    >>> list(lora.state_dict())
    ['self_attn.q_proj.a', 'self_attn.q_proj.b', 'norm2.weight', 'norm2.bias']

    Args:
        model: It computes the same as before, until the adapters are trained.
        targets: The ends of dotted names, where `*` is any text. They name `Linear` layers, and in
            attention `q_proj`, `k_proj` and `v_proj`, or `in_proj` for one adapter over all three.
        rank: The inner size of each adapter.
        alpha: An adapter's result is scaled by `alpha / rank`; by default, by 1.
        dropout: The probability that a feature of an adapter's input is dropped, in training.
        whole: Modules, named in the same way, that are trained in full, such as a new head.
    """

    def __init__(
        self,
        model: Module | Compiled[Any],
        targets: str | Iterable[str] = ("q_proj", "v_proj"),
        *,
        rank: int = 8,
        alpha: float | None = None,
        dropout: float = 0.0,
        whole: str | Iterable[str] = (),
    ) -> None:
        model = plain_model("LoRA", model)
        if not isinstance(rank, int | np.integer) or rank < 1:
            raise ValueError(f"LoRA: rank must be an int of at least 1, got {rank!r}")
        if not math.isfinite(alpha := rank if alpha is None else alpha):
            raise ValueError(f"LoRA: alpha must be a finite number, got {alpha}")
        modules = dict(model.named_modules())
        full = [modules[name] for name in _matching(modules.keys() - {""}, whole, "whole")]
        inside = {id(part) for module in full for part in module.modules()}
        sites = {site.name: site for site in sites_of(modules.items())}
        names = _matching(sites, targets, "targets")
        chosen = [s for name, s in sites.items() if name in names and id(s.layer) not in inside]
        if not chosen:
            raise ValueError("LoRA: targets must name a layer outside those that are trained whole")
        adapters = [(site, site.new(rank, alpha, dropout)) for site in chosen]
        self._attach(model, adapters, {id(x) for m in full for x in m.state_dict().values()})

    def _attach(
        self,
        model: Module,
        adapters: Iterable[tuple[Site, LowRank]],
        trained: Collection[int],
        carried: Collection[int] = (),
    ) -> None:
        """Of the model's tensors, by id, some are `trained` and others only saved with these."""
        state = model.state_dict()
        self._model: Module | None = model
        self._sites: list[Site] = []
        # A batch norm's statistics move in training, frozen or not.
        moving = [getattr(m, name, None) for m in model.modules() for name in m._statistics]
        kept = {*trained, *carried, *map(id, moving)}
        self._kept = [x for x in state.values() if id(x) in kept]
        self._frozen = model.parameters(trainable=False)
        with Uninterrupted():
            _train_only(model, trained)
            for site, adapter in adapters:
                site.put(adapter)
                self._sites.append(site)
                UNCLAIMED_ADAPTERS[id(site.weight)] = adapter.b

    def _live(self) -> Module:
        if self._model is None:
            raise RuntimeError(
                "LoRA: the adapters were merged or removed, so only the model is left to use"
            )
        return self._model

    def _whole(self) -> dict[str, Tensor]:
        """The model's own tensors that go with the adapters, a tied one under each name."""
        model = self._live()
        ids = {*map(id, self._kept), *map(id, model.parameters(trainable=True))}
        ids -= {id(x) for site in self._sites if (m := site.adapter) for x in (m.a, m.b)}
        whole = {key: x for key, x in model.state_dict(tied=True).items() if id(x) in ids}
        self._kept = [*whole.values()]  # what may have been trained stays, if it is frozen again
        return whole

    def _members(self) -> dict[str, Any]:
        whole: Mapping[str, Any] = self._whole()
        return {**{site.name: site.adapter for site in self._sites}, **whole}

    def _adds_to(self, holders: tuple[int, ...]) -> bool:
        return self._model is not None and id(self._model) not in holders

    def merge(self) -> None:
        """Add the adapters into their weights and `remove` them, so that they cost no time.

        A weight that was in 16 or 8 bits becomes float32, and one that was tied becomes its own.
        """
        model = self._live()
        with Uninterrupted():
            for site, weight in _merged(self._sites):
                frozen = any(x is site.weight for x in self._frozen)
                replace(model, site.layer, site.attribute, weight)
                self._frozen += [site.weight] if frozen else []
                for other in self._sites:  # at once, should the next weight find no memory
                    if other.key == site.key:
                        other.put(None)
            self.remove()

    def remove(self) -> None:
        """Take the adapters off, and unfreeze what was frozen. What was trained `whole` stays."""
        model = self._live()
        with Uninterrupted():
            for site in self._sites:
                site.put(None)
            _train_only(model, {*map(id, model.parameters())} - {*map(id, self._frozen)})
            self._model, self._sites, self._kept, self._frozen = None, [], [], []

    def __repr__(self) -> str:
        size = sum(x.size for x in self.parameters()) if self._model is not None else 0
        return f"LoRA({len(self._sites)} adapters, {size:,} parameters)"


def plain_model(who: str, model: object) -> Module:
    """The module behind `model`, which must have no adapters yet."""
    if not isinstance(model := uncompiled(model), Module):
        raise TypeError(f"{who}: expected a Module, got {type(model).__name__}")
    if any(isinstance(module, LowRank) for module in model.modules()):
        raise ValueError(
            f"{who}: the model has adapters already; merge() or remove() them first. "
            "A copy needs a LoRA of its own for that: copy.deepcopy((model, lora))"
        )
    return model
