"""Loads a checkpoint as the class that its config names."""

from __future__ import annotations

from os import PathLike
from typing import Any

from dimtensor.models.bert import Bert
from dimtensor.models.classifiers import SequenceClassifier, TokenClassifier
from dimtensor.models.gpt2 import GPT2
from dimtensor.models.llama import Llama
from dimtensor.models.loading import formats, pretrained
from dimtensor.models.loading.source import Source

_MODELS: dict[str, Any] = {"GPT2": GPT2, "Llama": Llama, "Bert": Bert}


def from_pretrained(
    name_or_folder: str | PathLike[str],
    *,
    dtype: pretrained.Precision = None,
    bits: int | None = None,
    revision: str | None = None,
    plain: bool = False,
) -> Any:
    """Load a model from the Hugging Face Hub or a folder, in eval mode.

    It is a `GPT2`, `Llama`, `Bert`, `SequenceClassifier` or `TokenClassifier`, as its config says.
    Their own `from_pretrained` takes the same arguments, and tells a type checker the shapes.
    """
    source = Source(name_or_folder, revision)
    task = source.task()
    if task == formats.SEQUENCES:
        return SequenceClassifier._load(source, None, dtype, bits, plain)
    if task == formats.TOKENS:
        return TokenClassifier._load(source, None, dtype, bits, plain)
    return pretrained.load(_MODELS[source.format.model], source, dtype, bits, plain)
