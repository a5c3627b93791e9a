"""Probabilities of labels, for texts and for pairs of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

import dimtensor as dt
from dimtensor import Dyn, ShapeError, Tensor, models, nn
from dimtensor.models.loading.pretrained import Precision
from dimtensor.text.batching import Batch, Job, text_or_pair
from dimtensor.text.files import Files, Name
from dimtensor.text.tokens import Tokenizer, longest_input

Labels = TypeVar("Labels", default=Dyn)


class Classifier(Generic[Labels]):
    """Maps texts, or pairs of texts, to probabilities `[texts, labels]`.

    Args:
        model: A `SequenceClassifier`, or a module that maps `(ids, key_mask=...)` to logits
            `[B, labels]`. For pairs it gets `token_type_ids=` too, if the tokenizer makes them.
        tokenizer: A name on the hub, a folder or a `tokenizers.Tokenizer`. By default it is that
            of the checkpoint that the model came from.
        labels: A name for each logit, if the model has no `labels`.
        multi_label: Whether each label has a probability of its own, so that they need not add up
            to 1. By default the model's `problem_type` says so. A single label always has.
        max_length: The most tokens that a text or a pair may have.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        tokenizer: object = None,
        *,
        labels: Sequence[str] | None = None,
        multi_label: bool | None = None,
        max_length: int | None = None,
    ) -> None:
        self._tokenizer = Tokenizer(*Files(model, tokenizer).tokenizer())
        if isinstance(model, models.Bert | models.Decoder | models.TokenClassifier):
            raise TypeError(
                f"Classifier: a {type(model).__name__} gives no labels for a whole text; "
                "use a SequenceClassifier"
            )
        names = getattr(model, "labels", None) if labels is None else labels
        if names is None or isinstance(names, str):
            raise ValueError("Classifier: pass labels=, a list with a name for each logit")
        self.model, self.labels = model, list(names)
        stated = self._tokenizer.settings.get("model_max_length")
        self.max_length = longest_input(model, max_length, stated)
        self._problem = getattr(model, "problem_type", None)
        if multi_label is not None:
            self._problem = "multi_label_classification" if multi_label else None

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: Name,
        *,
        multi_label: bool | None = None,
        max_length: int | None = None,
        dtype: Precision = None,
        bits: int | None = None,
        revision: str | None = None,
        plain: bool = False,
    ) -> Classifier[Dyn]:
        """Load a model for sequence classification, and its tokenizer."""
        model = models.SequenceClassifier.from_pretrained(
            name_or_folder, dtype=dtype, bits=bits, revision=revision, plain=plain
        )
        return cls(model, multi_label=multi_label, max_length=max_length)

    def __call__(
        self, texts: Iterable[str | Sequence[str]], *, truncate: bool = False, progress: bool = True
    ) -> Tensor[Dyn, Labels]:
        """The probabilities `[texts, labels]`. A model for regression gives its values instead."""
        logits = self.logits(texts, truncate=truncate, progress=progress)
        if self._problem == "regression":
            return logits
        if self._problem == "multi_label_classification" or len(self.labels) == 1:
            return nn.sigmoid(logits)
        return dt.softmax(logits, axis=1)

    def logits(
        self, texts: Iterable[str | Sequence[str]], *, truncate: bool = False, progress: bool = True
    ) -> Tensor[Dyn, Labels]:
        """The scores `[texts, labels]`, which still differ where probabilities round to 1."""
        job = Job("Classifier", self.model, self._tokenizer, self.max_length, truncate)
        return job.run(texts, text_or_pair, self._scores, progress)

    def _scores(self, batch: Batch) -> NDArray[np.floating]:
        if "token_type_ids" not in self._tokenizer.settings.get(
            "model_input_names", ["token_type_ids"]
        ):
            batch.types = None
        logits = batch.through(self.model, 2, "logits (batch, labels)")
        if logits.shape[1] != len(self.labels):
            raise ShapeError(
                f"Classifier: there are {logits.shape[1]} logits for {len(self.labels)} labels"
            )
        return logits
