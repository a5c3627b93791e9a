"""Saves and loads a model, and what it takes to resume its training. See docs/checkpoints.md."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

import dimtensor as dt
from dimtensor.core.dtypes import DType
from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import Tensor
from dimtensor.graph.compiling import Compiled, uncompiled
from dimtensor.nn.checkpoint_files import Checkpoint, open_checkpoint, write_atomically
from dimtensor.nn.key_matching import Faults, Rename, pair, renamed, with_prefix_of
from dimtensor.nn.module import Module
from dimtensor.nn.state import Buffer, adopt
from dimtensor.nn.stored import CheckpointError, Stored

_VERSION = "1"
_VERSION_KEY = "dimtensor.version"
_TIED_KEY = "dimtensor.tied"
_RANDOM_KEY = "dimtensor.random"
_TRAINING = "__training__."  # begins the key of every tensor that is not the model's


Model: TypeAlias = "Module | Compiled[Any] | Mapping[str, Tensor | Module | Compiled[Any]]"


class Resumable(Protocol):
    """An optimizer, or batches."""

    def state_dict(self) -> Mapping[str, Tensor]: ...

    def load_state_dict(self, state: Mapping[str, Tensor], /) -> None: ...


def save(
    model: Model,
    path: str | os.PathLike[str],
    *,
    optimizer: Resumable | None = None,
    batches: Resumable | None = None,
) -> None:
    """Write the parameters and buffers to a safetensors file, a tied one once.

    `model` may also be tensors by name, such as the adapters of a fine-tune, or modules by name.
    With `optimizer` or `batches`, their state and that of `dt.random` go into the same file.
    The file is replaced in one step, so a save that fails or is killed leaves the old one whole.
    """
    every_name = _tensors_of("save", model)
    first_names = {id(x): name for name, x in reversed(every_name.items())}
    tensors = {name: x for name, x in every_name.items() if first_names[id(x)] == name}
    tied = {name: first_names[id(x)] for name, x in every_name.items() if name not in tensors}
    metadata = {"format": "pt", _VERSION_KEY: _VERSION, _TIED_KEY: json.dumps(tied)}
    for role, part in _parts(optimizer, batches).items():
        tensors |= {f"{_TRAINING}{role}.{key}": x for key, x in part.state_dict().items()}
        metadata[_RANDOM_KEY] = json.dumps(dt.random.get_state())
    arrays = {name: _array(name, x) for name, x in tensors.items()}
    write_atomically(Path(path).expanduser(), arrays, metadata)


def load(
    model: Model,
    source: str | os.PathLike[str] | Mapping[str, Tensor | NDArray[Any]],
    *,
    rename: Rename | None = None,
    optimizer: Resumable | None = None,
    batches: Resumable | None = None,
) -> None:
    """Copy a checkpoint into a model, once every key, shape and dtype is known to fit.

    Args:
        model: A module; or modules, parameters and buffers by name. They keep their dtypes:
            narrower floats are widened, and none is rounded.
        source: A safetensors file, a shard index, a folder with either, or tensors by key.
        rename: Maps a key, or its leading parts, to the model's spelling, or to None to leave it
            out. It may be a function of the whole key.
        optimizer: Restored too, with the state of `dt.random`. So is `batches`.

    Raises:
        CheckpointError: With every fault that was found. Nothing has been changed.

    >>> layer = dt.nn.Linear(2, 1, bias=False)
    >>> dt.nn.load(layer, {"w": dt.asarray([[3.0, 4.0]])}, rename={"w": "weight"})
    >>> layer.weight.tolist()
    [[3.0, 4.0]]
    """
    wanted, parts, faults = _tensors_of("load", model), _parts(optimizer, batches), Faults()
    for name, x in wanted.items():
        if not isinstance(x, Parameter | Buffer):  # it gets new storage, so a view would not do
            raise TypeError(f"load: {name} is no parameter or buffer; the model comes first")
    with _open(source) as checkpoint:
        found = renamed(weights_of(checkpoint, faults), rename or {}, faults)
        found = with_prefix_of(wanted, found)
        pairs = pair(wanted, found, faults)
        states = {role: _match_state(role, parts[role], checkpoint, faults) for role in parts}
        random = _random_state(checkpoint, faults) if any(states.values()) else None
        faults.refuse("the mapping" if isinstance(source, Mapping) else source)
        _restore(parts, states)
        if random:
            dt.random.set_state(random)
        for name, stored in pairs.items():
            write(wanted[name], stored, wanted[name].dtype)


def write(x: Tensor, stored: Stored, dtype: DType) -> None:
    """Give `x` new storage with these values. Every weight that is loaded comes through here."""
    xp = x._spec.xp
    adopt(x, xp.broadcast_to(xp.zeros((), x.dtype), x.shape))  # so that its memory is reused
    adopt(x, xp.asarray(stored.read(dtype)))


def weights_of(checkpoint: Checkpoint, faults: Faults) -> dict[str, Stored]:
    """The model's tensors in a checkpoint, a tied one under each of its names."""
    if (version := checkpoint.metadata.get(_VERSION_KEY, _VERSION)) != _VERSION:
        raise CheckpointError(f"the checkpoint has format version {version}; upgrade dimtensor")
    weights = {k: v for k, v in checkpoint.tensors.items() if not k.startswith(_TRAINING)}
    try:
        tied = json.loads(checkpoint.metadata.get(_TIED_KEY, "{}")).items()
        return weights | {a: weights[b] for a, b in tied if b in weights and a not in weights}
    except (ValueError, AttributeError, TypeError):
        faults.append(f"damaged: the metadata {_TIED_KEY}")
        return weights


