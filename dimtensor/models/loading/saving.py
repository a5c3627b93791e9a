"""save_pretrained: writes a model as a folder that transformers loads."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
import warnings
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dimtensor import Tensor, nn
from dimtensor.core.tensor import tensor
from dimtensor.models.decoder import Decoder
from dimtensor.models.generation.options import as_list
from dimtensor.models.loading import companions, formats, hub
from dimtensor.models.loading.companions import Contents
from dimtensor.models.loading.config_json import Json
from dimtensor.models.loading.source import ADAPTER, GENERATION, SAVED_QUANTIZED, Source
from dimtensor.nn.checkpoints import files
from dimtensor.nn.checkpoints.key_map import Placed
from dimtensor.nn.checkpoints.levels import encoded
from dimtensor.nn.checkpoints.resuming import TRAINING
from dimtensor.nn.lora import merged_state
from dimtensor.nn.stored import array_of, levels_of
from dimtensor.system.files import replacing_in

_DIGESTS = "dimtensor.companions"  # in the weights' metadata: of the files that went with them
# Settings of the source's config.json that are not true of the new folder, or that would override
# those that are written.
_OUTDATED = (
    *("_name_or_path", "transformers_version", "transformers_weights", "configuration_files"),
    *("auto_map", "rope_parameters", "original_max_position_embeddings", "max_window_layers"),
    SAVED_QUANTIZED,
)
_PICKLED = ("pytorch_model.bin", "pytorch_model.bin.index.json")
_CLASSIFYING = (formats.SEQUENCES, formats.TOKENS)
_OUR_OPTIONS = ("seed", "tokenizer")  # of `generate`
_SAME_TOKENS = ("model_type", "vocab_size")  # models that differ in these share no tokenizer
_OF_THE_HEAD = (
    *("id2label", "label2id", "num_labels", "_num_labels", "problem_type", "finetuning_task"),
    *("sbert_ce_default_activation_function", "sentence_transformers"),
)


class Origin:
    """What a model keeps of the checkpoint that it was loaded from, to write it out again."""

    def __init__(self, source: Source, generation: Json, pooler: dict[str, NDArray[Any]]) -> None:
        self.name, self.files, self.settings = source.name, source.files, source.settings
        self.generation, self.pooler = generation, pooler
        self._kept: dict[str, Contents] = {}
        if isinstance(self.files, hub.Folder):  # which may be gone or changed by then
            for group, read in companions.GROUPS.items():
                with contextlib.suppress(OSError):  # saving tries again, and reports it
                    self._kept[group] = read(self.files.file)

    def companions(self, group: str) -> Contents:
        """A fine-tune is worth more than these files, so it is saved even without a network."""
        try:
            if group not in self._kept:
                self._kept[group] = companions.GROUPS[group](self.files.file)
            return self._kept[group]
        except ConnectionError as error:
            found = companions.GROUPS[group](self.files.on_disk)
            warnings.warn(
                f"save_pretrained: of the {group} files, only those in the cache are saved "
                f"({', '.join(found) or 'none'}): {error}",
                stacklevel=4,
            )
            return found


class Pretrained(nn.Module):
    """The base of the models that transformers has too."""

    _task: ClassVar[str]
    _origin: Origin | None = None

    def _rebuilt(self) -> nn.Module:
        """A new model with the layers that transformers would make from this one's config."""
        raise NotImplementedError

    def key_map(self) -> nn.KeyMap:
        """What transformers calls this model's tensors, for `nn.load` and `nn.save`."""
        return _format(self).key_map(self._task)

    def save_pretrained(
        self,
        folder: str | os.PathLike[str],
        *,
        tokenizer: str | os.PathLike[str] | None = None,
        quantized: bool = False,
    ) -> None:
        """Write a folder that transformers and `from_pretrained` load: all of it, or nothing.

        The tokenizer's files come from the checkpoint that the model was loaded from, or from
        `tokenizer`, a folder or a name on the hub. Other files in the folder stay as they are.

        Quantized weights are written as float32. With `quantized` they keep their size, and only
        `from_pretrained` loads the folder.
        """
        path = Path(folder).expanduser()
        old = _Existing(path, quantized)
        tensors = _tensors(self)
        settings = _settings(self, tensors) | ({SAVED_QUANTIZED: True} if quantized else {})
        new = {GENERATION: _json(_generation(self, settings))} if isinstance(self, Decoder) else {}
        weights = files.QUANTIZED if quantized else files.WEIGHTS
        stale = [*old.shards(), *{files.WEIGHTS, files.QUANTIZED} - {weights}]
        digests: dict[str, str] = {}
        for group, contents in _companions(self, tokenizer).items():
            present = companions.GROUPS[group](hub.Folder(path).file)
            asked = group == "tokenizer" and tokenizer is not None  # so it is the user's choice
            digests |= {} if asked else _digests(contents)
            if asked or old.gives_way(group, present, contents, settings):
                new |= contents
                stale += present.keys() - contents.keys()
        arrays, metadata = _arrays(self, tensors, quantized)
        with replacing_in(path, last=hub.CONFIG, stale=stale) as partial:
            metadata |= {"format": "pt", _DIGESTS: json.dumps(digests)}
            files.write_atomically(partial / weights, arrays | _pooler(self), metadata)
            for name, content in (new | {hub.CONFIG: _json(settings)}).items():
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                (partial / name).write_bytes(content)


