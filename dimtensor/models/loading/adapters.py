"""Reads and writes LoRA adapters as PEFT keeps them: a config, and tensors under its names."""

from __future__ import annotations

import json
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dimtensor import Tensor, asarray, nn
from dimtensor.compiler.compiling import Compiled
from dimtensor.models.loading import formats, hub
from dimtensor.models.loading.config_json import Json
from dimtensor.models.loading.saving import Pretrained
from dimtensor.models.loading.source import ADAPTER
from dimtensor.nn import CheckpointError
from dimtensor.nn.checkpoints import files
from dimtensor.nn.checkpoints.key_map import Placed
from dimtensor.nn.checkpoints.key_matching import FLOATS, Faults, respelled
from dimtensor.nn.lora import Site, merged_state, plain_model, replace, sites_of
from dimtensor.nn.low_rank import LowRank
from dimtensor.nn.module import every_module
from dimtensor.nn.state import adopt
from dimtensor.nn.stored import Stored
from dimtensor.system.files import replacing_in
from dimtensor.system.interrupts import Uninterrupted

WEIGHTS = "adapter_model.safetensors"

_PREFIX = "base_model.model."
_FACTORS = (".lora_A.weight", ".lora_B.weight")
_TASKS = {
    formats.STATES: "FEATURE_EXTRACTION",
    formats.LOGITS: "CAUSAL_LM",
    formats.SEQUENCES: "SEQ_CLS",
    formats.TOKENS: "TOKEN_CLS",
}
_HEADS = ("classifier", "pre_classifier", "score")  # which PEFT always keeps whole in a classifier

# Any other setting must be off: null, false or empty.
_FOLLOWED = {
    *("r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "lora_dropout"),
    "modules_to_save",
    # The tensors that are in the file show what these chose.
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    # These do not change what a trained adapter computes.
    *("base_model_name_or_path", "revision", "task_type", "inference_mode", "auto_mapping"),
    *("peft_version", "fan_in_fan_out", "megatron_core", "qalora_group_size", "eva_config"),
    *("runtime_config", "unsloth_fixed"),
}
_ALLOWED: dict[str, tuple[Any, ...]] = {
    "peft_type": ("LORA",),
    "bias": ("none",),
    "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal"),  # the rest alter the base
}


def _key_map(model: nn.Module, rename: nn.KeyMap | None) -> nn.KeyMap:
    if rename is not None and not isinstance(rename, nn.KeyMap):
        raise TypeError(f"rename must be a nn.KeyMap, not a {type(rename).__name__}")
    return rename or (model.key_map() if isinstance(model, Pretrained) else nn.KeyMap({}))


def _owner(key: str) -> str:
    return key.rpartition(".")[0]


def _is_named(name: str, ends: Iterable[str]) -> bool:
    """PEFT takes a name in a list for the end of a module's path."""
    return any(f".{name}".endswith(f".{end}") for end in ends)


def _paths(key: str) -> list[str]:
    """The modules that a key lies within, outermost first."""
    return [key[:i] for i, letter in enumerate(key) if letter == "."]


def _layers(model: nn.Module, keys: nn.KeyMap) -> Iterator[tuple[str, str, slice]]:
    """Each of their linear layers: its name, and the key and the rows that it is of our weights."""
    sites = list(sites_of(model.named_modules()))
    placed = Placed(keys, model.state_dict(tied=True), model.modules())
    for key, height in {site.key: len(site.weight) for site in sites}.items():
        for piece in placed.pieces[key]:
            plain = piece.rows is None and len(piece.place) == 1  # not split off, and not stacked
            if plain and piece.key and piece.key.endswith(".weight"):
                rows = piece.place[0]
                yield _owner(piece.key), key, rows if isinstance(rows, slice) else slice(0, height)


def _span(site: Site) -> slice:
    return slice(*site.rows.indices(len(site.weight))[:2])


