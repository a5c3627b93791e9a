"""An encoder with a head that scores labels: for each text, or for each token."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import Generic, Literal, TypeAlias, TypeVar, get_args

import dimtensor as dt
from dimtensor import BoolTensor, Dyn, IntTensor, Size, Tensor, nn
from dimtensor.models.bert import Bert
from dimtensor.models.config import BertConfig
from dimtensor.models.from_scratch import initialize
from dimtensor.models.inputs import first_unmasked
from dimtensor.models.loading import formats, pretrained
from dimtensor.models.loading.saving import Pretrained
from dimtensor.models.loading.source import Source

B = TypeVar("B")  # batch
S = TypeVar("S")  # tokens
V = TypeVar("V")  # vocabulary
D = TypeVar("D")  # width
H = TypeVar("H")  # heads
N = TypeVar("N")  # outputs of a layer
C = TypeVar("C", bound="_Classifier[Dyn, Dyn, Dyn]")

Problem: TypeAlias = Literal[
    "regression", "single_label_classification", "multi_label_classification"
]


class _Classifier(Pretrained, Generic[V, D, H]):
    """`problem_type` says what the logits mean, to whoever turns them into probabilities."""

    _delicate = ("pooler", "head")

    def __init__(
        self, encoder: Bert[V, D, H], labels: Sequence[str], *, problem_type: Problem | None = None
    ) -> None:
        if not isinstance(encoder, Bert):
            raise TypeError(f"the encoder must be a Bert, not a {type(encoder).__name__}")
        self.encoder = encoder
        self.labels = _checked(labels)
        if problem_type not in (None, *get_args(Problem)):
            raise ValueError(f"problem_type must be in {get_args(Problem)}, not {problem_type!r}")
        if problem_type == "single_label_classification" and len(self.labels) == 1:
            raise ValueError("single_label_classification needs at least two labels")
        self.problem_type: Problem | None = problem_type
        self.dropout = nn.Dropout(self._dropout_rate())
        self.head = self._new_layer(dt.dyn(len(self.labels)))
        self._origin = encoder._origin
        self._add_layers()
        self.train(encoder.training)

    @property
    def config(self) -> BertConfig[V, D, H]:
        """The encoder's."""
        return self.encoder.config

    def _add_layers(self) -> None:
        """Any that come between the encoder and the head."""

    def _dropout_rate(self) -> float:
        rate = self.config.classifier_dropout
        return self.config.hidden_dropout if rate is None else rate

    def _new_layer(self, outputs: Size[N]) -> nn.Linear[D, N]:
        layer, like = nn.Linear(self.config.hidden_size, outputs), self.encoder.norm.weight
        initialize(layer, self.config.initializer_range)
        if like.dtype == dt.float64:
            layer.astype(dt.float64)
        return layer.to_device(like.device)

    @classmethod
    def _load(
        cls: type[C],
        source: Source,
        labels: Sequence[str] | None,
        dtype: pretrained.Precision,
        bits: int | None,
        plain: bool,
    ) -> C:
        """The checkpoint's head is kept, unless it is for other labels."""
        source.expect("Bert")
        given = None if labels is None else _checked(labels)
        own = source.labels() if source.has_head(cls._task) else None
        if own and given and own == formats.unnamed_labels(len(given)):
            own = given
        if own and given in (None, own):
            problem = source.settings.get("problem_type")
            return pretrained.load(
                lambda config: cls(Bert(config), own, problem_type=problem),
                source,
                dtype,
                bits,
                plain,
            )
        if given is None:
            raise nn.CheckpointError(
                f"{source.name} has no head for a {cls.__name__}; "
                f"{cls.__name__}.from_pretrained(..., labels=[...]) adds one, to be trained"
            )
        return cls(pretrained.load(Bert, source, dtype, bits, plain), given)