class _Existing:
    """What is in the folder already."""

    def __init__(self, path: Path, quantized: bool) -> None:
        self.path = path
        self.settings: Json = {}
        self.digests: dict[str, str] | None = None
        if (path / ADAPTER).exists():
            raise FileExistsError(
                f"{path} holds a PEFT adapter, which transformers would apply to the saved model; "
                "choose another folder"
            )
        for name in _PICKLED if quantized else ():
            if (path / name).exists():
                raise FileExistsError(
                    f"{path} holds {name}, which transformers would take for the quantized "
                    "model's weights; choose another folder"
                )
        if (path / hub.CONFIG).is_file():
            with contextlib.suppress(nn.CheckpointError):
                self.settings = files.read_json(path / hub.CONFIG)
            if not self.settings.keys() & {"model_type", "num_attention_heads", "n_head"}:
                raise FileExistsError(
                    f"{path / hub.CONFIG} is no model's config, and would be replaced; "
                    "choose another folder"
                )
        keys: list[str] = []
        unreadable = contextlib.suppress(OSError, ValueError, KeyError, TypeError)
        for name in files.QUANTIZED, files.WEIGHTS:
            with unreadable, files.open_checkpoint(path / name) as checkpoint:
                keys += checkpoint.tensors
                self.digests = dict(json.loads(checkpoint.metadata[_DIGESTS]))
        if any(key.startswith(TRAINING) for key in keys):
            raise FileExistsError(
                f"{path / files.WEIGHTS} holds the state of a training run, which would be lost; "
                "rename it, or choose another folder"
            )

    def shards(self) -> list[str]:
        """The weights of the model that is being replaced, if they are not in one file."""
        if not (self.path / files.INDEX).is_file():
            return []
        names = files.shard_names(self.path / files.INDEX)
        return [files.INDEX, *(name for name in names if name.endswith(".safetensors"))]

    def gives_way(self, group: str, present: Contents, new: Contents, settings: Json) -> bool:
        """Files that the user put there stay, unless they belong to another kind of model."""
        digests = _digests(present).items()
        if digests <= _digests(new).items() or digests <= (self.digests or {}).items():
            return bool(new) or group != "tokenizer"  # another model's pooling must not stay
        if not new:
            return False
        if any(self.settings.get(k, settings[k]) != settings[k] for k in _SAME_TOKENS):
            return True
        if self.settings and self.digests is None:
            warnings.warn(
                f"save_pretrained: {self.path} has other {group} files than the model came with, "
                "and keeps them; if they are not this model's, delete them and save again",
                stacklevel=3,
            )
        return False


def _format(model: Any) -> formats.Format:
    return formats.FORMATS[model.config.model_type]


def _tensors(model: Pretrained) -> dict[str, Tensor]:
    """transformers builds a model from its config, so that must describe every tensor."""
    tensors = merged_state(model)
    with nn.uninitialized():
        wanted = model._rebuilt().state_dict(tied=True)
    faults = [f"it lacks {name}" for name in wanted if name not in tensors]
    for name, x in tensors.items():
        if name not in wanted:
            faults.append(f"transformers has no place for {name}")
        elif x.shape != wanted[name].shape:
            faults.append(f"{name} is {x.shape}, but its config gives {wanted[name].shape}")
    if faults:
        raise ValueError(
            f"save_pretrained: the model is not the one that its config describes: "
            f"{'; '.join(faults[:5])}. nn.save writes any model"
        )
    tied = tensors.get("head.weight") is tensors.get("tokens.weight") is not None
    return {name: x for name, x in tensors.items() if name != "head.weight" or not tied}


def _arrays(
    model: Pretrained, tensors: dict[str, Tensor], quantized: bool
) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """The file's tensors and metadata. Levels cannot be transposed, so they keep our keys."""
    if quantized:
        if not any(map(levels_of, tensors.values())):
            raise ValueError("save_pretrained: no weight is quantized; call nn.quantize first")
        return encoded(tensors)
    # Layers may share a tensor here. transformers ties only the head, and needs the rest in full.
    apart = {name: tensor(array_of(name, x)) for name, x in tensors.items()}
    return Placed(model.key_map(), model.state_dict(tied=True), model.modules()).scatter(apart), {}


