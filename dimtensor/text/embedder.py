"""A vector for each text."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Generic

import numpy as np
from typing_extensions import TypeVar

from dimtensor import Dyn, Size, Tensor, models
from dimtensor.models.loading.hub import import_extra
from dimtensor.models.loading.pretrained import Precision
from dimtensor.text.batching import Batch, Job
from dimtensor.text.files import Files, Name
from dimtensor.text.pooling import POOLINGS, Recipe, Values, normalized, pool
from dimtensor.text.tokens import Tokenizer, check_text, longest_input

Width = TypeVar("Width", default=Dyn)


class Embedder(Generic[Width]):
    """Maps texts to embeddings `[texts, width]`, as the files of sentence-transformers ask.

    Args:
        model: A bundled model, or a module that maps `(ids, key_mask=...)` to states `[B, S, D]`.
        tokenizer: A name on the hub, a folder or a `tokenizers.Tokenizer`. By default it is that
            of the checkpoint that the model came from, and so are the other files.
        pooling: "mean", "cls", "max", "lasttoken", "weightedmean" or "mean_sqrt_len_tokens". If
            no file says, it is the mean, or for a decoder the last token.
        normalize: Whether each embedding is scaled to length 1.
        max_length: The most tokens that a text may have.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        tokenizer: object = None,
        *,
        pooling: str | None = None,
        normalize: bool | None = None,
        max_length: int | None = None,
    ) -> None:
        files = Files(model, tokenizer)
        recipe, (backend, settings) = Recipe(files, needed=not pooling), files.tokenizer()
        if recipe.encoder.get("do_lower_case"):
            kinds = import_extra("tokenizers.normalizers", "dimtensor.text")
            steps = [x for x in (kinds.Lowercase(), backend.normalizer) if x is not None]
            backend.normalizer = kinds.Sequence(steps)
        self.model, self._tokenizer = model, Tokenizer(backend, settings)
        causal = isinstance(model, models.Decoder) and model.config.is_causal
        self._modes = [pooling] if pooling else recipe.modes or ["lasttoken" if causal else "mean"]
        if unknown := [mode for mode in self._modes if mode not in POOLINGS]:
            raise ValueError(f"Embedder: there is no pooling {unknown[0]!r}, only {list(POOLINGS)}")
        self._stages, self._include_prompt = recipe.stages, recipe.include_prompt
        if normalize is not None:
            while self._stages[-1:] == [normalized]:
                self._stages.pop()
            self._stages += [normalized] * normalize
        stated = recipe.encoder.get("max_seq_length") or settings.get("model_max_length")
        self.max_length = longest_input(model, max_length, stated)
        self.prompts: dict[str, str] = recipe.general.get("prompts") or {}
        self._default_prompt = recipe.general.get("default_prompt_name")
        self._kept = recipe.general.get("truncate_dim")

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: Name,
        *,
        pooling: str | None = None,
        normalize: bool | None = None,
        max_length: int | None = None,
        dtype: Precision = None,
        bits: int | None = None,
        revision: str | None = None,
        plain: bool = False,
    ) -> Embedder[Dyn]:
        """Load a model with its tokenizer, and with the files of sentence-transformers if any."""
        model = models.from_pretrained(
            name_or_folder, dtype=dtype, bits=bits, revision=revision, plain=plain
        )
        return cls(model, pooling=pooling, normalize=normalize, max_length=max_length)

    @property
    def width(self) -> Size[Width]:
        """The length of an embedding."""
        return self([], progress=False).dims[1]

    def __call__(
        self,
        texts: Iterable[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        truncate: bool = False,
        progress: bool = True,
    ) -> Tensor[Dyn, Width]:
        """`prompt`, or that of `prompts` which is named, is put in front of each text."""
        own, given = self._prompts(prompt_name, prompt)
        skip = 0
        if (own or given) and not self._include_prompt:
            ids = self._tokenizer.encode([given], own)[0].ids
            skip = len(ids) - (ids[-1:] != [] and ids[-1] in self._tokenizer.controls.values())
        job = Job("Embedder", self.model, self._tokenizer, self.max_length, truncate, own)
        return job.run(
            texts,
            lambda text, what: given + check_text(text, what),
            lambda batch: self._embed(batch, skip),
            progress,
        )

    def _prompts(self, name: str | None, prompt: str | None) -> tuple[str, str]:
        """The model's own, which may have control tokens, and the call's, which is text."""
        if prompt is not None:
            if name is not None:
                raise TypeError("Embedder: give prompt or prompt_name, not both")
            return "", check_text(prompt, "Embedder: prompt")
        if name is not None and name not in self.prompts:
            raise ValueError(f"Embedder: there is no prompt {name!r}, only {list(self.prompts)}")
        return self.prompts.get(name or self._default_prompt or "") or "", ""

    def _embed(self, batch: Batch, skip: int) -> Values:
        forward: Any = self.model
        if isinstance(forward, models.SequenceClassifier | models.TokenClassifier):
            forward = forward.encoder
        elif isinstance(forward, models.Decoder):
            forward, batch.types = forward.hidden_states, None
        states = batch.through(forward, 3, "hidden states (batch, tokens, width)")
        rows = zip(states, batch.lengths, strict=True)
        x = np.stack([pool(row[:length], self._modes, skip) for row, length in rows])
        for stage in self._stages:
            x = stage(x)
        return x[:, : self._kept]