class SequenceClassifier(_Classifier[V, D, H]):
    """Maps token ids `[B, S]` to logits `[B, labels]`, from the state of each text's first token.

    >>> from dimtensor.models import Bert, BertConfig, SequenceClassifier
    >>> config = BertConfig(
    ...     vocab_size=65, hidden_size=32, num_attention_heads=4, intermediate_size=64,
    ...     num_hidden_layers=2, max_position_embeddings=16,
    ... )
    >>> model = SequenceClassifier(Bert(config), ["bad", "fair", "good"])
    >>> model(dt.zeros((2, 5), dtype=dt.int64)).shape
    (2, 3)
    """

    _task = formats.SEQUENCES

    def _add_layers(self) -> None:
        self.pooler = self._new_layer(self.config.hidden_size)
        if self.config.model_type == "bert":  # whose pooler is pretrained with the encoder
            pretrained.restore_pooler(self.pooler, self._origin)

    def __call__(
        self,
        ids: IntTensor[B, S],
        *,
        key_mask: BoolTensor[B, S] | None = None,
        token_type_ids: IntTensor[B, S] | None = None,
    ) -> Tensor[B, Dyn]:
        """The arguments are those of `Bert`."""
        states = self.encoder(ids, key_mask=key_mask, token_type_ids=token_type_ids)
        if key_mask is None:
            x = states[:, 0]
        else:
            x = dt.take_along_axis(states, first_unmasked(key_mask)[:, None, None], axis=1)[:, 0]
        x = self.pooler(self.dropout(x) if self.config.is_roberta else x)
        x = nn.relu(x) if self.config.model_type == "distilbert" else dt.tanh(x)
        return self.head(self.dropout(x))

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: str | PathLike[str],
        *,
        labels: Sequence[str] | None = None,
        dtype: pretrained.Precision = None,
        bits: int | None = None,
        revision: str | None = None,
        plain: bool = False,
    ) -> SequenceClassifier[Dyn, Dyn, Dyn]:
        """As `GPT2.from_pretrained`. With `labels` that the checkpoint lacks, the head is new."""
        return cls._load(Source(name_or_folder, revision), labels, dtype, bits, plain)

    def _rebuilt(self) -> nn.Module:
        return SequenceClassifier(Bert(self.config), self.labels, problem_type=self.problem_type)


class TokenClassifier(_Classifier[V, D, H]):
    """Maps token ids `[B, S]` to logits `[B, S, labels]`, as for named entities."""

    _task = formats.TOKENS

    def _dropout_rate(self) -> float:
        distilled = self.config.model_type == "distilbert"
        return self.config.hidden_dropout if distilled else super()._dropout_rate()

    def __call__(
        self,
        ids: IntTensor[B, S],
        *,
        key_mask: BoolTensor[B, S] | None = None,
        token_type_ids: IntTensor[B, S] | None = None,
    ) -> Tensor[B, S, Dyn]:
        """The arguments are those of `Bert`."""
        states = self.encoder(ids, key_mask=key_mask, token_type_ids=token_type_ids)
        return self.head(self.dropout(states))

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: str | PathLike[str],
        *,
        labels: Sequence[str] | None = None,
        dtype: pretrained.Precision = None,
        bits: int | None = None,
        revision: str | None = None,
        plain: bool = False,
    ) -> TokenClassifier[Dyn, Dyn, Dyn]:
        """As `SequenceClassifier.from_pretrained`."""
        return cls._load(Source(name_or_folder, revision), labels, dtype, bits, plain)

    def _rebuilt(self) -> nn.Module:
        return TokenClassifier(Bert(self.config), self.labels, problem_type=self.problem_type)


def _checked(labels: Sequence[str]) -> tuple[str, ...]:
    ordered = hasattr(labels, "__len__") and not isinstance(labels, str | set | frozenset)
    if not (ordered and len(labels) and all(isinstance(label, str) for label in labels)):
        raise TypeError(f"labels must be a list of names, such as ['no', 'yes'], not {labels!r}")
    return tuple(map(str, labels))
