"""Saves and loads a model, and what it takes to resume its training. See docs/checkpoints.md."""

from __future__ import annotations

import contextlib
import json
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dimtensor.compiler.compiling import Compiled, uncompiled
from dimtensor.core.access import before_write
from dimtensor.core.dtypes import DType
from dimtensor.core.namespace import Array
from dimtensor.core.parameter import Parameter, _is_private
from dimtensor.core.tensor import Tensor
from dimtensor.kernels import Quantized
from dimtensor.nn.checkpoints.files import Checkpoint, open_checkpoint, write_atomically
from dimtensor.nn.checkpoints.key_map import KeyMap, Placed
from dimtensor.nn.checkpoints.key_matching import Faults, Rename, pair, renamed, respelled
from dimtensor.nn.checkpoints.levels import PLAIN, VERSION_KEY, VERSIONS, encoded
from dimtensor.nn.checkpoints.resuming import TRAINING, Resumable, Training
from dimtensor.nn.module import Module, implied_state
from dimtensor.nn.quantization import Example, rounded
from dimtensor.nn.state import Buffer, adopt
from dimtensor.nn.stored import (
    CheckpointError,
    Stored,
    array_of,
    can_hold_levels,
    levels_of,
)
from dimtensor.system.interrupts import Uninterrupted

__all__ = ["load", "save"]

_TIED_KEY = "dimtensor.tied"


Model: TypeAlias = "Module | Compiled[Any] | Mapping[str, Tensor | Module | Compiled[Any]]"


def save(
    model: Model,
    path: str | os.PathLike[str],
    *,
    rename: KeyMap | None = None,
    optimizer: Resumable | None = None,
    batches: Resumable | None = None,
) -> None:
    """Write the parameters and buffers to a safetensors file, a tied one once.

    `model` may also be tensors by name, such as the adapters of a fine-tune, or modules by name.
    A quantized matrix is written at its own size. With `rename`, all are written as floats, in the
    layout from which `load` reads them with that map.
    With `optimizer` or `batches`, their state and that of `dt.random` go into the same file.
    The file is replaced in one step, so a save that fails or is killed leaves the old one whole.
    """
    every_name = _tensors_of("save", model)
    first_names = {id(x): name for name, x in reversed(every_name.items())}
    tensors = {name: x for name, x in every_name.items() if first_names[id(x)] == name}
    tied = {name: first_names[id(x)] for name, x in every_name.items() if name not in tensors}
    if rename is not None:
        if not isinstance(rename, KeyMap):
            raise TypeError("save: rename must be an nn.KeyMap, which can be run backwards")
        tensors, tied = {}, {}
    training = Training(optimizer, batches)
    arrays, metadata = encoded(tensors | training.tensors())
    metadata |= {"format": "pt", _TIED_KEY: json.dumps(tied)} | training.metadata(first_names)
    if rename is not None:
        arrays |= _placed("save", rename, model, optimizer).scatter(every_name)
    write_atomically(Path(path).expanduser(), arrays, metadata)


def load(
    model: Model,
    source: str | os.PathLike[str] | Mapping[str, Tensor | NDArray[Any]],
    *,
    rename: Rename | KeyMap | None = None,
    optimizer: Resumable | None = None,
    batches: Resumable | None = None,
    bits: int | None = None,
    example: Example = None,
) -> None:
    """Copy a checkpoint into a model: all of it or, whatever goes wrong, none of it.

    Args:
        model: A module; or modules, parameters and buffers by name. They keep their dtypes:
            narrower floats are widened, and none is rounded. A matrix that is quantized in the
            checkpoint is so in the model, unless that is float64.
        source: A safetensors file, a shard index, a folder with either, or tensors by key.
        rename: Maps a key, or its leading parts, to the model's spelling, or to None to leave it
            out. It may be a function of the whole key, or a `KeyMap`, which can also join, split
            and transpose.
        optimizer: Restored too, with the state of `dt.random`. So is `batches`.
        bits: Gives what `quantize` would after the load, with any `example`, but reads the
            matrices a few rows at a time, so that the model is never held at full size.

    Raises:
        CheckpointError: With every fault that was found. Nothing has been changed.

    >>> layer = dt.nn.Linear(2, 1, bias=False)
    >>> dt.nn.load(layer, {"w": dt.asarray([[3.0, 4.0]])}, rename={"w": "weight"})
    >>> layer.weight.tolist()
    [[3.0, 4.0]]
    """
    wanted, faults = _tensors_of("load", model), Faults()
    if bits is None and example is not None:
        raise TypeError("load: an example is for quantizing; pass bits=4 or bits=8 too")
    for name, x in wanted.items():
        if not isinstance(x, Parameter | Buffer):  # it may get new storage: a view would not do
            raise TypeError(f"load: {name} is no parameter or buffer; the model comes first")
    with _open(source) as checkpoint:
        found, implied = weights_of(checkpoint, faults), _implied_keys(model)
        describe: Callable[[str], str] = str
        if isinstance(rename, KeyMap):
            placed = _placed("load", rename, model, optimizer)
            found, describe = placed.gather(found, faults), placed.describe
        else:
            found = respelled(wanted, renamed(found, rename or {}, faults))
        needed = {id(x) for name, x in wanted.items() if name in found or name not in implied}
        sought = {name: x for name, x in wanted.items() if id(x) in needed}
        pairs = pair(sought, found, faults, describe=describe)
        loaded = [(wanted[name], stored) for name, stored in pairs.items()]
        loose = {
            id(x) for x in map(wanted.get, implied) if isinstance(x, Parameter) and not x._held
        }
        training = Training(optimizer, batches).match(checkpoint, loaded, loose, faults)
        faults.refuse(origin := "the mapping" if isinstance(source, Mapping) else source)
        if absent := [name for name, x in wanted.items() if id(x) not in needed]:
            warnings.warn(
                f"load: {origin} was saved without {', '.join(absent)}, which the model makes from "
                "parameters or holds in a function; these keep their present values",
                stacklevel=2,
            )
        sources = {id(x): stored for x, stored in loaded}
        if bits is not None:
            quantized = rounded("load", uncompiled(model), bits, example, sources)
            sources |= {key: Stored.of_levels(levels) for key, levels in quantized.items()}
        weights = [(x, _read(x, sources[id(x)])) for x, _ in loaded]
        states = training.read()

    def commit() -> None:
        training.restore(states)  # the last step that can refuse
        for x, values in weights:
            _overwrite(x, *values)

    with Uninterrupted():
        try:
            commit()
        except KeyboardInterrupt:  # a debugger raises it without a signal
            commit()
            raise