def save_adapter(
    lora: nn.LoRA, folder: str | os.PathLike[str], *, rename: nn.KeyMap | None = None
) -> None:
    """Write a folder that PEFT and `load_adapter` load: all of it, or nothing.

    It has the adapters and what was trained whole; of a classifier, the head in any case. `rename`
    gives transformers' names for a model of your own, as for `nn.save`.
    """
    if not isinstance(lora, nn.LoRA):
        raise TypeError(f"save_adapter: expected a nn.LoRA, got {type(lora).__name__}")
    model, path = lora._live(), Path(folder).expanduser()
    if (path / hub.CONFIG).exists() and not (path / ADAPTER).exists():
        raise FileExistsError(
            f"{path} holds a model, to which transformers would apply the adapter; "
            "choose another folder"
        )
    keys = _key_map(model, rename)
    own = {id(x) for site in lora._sites if (m := site.adapter) for x in (m.a, m.b)}
    state = model.state_dict(tied=True)
    names = {key: keys.names(key) for key, x in state.items() if id(x) not in own}
    modules = _whole_modules(lora, names)
    whole = {key for key in names if _within(names[key], modules)}
    # `detach` unties them, as PEFT gives each module that it keeps whole a copy of its own.
    tensors = {key: x.detach() for key, x in merged_state(model, whole).items()}
    placed = Placed(keys, {key: state[key] for key in whole}, model.modules())
    arrays, scales = placed.scatter(tensors), {}
    for name, (a, b, scale) in _factors(lora, keys, whole).items():
        arrays |= {name + _FACTORS[0]: a, name + _FACTORS[1]: b}
        scales[name] = len(a), scale
    others = {path for listed in names.values() for key in listed for path in _paths(key)}
    settings = _settings(lora, scales, others) | {
        "modules_to_save": modules or None,
        "fan_in_fan_out": any(keys.is_transposed(f"{name}.weight") for name in scales),
    }
    with replacing_in(path, last=ADAPTER, stale=["adapter_model.bin"]) as partial:
        prefixed = {_PREFIX + key: array for key, array in arrays.items()}
        files.write_atomically(partial / WEIGHTS, prefixed, {"format": "pt"})
        (partial / ADAPTER).write_text(json.dumps(settings, indent=2, sort_keys=True) + "\n")


def _within(keys: Iterable[str], modules: Collection[str]) -> bool:
    return any(_is_named(path, modules) for key in keys for path in _paths(key))


def _whole_modules(lora: nn.LoRA, names: Mapping[str, list[str]]) -> list[str]:
    """Their outermost modules that hold what a fresh copy of the base model would lack."""
    model, keys = lora._live(), [*lora._whole()]
    heads: set[str] = set()
    if isinstance(model, Pretrained) and model._task in (formats.SEQUENCES, formats.TOKENS):
        heads = {key.partition(".")[0] for listed in names.values() for key in listed} & {*_HEADS}
        if not (model._origin and model._origin.pooler):  # so it was drawn at random
            keys += [key for key in names if key.startswith("pooler.")]
    modules = heads | {_owner(name) for key in keys for name in names[key]}
    if "" in modules:
        raise ValueError(
            "save_adapter: PEFT has no place for a trained parameter of the model itself, "
            "outside all its layers; nn.save writes any"
        )
    return sorted(module for module in modules if not _within([module], modules))


def _factors(
    lora: nn.LoRA, keys: nn.KeyMap, whole: Collection[str]
) -> dict[str, tuple[NDArray[Any], NDArray[Any], float]]:
    """A, B and the scale for each of their layers. Adapters that share one add up their ranks."""
    layers = defaultdict(list)
    for name, key, rows in _layers(lora._live(), keys):
        layers[key].append((name, rows))
    parts = defaultdict(list)
    for site in lora._sites:
        if site.key in whole or (adapter := site.adapter) is None:
            continue
        a, b = (np.asarray(x.detach(), _wide(x.dtype)) for x in (adapter.a, adapter.b))
        tall, span, covered = np.zeros((len(site.weight), len(a)), b.dtype), _span(site), 0
        tall[span] = b
        for name, rows in layers[site.key]:
            if (shared := min(rows.stop, span.stop) - max(rows.start, span.start)) > 0:
                parts[name].append((a, tall[rows].copy(), adapter.scale))
                covered += shared
        if covered != len(b):
            raise ValueError(
                f"save_adapter: PEFT adapts linear layers, but {site.name} is saved as "
                f"{', '.join(keys.names(site.key))}; name its layers with rename=nn.KeyMap(...), "
                "or use nn.save"
            )
    if not parts:
        raise ValueError("save_adapter: every adapter is in a module that PEFT keeps whole")
    factors = {}
    for name, found in parts.items():
        scale = found[0][2] or 1.0
        columns = [b * (own / scale) for _, b, own in found]
        factors[name] = np.vstack([a for a, _, _ in found]), np.hstack(columns), scale
    return factors


