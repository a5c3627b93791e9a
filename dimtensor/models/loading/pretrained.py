"""from_pretrained: reads a config, builds the model without weights, and loads them."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Generator
from pathlib import Path, PureWindowsPath
from typing import TypeAlias, TypeVar

import numpy as np

from dimtensor import Dyn, nn
from dimtensor.core.dtypes import DType, DTypeLike
from dimtensor.models.config import Config
from dimtensor.models.decoder import Decoder
from dimtensor.models.generation.options import as_list
from dimtensor.models.loading import hub
from dimtensor.models.loading.config_json import Json
from dimtensor.models.loading.formats import Format
from dimtensor.models.loading.generation_json import read_defaults
from dimtensor.nn import CheckpointError
from dimtensor.nn.checkpoints.files import INDEX, WEIGHTS, open_checkpoint, read_json
from dimtensor.nn.checkpoints.key_matching import Faults, pair
from dimtensor.nn.checkpoints.saving import weights_of, write

C = TypeVar("C", bound=Config[Dyn, Dyn, Dyn])
M = TypeVar("M", bound=nn.Module)

Precision: TypeAlias = DTypeLike | None
Files: TypeAlias = hub.Folder | hub.HubModel

_CLASSES = {"gpt2": "GPT2", "bert": "Bert", "llama": "Llama"}
_NARROW = ("float16", "bfloat16")
_GENERATION, _ADAPTER = "generation_config.json", "adapter_config.json"
_MERGE = "save a model that has it with PEFT's merge_and_unload"
_VERSIONED = re.compile(r"config\.[0-5](\.\w+)*\.json")  # for transformers up to version 5
_WEIGHTS_SUFFIXES = (".safetensors", ".safetensors.index.json")


def load(
    build: Callable[[C], M],
    form: Format[C],
    name_or_folder: str | os.PathLike[str],
    dtype: Precision,
    revision: str | None,
    plain: bool,
) -> M:
    asked = None if dtype is None else _dtype(dtype)
    files = hub.locate(name_or_folder, revision)
    settings = _read_settings(files, form, name_or_folder)
    with _blaming_the_config(name_or_folder):
        weights = _weights_name(settings)
    if not plain:
        _refuse_additions(files, settings, weights, name_or_folder)
    # transformers looks for the settings of generation in config.json if they have no file.
    path = None if form.model_type == "bert" else _optional(files, _GENERATION, weights)
    generation = read_json(path) if path else settings
    if (end := generation.get("eos_token_id")) is not None:
        settings = settings | {"eos_token_id": end}
    with _blaming_the_config(name_or_folder):
        config = form.read_config(settings)
    if asked is None and (settings.get("dtype") or settings.get("torch_dtype")) == "float64":
        asked = _dtype("float64")
    faults = Faults()
    with open_checkpoint(_found(files.weights(weights), weights, name_or_folder)) as checkpoint:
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
    if isinstance(model, Decoder):
        model.generation_defaults.update(read_defaults(generation, config.vocab_size))
    return model.eval()


@contextlib.contextmanager
def _blaming_the_config(name: object) -> Generator[None]:
    try:
        yield
    except ValueError as reason:
        raise CheckpointError(f"{hub.CONFIG} of {name}: {reason}") from None


def _read_settings(files: Files, form: Format[C], name: object) -> Json:
    """config.json, or the file that it names in its place."""
    if (path := files.file(hub.CONFIG)) is None:
        if files.file(_ADAPTER):
            raise CheckpointError(f"{name} is a PEFT adapter, not a whole model; {_MERGE}")
        raise CheckpointError(f"{name} has no {hub.CONFIG}; nn.load reads weights without one")
    settings = read_json(path)
    others = settings.get("configuration_files")
    if others := sorted(filter(_VERSIONED.fullmatch, map(str, as_list(others)))):
        settings = read_json(_found(files.file(others[-1]), others[-1], name))
    if (kind := str(settings.get("model_type") or form.model_type)) != form.model_type:
        fix = f"use {_CLASSES[kind]}" if kind in _CLASSES else "dimtensor.models does not have it"
        raise CheckpointError(f"{name} is a {kind!r} model, not {form.model_type!r}; {fix}")
    return settings


def _refuse_additions(files: Files, settings: Json, weights: str | None, name: object) -> None:
    """Without its adapter or its own code, a checkpoint is not the model that its maker meant."""
    if _optional(files, _ADAPTER, weights):
        raise CheckpointError(
            f"{name} has a PEFT adapter, which is not implemented; {_MERGE}, "
            "or pass plain=True to load the weights without it"
        )
    if any(str(key).startswith("AutoModel") for key in as_list(settings.get("auto_map"))):
        raise CheckpointError(
            f"{name} has code of its own (auto_map), which is never run; if the model computes "
            "the same without it, pass plain=True"
        )


def _weights_name(settings: Json) -> str | None:
    """The file that the config names in place of the usual ones."""
    if (name := settings.get("transformers_weights")) is None:
        return None
    path = PureWindowsPath(str(name))  # which knows both separators
    if path.anchor or ".." in path.parts or not str(name).endswith(_WEIGHTS_SUFFIXES):
        raise ValueError(
            f"transformers_weights = {name!r} is no safetensors file or index in the model's folder"
        )
    return str(name)


def _optional(files: Files, name: str, weights: str | None) -> Path | None:
    try:
        return files.file(name)
    except ConnectionError:
        if not any(map(files.on_disk, [weights] if weights else [WEIGHTS, INDEX])):
            raise
        return None  # the model was downloaded without one, and the hub cannot be asked


def _found(path: Path | None, file: str | None, name: object) -> Path:
    if path is None:
        raise CheckpointError(f"{hub.CONFIG} of {name} names the file {file}, which is missing")
    return path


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