def _read(x: Tensor, stored: Stored) -> tuple[Array | None, Quantized | None]:
    """The new data of `x`, and its levels if it is quantized. On NumPy those are enough."""
    xp = x._spec.xp
    if stored.levels is None or not can_hold_levels(x):
        return xp.asarray(stored.read(x.dtype)), None
    levels = stored.levels()
    return None if xp is np else xp.asarray(levels.values()), levels


def _overwrite(x: Any, data: Array | None, levels: Quantized | None) -> None:
    """`data` becomes the storage, unless the old one has views: then it is copied into that."""
    old = x._plain if isinstance(x, Parameter) else x._data  # None if it is blank or packed
    if levels:
        before_write(x)
        x._hold(levels, data)
    else:
        adopt(x, data)
    if old is None or _is_private(old) or old.dtype != x.dtype:
        return
    if not isinstance(old, np.ndarray) or old.flags.writeable:
        old[...] = x._data
        adopt(x, old)
        if levels:
            x._hold(levels, old)


def write(x: Tensor, stored: Stored, dtype: DType | None) -> None:
    """Give a weight of a model that is still being built its values, and any other dtype."""
    if dtype is None:
        _overwrite(x, *_read(x, stored))
    else:
        adopt(x, x._spec.xp.asarray(stored.read(dtype)))


def weights_of(checkpoint: Checkpoint, faults: Faults) -> dict[str, Stored]:
    """The model's tensors in a checkpoint, a tied one under each of its names."""
    if (version := checkpoint.metadata.get(VERSION_KEY, PLAIN)) not in VERSIONS:
        raise CheckpointError(f"the checkpoint has format version {version}; upgrade dimtensor")
    weights = {k: v for k, v in checkpoint.tensors.items() if not k.startswith(TRAINING)}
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


def _placed(who: str, keys: KeyMap, model: object, optimizer: object) -> Placed:
    if optimizer is not None:
        raise ValueError(
            f"{who}: an optimizer's state follows the model's own tensors, not a KeyMap; "
            "keep a run that is to be resumed in a file without rename="
        )
    return Placed(keys, _tensors_of(who, model), _modules_of(model))


def _modules_of(model: object) -> list[Module]:
    if isinstance(model := uncompiled(model), Module):
        return model.modules()
    parts = model.values() if isinstance(model, Mapping) else ()
    return [module for part in parts for module in _modules_of(part)]


def _implied_keys(model: object) -> set[str]:
    """A checkpoint may lack these: PyTorch saves none of them, and nor did dimtensor 0.1."""
    if isinstance(model := uncompiled(model), Module):
        return implied_state(model)
    parts = model.items() if isinstance(model, Mapping) else ()
    return {f"{name}.{key}" for name, part in parts for key in _implied_keys(part)}


def _open(
    source: str | os.PathLike[str] | Mapping[str, Tensor | NDArray[Any]],
) -> contextlib.AbstractContextManager[Checkpoint]:
    if not isinstance(source, Mapping):
        return open_checkpoint(Path(source).expanduser())
    tensors = {key: _stored(key, value) for key, value in source.items()}
    return contextlib.nullcontext(Checkpoint(tensors))


def _stored(key: str, value: Any) -> Stored:
    """PyTorch's tensors come as they are in a model: on a GPU, needing gradients, in bfloat16."""
    if isinstance(key, str) and levels_of(value):
        return Stored.within(value)
    dtype = str(getattr(value, "dtype", ""))
    if not (isinstance(key, str) and dtype.startswith("torch.")):
        return Stored.of(array_of(key, value))

    def read_into(out: NDArray[Any]) -> None:
        readable = value.cpu().float() if dtype == "torch.bfloat16" else value
        np.copyto(out, readable.numpy(force=True), "unsafe")

    return Stored(tuple(value.shape), dtype.removeprefix("torch."), read_into)