def _wide(dtype: Any) -> Any:
    return np.promote_types(dtype, np.float32)


def _settings(lora: nn.LoRA, scales: Mapping[str, tuple[int, float]], modules: set[str]) -> Json:
    model = lora._live()
    origin = model._origin if isinstance(model, Pretrained) else None
    base = origin and (str(origin.files.path) if type(origin.files) is hub.Folder else origin.name)
    sizes = {name: (rank, _number(rank * scale)) for name, (rank, scale) in scales.items()}
    (rank, alpha), _ = Counter(sizes.values()).most_common(1)[0]
    apart = {f"^{re.escape(name)}": own for name, own in sizes.items() if own != (rank, alpha)}
    exact = not any(_is_named(module, scales) for module in modules - scales.keys())
    return {
        "peft_type": "LORA",
        "task_type": _TASKS[model._task] if isinstance(model, Pretrained) else None,
        "base_model_name_or_path": base,
        "revision": origin and getattr(origin.files, "revision", None),
        "target_modules": list(scales) if exact else "|".join(map(re.escape, scales)),
        "r": rank,
        "lora_alpha": alpha,
        "rank_pattern": {pattern: own[0] for pattern, own in apart.items()},
        "alpha_pattern": {pattern: own[1] for pattern, own in apart.items()},
        "lora_dropout": max(m.dropout for site in lora._sites if (m := site.adapter)),
        "bias": "none",
        "inference_mode": True,
    }


def _number(value: float) -> float:
    return round(value) if math.isclose(value, round(value), rel_tol=1e-12) else value


def load_adapter(
    model: nn.Module | Compiled[Any],
    name_or_folder: str | os.PathLike[str],
    *,
    rename: nn.KeyMap | None = None,
    revision: str | None = None,
) -> nn.LoRA:
    """Put a LoRA adapter of PEFT's on a model, in place, from a folder or from the Hub.

    The result can be trained further, saved or merged. `rename` is as for `save_adapter`.

    Raises:
        CheckpointError: With each setting that is not followed, and each tensor that does not fit.
            Nothing has been changed.
    """
    model = plain_model("load_adapter", model)
    keys, faults = _key_map(model, rename), Faults()
    settings, path = _found(name_or_folder, revision)
    faults += _unfollowed(settings)
    faults.refuse(name_or_folder)
    state, layers = model.state_dict(tied=True), list(_layers(model, keys))
    known = {name for key in state for name in keys.names(key)}
    known |= {name + end for name, _, _ in layers for end in _FACTORS}
    with files.open_checkpoint(path) as checkpoint:
        stored = _spelled(checkpoint.tensors, known)
        try:
            adapters = list(_adapters(model, layers, stored, settings, faults))
        except (TypeError, ValueError, AttributeError, re.error) as error:
            raise CheckpointError(f"{ADAPTER} of {name_or_folder}: {error}") from None
        whole = {key for key in state if _within(keys.names(key), settings["modules_to_save"])}
        wanted = {key: x for key, x in state.items() if stored.keys() & keys.names(key)}
        faults += [f"missing: {keys.names(key)[0]}" for key in sorted(whole - wanted.keys())]
        found = Placed(keys, wanted, model.modules()).gather(stored, faults) if wanted else {}
        faults += [f"unexpected: {key}" for key in stored if key not in known]
        faults[:] = dict.fromkeys(faults or ([] if adapters else ["missing: any lora_A.weight"]))
        faults.refuse(name_or_folder)
        values = {key: _read(x, state[key]) for key, x in found.items()}
    lora = nn.LoRA.__new__(nn.LoRA)
    with Uninterrupted():
        _write(model, values, whole)
        state = model.state_dict(tied=True)
        ids = [{id(state[key]) for key in group} for group in (whole, values)]
        lora._attach(model, adapters, *ids)
    return lora


def _found(name_or_folder: str | os.PathLike[str], revision: str | None) -> tuple[Json, Path]:
    source = hub.locate(name_or_folder, revision, ADAPTER)
    if (config := source.file(ADAPTER)) is None:
        raise FileNotFoundError(f"{name_or_folder} has no {ADAPTER}")
    if (path := source.file(WEIGHTS)) is None:
        raise CheckpointError(
            f"{name_or_folder} has no {WEIGHTS}. It may have pickled weights, "
            + files.NEVER_UNPICKLED.replace("model.safetensors", WEIGHTS)
        )
    settings = files.read_json(config)
    return settings | {"modules_to_save": settings.get("modules_to_save") or []}, path


