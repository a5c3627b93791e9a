"""From a text's hidden states to its embedding, by the modules that sentence-transformers lists."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import dimtensor as dt
from dimtensor import nn
from dimtensor.models.loading import companions, hub
from dimtensor.nn import CheckpointError
from dimtensor.text.files import Files, Json

Values: TypeAlias = NDArray[np.floating]
Stage: TypeAlias = Callable[[Values], Values]

# Each maps the states `[tokens, D]` and their positions, which count from 1, to `[D]`. In the order
# in which several are joined, with the keys of older files.
POOLINGS: dict[str, tuple[str, Callable[[Values, Values], Any]]] = {
    "cls": ("cls_token", lambda x, _: x[0]),
    "max": ("max_tokens", lambda x, _: x.max(axis=0)),
    "mean": ("mean_tokens", lambda x, _: x.mean(axis=0)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda x, _: x.sum(axis=0) / len(x) ** 0.5),
    "weightedmean": ("weightedmean_tokens", lambda x, at: (x * at[:, None]).sum(axis=0) / at.sum()),
    "lasttoken": ("lasttoken", lambda x, _: x[-1]),
}
_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "Identity": lambda x: x,
    "Tanh": dt.tanh,
    "ReLU": nn.ReLU(),
    "GELU": nn.GELU(),
    "Sigmoid": nn.sigmoid,
}
# Settings that change the result, with the one value of each that is implemented.
_ASSUMED = {
    "transformer_task": "feature-extraction",
    "module_input_name": "sentence_embedding",
    "use_residual": False,
    **dict.fromkeys(("processing_kwargs", "query_length", "document_length", "query_expansion")),
    **dict.fromkeys(("model_args", "tokenizer_args", "config_args", "tokenizer_name_or_path")),
}


def pool(states: Values, modes: list[str], skip: int) -> Values:
    """One text's states, less the first `skip`. A text without tokens gives zeros."""
    x, positions = states[skip:], np.arange(skip + 1, len(states) + 1, dtype=states.dtype)
    if not len(x):
        return np.zeros(len(modes) * states.shape[1], states.dtype)
    return np.concatenate([POOLINGS[mode][1](x, positions) for mode in modes])


def normalized(x: Values) -> Values:
    unit: Values = x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)
    return unit


class Recipe:
    """What the files of sentence-transformers ask for. A plain model has none of them."""

    def __init__(self, files: Files, needed: bool) -> None:
        self.modes: list[str] = []
        self.include_prompt = True
        self.stages: list[Stage] = []
        self.encoder: Json = {}
        self.general: Json = {}
        try:
            if not (modules := _modules(files)):
                return
        except ConnectionError as error:
            if needed:
                raise ConnectionError(
                    f"{error}. If the model has no such file, pass pooling="
                ) from None
            return
        # Not every model has it. One that is cached without the files that follow still raises.
        with contextlib.suppress(ConnectionError):
            self.general = files.json("config_sentence_transformers.json")
        found = map(files.json, companions.ENCODER_SETTINGS)
        self.encoder = _checked(next(filter(None, found), {}), "Transformer")
        if "message" in (self.encoder.get("modality_config") or ()):
            raise CheckpointError("Embedder: a model that wraps texts in a chat is not implemented")
        for kind, folder in modules[1:]:
            name = f"{folder}/config.json"
            if kind != "Normalize" and not files.path(name):
                raise CheckpointError(
                    f"Embedder: modules.json lists a {kind}, but {name} is missing"
                )
            if kind == "Pooling":
                self._read_pooling(files.json(name))
            elif kind == "Dense":
                self.stages.append(_dense(files, folder, _checked(files.json(name), kind)))
            else:
                self.stages.append(normalized)

    def _read_pooling(self, settings: Json) -> None:
        older = [mode for mode, (key, _) in POOLINGS.items() if settings.get(f"pooling_mode_{key}")]
        modes = settings.get("pooling_mode") or older or "mean"
        self.modes = [modes] if isinstance(modes, str) else list(modes)
        self.include_prompt = bool(settings.get("include_prompt", True))


def _modules(files: Files) -> list[tuple[str, str]]:
    """The class and the folder of each module."""
    if not (path := files.path("modules.json")):
        return []
    try:
        listed = [(str(x["type"]), str(x["path"])) for x in json.loads(path.read_bytes())]
    except (ValueError, TypeError, KeyError) as reason:
        raise CheckpointError(f"{path} is no list of modules: {reason!r}") from None
    modules = []
    for place, (name, folder) in enumerate(listed):
        kind = name.rpartition(".")[2]
        allowed = (["Transformer"], ["Pooling"], ["Dense", "Normalize"])[min(place, 2)]
        if not name.startswith("sentence_transformers.") or kind not in allowed:
            raise CheckpointError(
                f"Embedder: the module {name} of modules.json is not implemented; "
                "it must list a Transformer and a Pooling, and then only Dense and Normalize"
            )
        if not hub.is_inside(folder) or bool(PurePosixPath(folder).parts) != bool(place):
            raise CheckpointError(f"Embedder: modules.json has its {kind} in the folder {folder!r}")
        modules.append((kind, folder))
    return modules


def _checked(settings: Json, kind: str) -> Json:
    for name, assumed in _ASSUMED.items():
        if (value := settings.get(name)) and value != assumed:
            raise CheckpointError(f"Embedder: {name} = {value!r} of the {kind} is not implemented")
    return settings


def _dense(files: Files, folder: str, settings: Json) -> Stage:
    name = str(settings.get("activation_function", "torch.nn.Tanh"))
    if not (activation := _ACTIVATIONS.get(name.rpartition(".")[2])):
        raise CheckpointError(f"Embedder: the activation {name} of {folder} is not implemented")
    if not (path := files.path(f"{folder}/model.safetensors")):
        raise CheckpointError(f"Embedder: {folder} has no model.safetensors")
    with nn.uninitialized():
        layer = _Dense(settings)
    nn.load(layer, path)
    return lambda x: np.asarray(activation(layer.linear(dt.asarray(x))).detach())


class _Dense(nn.Module):
    def __init__(self, settings: Json) -> None:
        sizes = int(settings["in_features"]), int(settings["out_features"])
        self.linear = nn.Linear(*sizes, bias=bool(settings.get("bias", True)))