def _settings(model: Any, tensors: dict[str, Tensor]) -> Json:
    """config.json: the source's settings that we do not read, under those of the model's config."""
    form, config, origin = _format(model), model.config, model._origin
    if isinstance(model, Decoder):
        config = dataclasses.replace(config, tie_word_embeddings="head.weight" not in tensors)
    own = json.loads(_json(form.write_config(config)))
    try:
        back = json.loads(_json(form.write_config(form.read_config(own))))
        if lost := sorted(key for key in own if own[key] != back.get(key)):
            raise ValueError(f"it has no {', '.join(f'{key} = {own[key]}' for key in lost)}")
    except ValueError as reason:
        raise ValueError(
            f"save_pretrained: transformers' {form.stem} cannot be this model: {reason}"
        ) from None
    source = origin.settings if origin else {"bos_token_id": None}
    head = _head(model)
    same_head = all(source.get(key) == head.get(key) for key in ("architectures", "id2label"))
    outdated = {*_OUTDATED, *(field.name for field in dataclasses.fields(config))}
    outdated.update(("problem_type", "num_labels") if same_head else _OF_THE_HEAD)
    if source.get("eos_token_id") in as_list(own.get("eos_token_id")):  # the rest are generation's
        own["eos_token_id"] = source["eos_token_id"]
    rope = source.get("rope_scaling") or source.get("rope_parameters") or {}
    if "rope_scaling" in own and rope.get("rope_type", rope.get("type")) == "dynamic":
        own["rope_scaling"] = own["rope_scaling"] or rope  # which acts only past our context
    # transformers computes in this dtype, whatever the weights are stored in.
    dtype = "float64" if any(x.dtype == np.float64 for x in tensors.values()) else "float32"
    kept = {key: value for key, value in source.items() if key not in outdated}
    return {**kept, **own, **head, "dtype": dtype, "torch_dtype": dtype}


def _head(model: Any) -> Json:
    head: Json = {"architectures": [_format(model).architecture(model._task)]}
    if model._task in _CLASSIFYING:
        head["id2label"] = {str(i): label for i, label in enumerate(model.labels)}
        head["label2id"] = {label: i for i, label in enumerate(model.labels)}
        head |= {"problem_type": model.problem_type} if model.problem_type else {}
    return head


def _generation(model: Any, settings: Json) -> Json:
    """generation_config.json: `generation_defaults`, in transformers' terms."""
    source = model._origin.generation if model._origin else {}
    names = ("bos_token_id", "pad_token_id", "max_length", "max_new_tokens")
    file = {name: (settings | source).get(name) for name in names}
    file |= {"eos_token_id": model.config.eos_token_id} | model.generation_defaults
    if file.get("temperature"):
        file |= {"do_sample": True, "top_k": file.get("top_k") or 0}
    else:
        file.pop("temperature", None)
    return {k: value for k, value in file.items() if value is not None and k not in _OUR_OPTIONS}


def _pooler(model: Any) -> dict[str, NDArray[Any]]:
    """transformers' encoder has a pooler. Where the source had none, it changes nothing."""
    if model._task != formats.STATES or not _format(model).pooled:
        return {}
    width = int(model.config.hidden_size)
    pooler = {"weight": np.eye(width, dtype=np.float32), "bias": np.zeros(width, np.float32)}
    pooler |= model._origin.pooler if model._origin else {}
    return {f"{formats.POOLER}.{name}": array for name, array in pooler.items()}


def _companions(model: Pretrained, tokenizer: str | os.PathLike[str] | None) -> dict[str, Contents]:
    found = {}
    if tokenizer is not None:
        if not isinstance(tokenizer, str | os.PathLike):
            raise TypeError(
                "save_pretrained: tokenizer must be a folder or a name on the hub, "
                f"not a {type(tokenizer).__name__}; save it into the model's folder yourself"
            )
        found["tokenizer"] = companions.tokenizer(hub.locate(tokenizer, None).file)
        if not found["tokenizer"]:
            raise FileNotFoundError(f"{tokenizer} has no tokenizer's files")
    for group in ["tokenizer"] if model._task in _CLASSIFYING else companions.GROUPS:
        if model._origin and group not in found:
            found[group] = model._origin.companions(group)
    return found


def _digests(contents: Contents) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}


def _json(settings: Json) -> bytes:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else list(value)

    return (json.dumps(settings, indent=2, sort_keys=True, default=plain) + "\n").encode()