def _tensors_of(who: str, model: object) -> dict[str, Tensor]:
    """A tied tensor is there under each of its names."""
    if isinstance(model := uncompiled(model), Module):
        return model.state_dict(tied=True)
    if not isinstance(model, Mapping):
        found = type(model).__name__
        raise TypeError(f"{who}: the first argument is a Module or tensors by name, not a {found}")
    tensors: dict[str, Tensor] = {}
    for name, part in model.items():
        inner = {name: part}
        if isinstance(uncompiled(part), Module):
            inner = {f"{name}.{key}": x for key, x in _tensors_of(who, part).items()}
        if twice := tensors.keys() & inner:
            raise ValueError(f"{who}: two tensors are named {min(twice)}; rename a key")
        tensors |= inner
    return tensors


def _open(
    source: str | os.PathLike[str] | Mapping[str, Tensor | NDArray[Any]],
) -> contextlib.AbstractContextManager[Checkpoint]:
    if not isinstance(source, Mapping):
        return open_checkpoint(Path(source).expanduser())
    tensors = {key: Stored.of(_array(key, value)) for key, value in source.items()}
    return contextlib.nullcontext(Checkpoint(tensors))


def _array(key: str, value: object) -> NDArray[Any]:
    if not (isinstance(key, str) and hasattr(value, "dtype")):
        raise TypeError(f"expected tensors by key, but {key!r} is a {type(value).__name__}")
    return np.asarray(value.detach() if isinstance(value, Tensor) else value)


def _parts(optimizer: Resumable | None, batches: Resumable | None) -> dict[str, Resumable]:
    parts = {"batches": batches, "optimizer": optimizer}
    return {role: part for role, part in parts.items() if part is not None}


def _expected(part: Resumable, state: Mapping[str, Stored]) -> Mapping[str, Tensor]:
    """What `state` must look like. An optimizer's keys depend on what was frozen when it saved."""
    return part._state_like(state) if hasattr(part, "_state_like") else part.state_dict()


def _match_state(
    role: str, part: Resumable, checkpoint: Checkpoint, faults: Faults
) -> dict[str, Stored]:
    prefix = f"{_TRAINING}{role}."
    found = {key: stored for key, stored in checkpoint.tensors.items() if key.startswith(prefix)}
    if not found:
        faults.append(f"missing: the state of the {role}; it was saved without {role}=")
        return {}
    state = {key.removeprefix(prefix): stored for key, stored in found.items()}
    # Fresh wrappers: two entries that are one object now need not be equal in the checkpoint.
    pair({prefix + key: x.detach() for key, x in _expected(part, state).items()}, found, faults)
    return state


def _random_state(checkpoint: Checkpoint, faults: Faults) -> dict[str, Any] | None:
    trial = np.random.PCG64(0)
    try:
        trial.state = json.loads(checkpoint.metadata[_RANDOM_KEY])
    except (KeyError, ValueError, TypeError, OverflowError):
        faults.append(f"damaged or missing: the metadata {_RANDOM_KEY}")
        return None
    return dict(trial.state)


def _restore(parts: dict[str, Resumable], states: dict[str, dict[str, Stored]]) -> None:
    """Each part may still refuse the values. The optimizer is last, and too large to back up."""
    with contextlib.ExitStack() as undo:
        for role, part in parts.items():
            old = _expected(part, states[role])
            new = {key: dt.asarray(states[role][key].read(x.dtype)) for key, x in old.items()}
            if role != "optimizer":
                undo.callback(part.load_state_dict, {key: x.copy() for key, x in old.items()})
            try:
                part.load_state_dict(new)
            except ValueError as reason:
                raise CheckpointError(f"{reason}; nothing was loaded") from None
        undo.pop_all()
