"""from_pretrained: reads a config, builds the model without weights, and loads them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from dimtensor import Dyn, Tensor, nn
from dimtensor.core.dtypes import DType, DTypeLike
from dimtensor.kernels import Quantized
from dimtensor.models.decoder import Decoder
from dimtensor.models.loading import formats, hub
from dimtensor.models.loading.generation_json import read_defaults
from dimtensor.models.loading.saving import Origin, Pretrained
from dimtensor.models.loading.source import GENERATION, Source
from dimtensor.nn import CheckpointError
from dimtensor.nn.checkpoints.files import open_checkpoint, read_json
from dimtensor.nn.checkpoints.key_map import Placed
from dimtensor.nn.checkpoints.key_matching import FLOATS, Faults, pair, renamed
from dimtensor.nn.checkpoints.saving import weights_of, write
from dimtensor.nn.quantization import check_bits, rounded
from dimtensor.nn.stored import Stored

M = TypeVar("M", bound=Pretrained)

Precision: TypeAlias = DTypeLike | None

_NARROW = ("float16", "bfloat16")
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # of DataParallel and torch.compile
_OLD_NAMES = {"gamma": "weight", "beta": "bias"}


def load(
    build: Callable[[Any], M], source: Source, dtype: Precision, bits: int | None, plain: bool
) -> M:
    asked = None if dtype is None else _dtype(dtype)
    if bits is not None:  # before the weights are downloaded
        check_bits("from_pretrained", bits)
    form, settings = source.format, source.settings
    if not plain:
        source.refuse_additions()
    # transformers looks for the settings of generation in config.json if they have no file.
    path = source.optional(GENERATION) if formats.LOGITS in form.heads else None
    generation = read_json(path) if path else settings
    if (end := generation.get("eos_token_id")) is not None:
        settings = settings | {"eos_token_id": end}
    with source.blaming_the_config():
        config = form.read_config(settings)
    if asked is None and (settings.get("dtype") or settings.get("torch_dtype")) == "float64":
        asked = _dtype("float64")
    if bits is not None and asked is not None and asked.name == "float64":
        raise TypeError("from_pretrained: float64 cannot be quantized; pass dtype=dt.float32")
    faults = Faults()
    with open_checkpoint(source.weights()) as checkpoint:
        if config.num_hidden_layers > len(checkpoint.tensors):  # building them could take hours
            raise CheckpointError(
                f"{source.name} has only {len(checkpoint.tensors)} tensors, "
                f"but its config gives {config.num_hidden_layers} layers"
            )
        try:
            with nn.uninitialized():
                model = build(config)
        except (MemoryError, ValueError) as reason:
            raise CheckpointError(
                f"{hub.CONFIG} of {source.name} gives sizes that cannot be built: {reason}"
            ) from None
        wanted = model.state_dict(tied=True)
        stored = renamed(weights_of(checkpoint, faults), lambda k: _bare(k, form.prefix), faults)
        placed = Placed(_key_map(form, model._task, stored), wanted, model.modules())
        found = placed.gather(stored, faults)
        pairs = pair(wanted, found, faults, rounding=True, describe=placed.describe)
        faults.refuse(source.name)
        _fill(model, [(wanted[name], tensor) for name, tensor in pairs.items()], asked, bits)
        origin = Origin(source, generation, _pooler(stored, form, config.hidden_size))
    for part in model.modules():
        if isinstance(part, Pretrained):
            part._origin = origin
    if isinstance(model, Decoder):
        model.generation_defaults.update(read_defaults(generation, config.vocab_size))
    return model.eval()


def _fill(
    model: nn.Module, pairs: list[tuple[Tensor, Stored]], asked: DType | None, bits: int | None
) -> None:
    quantized: dict[int, Quantized] = {}
    if bits is not None:
        arriving = {id(x): tensor.through(_storage(tensor, asked)) for x, tensor in pairs}
        quantized = rounded("from_pretrained", model, bits, None, arriving)
    for x, tensor in pairs:
        if id(x) in quantized:
            write(x, Stored.of_levels(quantized[id(x)]), None)
        else:
            write(x, tensor, _storage(tensor, asked))


def _bare(key: str, prefix: str) -> str:
    """A key in the one spelling that the formats' tables have."""
    *path, last = _WRAPPERS.sub("", key).removeprefix(f"{prefix}.").split(".")
    return ".".join([*path, _OLD_NAMES.get(last, last)])


def _key_map(form: formats.Format, task: str, stored: dict[str, Stored]) -> nn.KeyMap:
    """A file that `nn.save` wrote has the model's own keys."""
    if "encoder.tokens.weight" in stored and task == formats.STATES:
        return nn.KeyMap({"encoder": "", "pooler": None, "head": None})
    if stored.keys() & {"tokens.weight", "encoder.tokens.weight"}:
        return nn.KeyMap({formats.POOLER: None})
    return form.key_map(task, prefixed=False)


def _pooler(stored: dict[str, Stored], form: formats.Format, width: int) -> dict[str, NDArray[Any]]:
    """A `Bert` has no use for it, but a classifier on top may, and transformers looks for it."""
    shapes = {"weight": (width, width), "bias": (width,)}
    ours = form.heads.get(formats.SEQUENCES, {}).get(formats.POOLER)
    key = ours if f"{ours}.weight" in stored else formats.POOLER  # a file may have our own keys
    found = {name: stored.get(f"{key}.{name}") for name in shapes}
    return {
        name: x.read("float64" if x.dtype == "float64" else "float32")
        for name, x in found.items()
        if x and x.shape == shapes[name] and x.dtype in FLOATS
    }


def restore_pooler(layer: nn.Linear[Dyn, Dyn], origin: Origin | None) -> None:
    for name, x in layer.state_dict().items():
        if origin and name in origin.pooler:
            write(x, Stored.of(origin.pooler[name]), x.dtype)


def _dtype(dtype: DTypeLike) -> DType:
    if isinstance(dtype, str) and dtype == "bfloat16":
        hub.import_extra("ml_dtypes", "keeping weights in bfloat16, without dtype=dt.float32,")
    if np.dtype(dtype).name not in (*_NARROW, "float32", "float64"):
        raise TypeError(f"from_pretrained: dtype must be a real float, not {np.dtype(dtype)}")
    return np.dtype(dtype)


def _storage(tensor: Stored, asked: DType | None) -> DType | None:
    """Only matrices are worth keeping in 16 bits. A quantized one, by default, stays so."""
    rank, stored = len(tensor.shape), tensor.dtype
    if tensor.levels and asked is None:
        return None
    if asked is not None and (rank == 2 or asked.name not in _NARROW):
        return asked
    return _dtype(stored if rank == 2 and stored in _NARROW else "float32")