def _unfollowed(settings: Json) -> list[str]:
    if (kind := settings.get("peft_type")) != "LORA":  # whose other settings say nothing
        return [f"setting: peft_type = {kind!r} is not supported, only 'LORA'"]
    modules = settings["modules_to_save"]
    if not (isinstance(modules, list) and all(isinstance(name, str) for name in modules)):
        return [f"setting: modules_to_save = {modules!r} is no list of names"]
    return [
        f"setting: {key} = {value!r} is not supported"
        for key, value in settings.items()
        if (value not in _ALLOWED[key] if key in _ALLOWED else value and key not in _FOLLOWED)
    ]


def _spelled(tensors: Mapping[str, Stored], known: Collection[str]) -> dict[str, Stored]:
    """The file's tensors under the model's names, which may have a prefix more or less."""
    bare = {k.removeprefix(_PREFIX).replace(".base_layer.", "."): x for k, x in tensors.items()}
    spelled = respelled(known, bare)
    # transformers' encoder has a pooler, which the states of ours do not pass through.
    return {k: x for k, x in spelled.items() if k in known or f".{formats.POOLER}." not in f".{k}"}


def _adapters(
    model: nn.Module,
    layers: Iterable[tuple[str, str, slice]],
    stored: dict[str, Stored],
    settings: Json,
    faults: Faults,
) -> Iterator[tuple[Site, LowRank]]:
    """An adapter for each pair of factors, which are taken out of `stored`."""
    sites = {(s.key, _span(s).start, _span(s).stop): s for s in sites_of(model.named_modules())}
    for name, key, rows in layers:
        site = sites.get((key, rows.start, rows.stop))
        given = [stored.pop(name + end, None) for end in _FACTORS]
        if not any(given):
            continue
        if site is None:
            faults.append(f"unexpected: {name}, which is only a part of {key}")
            continue
        rank = _setting(settings, name, "r", "rank_pattern")
        alpha = _setting(settings, name, "lora_alpha", "alpha_pattern")
        shapes = (rank, site.weight.shape[1]), (rows.stop - rows.start, rank)
        count = len(faults)
        for end, x, shape in zip(_FACTORS, given, shapes, strict=True):
            if x is None:
                faults.append(f"missing: {name}{end}")
            elif x.shape != shape or x.dtype not in FLOATS:
                faults.append(f"shape: {name}{end} is {x.shape} of {x.dtype}, not {shape} floats")
        if len(faults) == count:
            alpha *= math.sqrt(rank) if settings.get("use_rslora") else 1
            with nn.uninitialized():
                adapter = site.new(rank, alpha, settings.get("lora_dropout") or 0.0)
            for x, source in zip((adapter.a, adapter.b), filter(None, given), strict=True):
                adopt(x, _read(source, x)._data)
            yield site, adapter


def _setting(settings: Json, name: str, usual: str, patterns: str) -> Any:
    """The rank or the alpha of one layer. PEFT's default for both is 8."""
    apart = (settings.get(patterns) or {}).items()
    fitting = (value for pattern, value in apart if re.match(rf"(.*\.)?({pattern})$", name))
    value = next(fitting, settings.get(usual, 8))
    if type(value) not in (int, float) or not math.isfinite(value) or (usual == "r" and value < 1):
        raise ValueError(f"{usual} of {name} cannot be {value!r}")
    return value


def _read(stored: Stored, like: Tensor) -> Tensor:
    """In the dtype of `like`, unless that would round it to 16 bits."""
    narrow = like.itemsize == 2 and like.dtype.name in FLOATS and stored.dtype != like.dtype.name
    data = stored.read(np.float32 if narrow else like.dtype)
    value: Tensor = asarray(data).realize(like.dims).to_device(like.device)
    return value


def _write(model: nn.Module, values: Mapping[str, Tensor], trained: Collection[str]) -> None:
    """PEFT unties a module that it trains whole. One whose twins came out the same stays tied."""
    state, modules = model.state_dict(tied=True), dict(every_module(model))
    for key, value in values.items():
        twins = [values.get(name) for name, x in state.items() if x is state[key] and name != key]
        alike = all(twin is not None and np.array_equal(twin, value) for twin in twins)
        if key in trained and not alike and _owner(key) in modules:
            replace(model, modules[_owner(key)], key.rpartition(".")[2], value)
        else:
            adopt(state[key], value._data)
