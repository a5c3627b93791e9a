"""A checkpoint that has been found: what its config.json says that it is."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Generator
from pathlib import Path

from dimtensor.models.generation.options import as_list
from dimtensor.models.loading import formats, hub
from dimtensor.models.loading.config_json import Json
from dimtensor.models.loading.formats import FORMATS, Format
from dimtensor.nn import CheckpointError
from dimtensor.nn.checkpoints.files import INDEX, QUANTIZED, WEIGHTS, open_checkpoint, read_json

ADAPTER, GENERATION = "adapter_config.json", "generation_config.json"
SAVED_QUANTIZED = "dimtensor_quantized"  # in config.json, as an upload leaves older weights be

_VERSIONED = re.compile(r"config\.[0-5](\.\w+)*\.json")  # for transformers up to version 5
_WEIGHTS_SUFFIXES = (".safetensors", ".safetensors.index.json")
_MOST_LABELS = 10**7
# The heads of pretraining, which are left out.
_PRETRAINING = ("ForMaskedLM", "WithMaskedLM", "ForPreTraining")


class Source:
    """Only config.json has been read, or the file that it names in its place."""

    def __init__(self, name_or_folder: str | os.PathLike[str], revision: str | None) -> None:
        self.name, self.files = os.fspath(name_or_folder), hub.locate(name_or_folder, revision)
        if (path := self.files.file(hub.CONFIG)) is None:
            if self.files.file(ADAPTER):
                raise CheckpointError(
                    f"{self.name} is a PEFT adapter, not a whole model; "
                    "load its base model, and then call models.load_adapter"
                )
            raise CheckpointError(
                f"{self.name} has no {hub.CONFIG}; nn.load reads weights without one"
            )
        self.settings: Json = read_json(path)
        others = self.settings.get("configuration_files")
        if others := sorted(filter(_VERSIONED.fullmatch, map(str, as_list(others)))):
            self.settings = read_json(self._found(self.files.file(others[-1]), others[-1]))

    @property
    def format(self) -> Format:
        if (kind := str(self.settings.get("model_type"))) not in FORMATS:
            what = f"is a {kind!r} model" if "model_type" in self.settings else "has no model_type"
            raise CheckpointError(
                f"{self.name} {what}; dimtensor.models has {', '.join(FORMATS)}. "
                "nn.load reads others into a model of your own"
            )
        return FORMATS[kind]

    def expect(self, model: str) -> Source:
        """Refuse a checkpoint that is not for this class. One that names no type is taken to be."""
        usual = model.lower()
        kind = self.settings["model_type"] = self.settings.get("model_type") or usual
        if (other := self.format.model) != model:
            raise CheckpointError(f"{self.name} is a {kind!r} model, not {usual!r}; use {other}")
        return self

    def task(self) -> str:
        """What the checkpoint's head is for."""
        heads = self.format.heads
        for task in (formats.SEQUENCES, formats.TOKENS):
            if task in heads and self._is_for(task):
                return task
        usual = formats.LOGITS if formats.LOGITS in heads else formats.STATES
        for name in self._architectures():
            decodes = name.endswith((formats.LOGITS, "LMHeadModel"))
            known = usual == formats.LOGITS if decodes else name.endswith(("Model", *_PRETRAINING))
            if not known:
                bare = "; Bert.from_pretrained leaves it out" * (usual == formats.STATES)
                raise CheckpointError(
                    f"{self.name} is a {name}, whose head is not implemented{bare}"
                )
        if usual == formats.STATES and not self._architectures() and self.has_head(usual):
            raise CheckpointError(
                f"{self.name} has a classifier's weights, but its config has no architectures to "
                "say of what; load it with SequenceClassifier, TokenClassifier or Bert"
            )
        return usual

    def has_head(self, task: str) -> bool:
        """Whether it has a classifier for this task. If the config does not say, any counts."""
        if self._architectures():
            return self._is_for(task)
        with open_checkpoint(self.weights()) as checkpoint:
            return any(key.startswith(("classifier.", "head.")) for key in checkpoint.tensors)

    def _architectures(self) -> list[str]:
        return [str(name) for name in as_list(self.settings.get("architectures"))]

    def _is_for(self, task: str) -> bool:
        return any(name.endswith(task) for name in self._architectures())

    def labels(self) -> tuple[str, ...]:
        names, count = self.settings.get("id2label"), self.settings.get("num_labels", 2)
        with self.blaming_the_config():
            if names is None:
                if type(count) is not int or not 0 < count <= _MOST_LABELS:
                    raise ValueError(f"num_labels must be from 1 to {_MOST_LABELS}, not {count!r}")
                return formats.unnamed_labels(count)
            ids = [*map(str, range(len(names)))] if isinstance(names, dict) else []
            if not ids or names.keys() != set(ids):
                raise ValueError("id2label must give a name to each of 0, 1, 2 and so on")
        return tuple(str(names[i]) for i in ids)

    @contextlib.contextmanager
    def blaming_the_config(self) -> Generator[None]:
        try:
            yield
        except ValueError as reason:
            raise CheckpointError(f"{hub.CONFIG} of {self.name}: {reason}") from None

    def refuse_additions(self) -> None:
        """Without its adapter or its own code, a checkpoint is not the model that was meant."""
        if self.optional(ADAPTER):
            raise CheckpointError(
                f"{self.name} has a PEFT adapter; pass plain=True to load the weights without it, "
                "and then call models.load_adapter"
            )
        if any(str(key).startswith("AutoModel") for key in as_list(self.settings.get("auto_map"))):
            raise CheckpointError(
                f"{self.name} has code of its own (auto_map), which is never run; if the model "
                "computes the same without it, pass plain=True"
            )

    def weights(self) -> Path:
        name = self._weights_name()
        return self._found(self.files.weights(name), name)

    def _weights_name(self) -> str | None:
        """The file that the config names in place of the usual ones."""
        if (name := self.settings.get("transformers_weights")) is None:
            uploaded = isinstance(self.files, hub.HubModel) and self.settings.get(SAVED_QUANTIZED)
            return QUANTIZED if uploaded else None
        if not (hub.is_inside(str(name)) and str(name).endswith(_WEIGHTS_SUFFIXES)):
            raise CheckpointError(
                f"{hub.CONFIG} of {self.name}: transformers_weights = {name!r} "
                "is no safetensors file or index in the model's folder"
            )
        return str(name)

    def optional(self, name: str) -> Path | None:
        try:
            return self.files.file(name)
        except ConnectionError:
            weights = self._weights_name()
            if not any(map(self.files.on_disk, [weights] if weights else [WEIGHTS, INDEX])):
                raise
            return None  # the model was downloaded without one, and the hub cannot be asked

    def _found(self, path: Path | None, file: str | None) -> Path:
        if path is None:
            raise CheckpointError(
                f"{hub.CONFIG} of {self.name} names the file {file}, which is missing"
            )
        return path
