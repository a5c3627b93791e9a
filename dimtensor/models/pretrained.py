"""from_pretrained: reads a config, builds the model without weights, and loads them."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np

from dimtensor import Dyn, nn
from dimtensor.core.dtypes import DType, DTypeLike
from dimtensor.models import hub
from dimtensor.models.config import Config
from dimtensor.models.formats import Format
from dimtensor.nn import CheckpointError
from dimtensor.nn.checkpoint import weights_of, write
from dimtensor.nn.checkpoint_files import open_checkpoint, read_json
from dimtensor.nn.key_matching import Faults, pair

C = TypeVar("C", bound=Config[Dyn, Dyn, Dyn])
M = TypeVar("M", bound=nn.Module)

Precision: TypeAlias = DTypeLike | None

_CLASSES = {"gpt2": "GPT2", "bert": "Bert", "llama": "Llama"}
_NARROW = ("float16", "bfloat16")


def load(
    build: Callable[[C], M],
    form: Format[C],
    name_or_folder: str | os.PathLike[str],
    dtype: Precision,
    revision: str | None,
) -> M:
    asked = None if dtype is None else _dtype(dtype)
    files = hub.locate(name_or_folder, revision)
    config = _read_config(files, form, name_or_folder)
    faults = Faults()
    with open_checkpoint(files.weights()) as checkpoint:
        if config.num_hidden_layers > len(checkpoint.tensors):  # building them could take hours
            raise CheckpointError(
                f"{name_or_folder} has only {len(checkpoint.tensors)} tensors, "
                f"but its config gives {config.num_hidden_layers} layers"
            )
        try:
            with nn.uninitialized():
                model = build(config)
        except (MemoryError, ValueError) as reason:
            raise CheckpointError(
                f"{hub.CONFIG} of {name_or_folder} gives sizes that cannot be built: {reason}"
            ) from None
        wanted = model.state_dict(tied=True)
        found = form.translate(weights_of(checkpoint, faults), faults)
        pairs = pair(wanted, found, faults, rounding=True)
        faults.refuse(name_or_folder)
        for name, stored in pairs.items():
            write(wanted[name], stored, _storage(len(stored.shape), stored.dtype, asked))
    return model.eval()


def _read_config(files: hub.Folder | hub.HubModel, form: Format[C], name: object) -> C:
    if (path := files.file(hub.CONFIG)) is None:
        raise CheckpointError(f"{name} has no {hub.CONFIG}; nn.load reads weights without one")
    settings = read_json(path)
    if (kind := str(settings.get("model_type") or form.model_type)) != form.model_type:
        fix = f"use {_CLASSES[kind]}" if kind in _CLASSES else "dimtensor.models does not have it"
        raise CheckpointError(f"{name} is a {kind!r} model, not {form.model_type!r}; {fix}")
    if kind != "bert" and (path := files.file("generation_config.json")):
        end = read_json(path).get("eos_token_id")
        settings |= {} if end is None else {"eos_token_id": end}
    try:
        return form.read_config(settings)
    except ValueError as reason:
        raise CheckpointError(f"{hub.CONFIG} of {name}: {reason}") from None


def _dtype(dtype: DTypeLike) -> DType:
    if isinstance(dtype, str) and dtype == "bfloat16":
        hub.import_extra("ml_dtypes", "keeping weights in bfloat16, without dtype=dt.float32,")
    if np.dtype(dtype).name not in (*_NARROW, "float32", "float64"):
        raise TypeError(f"from_pretrained: dtype must be a real float, not {np.dtype(dtype)}")
    return np.dtype(dtype)


def _storage(rank: int, stored: str, asked: DType | None) -> DType:
    """Only matrices are worth keeping in 16 bits."""
    if asked is not None and (rank == 2 or asked.name not in _NARROW):
        return asked
    return _dtype(stored if rank == 2 and stored in _NARROW else "float32")
