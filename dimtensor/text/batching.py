"""Takes any number of texts through a model, a window at a time, in batches of like length."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, Sized
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

import dimtensor as dt
from dimtensor import BoolTensor, Dyn, IntTensor, ShapeError, Tensor
from dimtensor.compiler.automatic import called
from dimtensor.models.generation.reading import as_tensor, evaluating
from dimtensor.models.generation.steps import StepSource
from dimtensor.models.loading.hub import import_extra
from dimtensor.text.tokens import Row, Text, Tokenizer, check_text

T = TypeVar("T")

BATCH_TOKENS = 2048  # padding included

_WINDOW_TEXTS, _WINDOW_CHARACTERS = 2048, 2**19  # what is sorted by length at one time
_PATIENCE = 2.0  # seconds of work before progress is shown
_LOG_INTERVAL = 5.0  # seconds between two reports of it, where they cannot overwrite each other
_PADDING_SHARE = 0.2  # the most that a row may be shorter than the longest of its batch
_MOST_ADDED = 8  # tokens around a text or a pair
_FREE_PADDING = 4  # tokens that cost less than another call


def progress_bar(total: int | None, unit: str, shown: bool) -> Any:
    terminal = sys.stderr is not None and sys.stderr.isatty()
    return import_extra("tqdm", "dimtensor.text").tqdm(
        total=total,
        unit=f" {unit}",
        disable=not shown or sys.stderr is None,
        delay=_PATIENCE,
        mininterval=0.1 if terminal else _LOG_INTERVAL,
        miniters=1,
    )


def count_of(items: object, what: str) -> int | None:
    """Their number, if they can be gone through twice. What only looks like a list is refused."""
    if isinstance(items, str | bytes | Mapping | Set) or not isinstance(items, Iterable):
        raise TypeError(f"{what} must be a list, as [text], not a {type(items).__name__}")
    if getattr(items, "columns", None) is not None:  # whose items would be the columns' names
        raise TypeError(f"{what} must be one column of the table, as table['text']")
    return len(items) if isinstance(items, Sized) and not isinstance(items, Iterator) else None


def windows(items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    window: list[T] = []
    total = 0
    for item in items:
        window.append(item)
        total += size(item)
        if len(window) == _WINDOW_TEXTS or total >= _WINDOW_CHARACTERS:
            yield window
            window, total = [], 0
    if window:
        yield window


def batches(lengths: Sequence[int], tokens: int) -> Iterator[list[int]]:
    """Places, with the longest rows first, so that a lack of memory shows at once."""
    batch: list[int] = []
    for place in sorted(range(len(lengths)), key=lambda place: -lengths[place]):
        if batch:
            width = max(1, lengths[batch[0]])
            wasteful = width - lengths[place] > max(_FREE_PADDING, _PADDING_SHARE * width)
            if wasteful or (len(batch) + 1) * width > tokens:
                yield batch
                batch = []
        batch.append(place)
    if batch:
        yield batch


class Batch:
    """Rows that are padded on the right. One without any token is all padding."""

    def __init__(self, rows: list[Row], device: Any) -> None:
        self.lengths = np.array([len(row.ids) for row in rows])
        real = np.arange(max(1, self.lengths.max())) < self.lengths[:, None]
        ids, types = np.zeros((2, *real.shape), np.int64)
        ids[real] = [token for row in rows for token in row.ids]
        types[real] = [kind for row in rows for kind in row.types]
        self.ids: IntTensor[Dyn, Dyn] = as_tensor(ids, device)
        self.key_mask: BoolTensor[Dyn, Dyn] = dt.asarray(real, device=device)
        self.types = as_tensor(types, device) if types.any() else None

    def through(self, forward: Callable[..., Any], rank: int, meaning: str) -> NDArray[np.floating]:
        types = {} if self.types is None else {"token_type_ids": self.types}
        result = called(forward, self.ids, key_mask=self.key_mask, **types)
        if not isinstance(result, Tensor):
            raise TypeError(f"the model must give a tensor, not a {type(result).__name__}")
        if result.ndim != rank or result.shape[:-1] != self.ids.shape[: rank - 1]:
            raise ShapeError(
                f"the model must give {meaning}, but for ids {self.ids.shape} gave {result.shape}"
            )
        values = np.asarray(result.detach())
        return values if values.itemsize > 2 else values.astype(np.float32)


class Job:
    """One call of an `Embedder` or a `Classifier`."""

    def __init__(
        self,
        name: str,
        model: Callable[..., Any],
        tokenizer: Tokenizer,
        limit: int,
        truncate: bool,
        start: str = "",
    ) -> None:
        self.name, self.tokenizer, self.limit, self.truncate = name, tokenizer, limit, truncate
        self.start = start
        source = StepSource(model, (), None)
        self.modules, self.device = source.modules, source.device

    def run(
        self,
        texts: Iterable[Any],
        read: Callable[[object, str], Text],
        compute: Callable[[Batch], NDArray[np.floating]],
        progress: bool,
    ) -> Tensor[Dyn, Dyn]:
        """A row for each text, which `read` checks and `compute` maps. Dropout is off meanwhile."""

        def numbered() -> Iterator[tuple[int, Text]]:
            return ((i, read(text, f"{self.name}: text {i}")) for i, text in enumerate(texts))

        count = count_of(texts, f"{self.name}: texts")
        with evaluating(self.modules), progress_bar(count, "texts", progress) as bar:
            if count:
                self._look_ahead(numbered())
            rows = self._results(numbered(), compute, bar)
            if (first := next(rows, None)) is None:
                values = compute(Batch(self._rows([(0, "")]), self.device))[:0]
            else:
                kind = np.dtype((first.dtype, first.shape))
                values = np.fromiter(itertools.chain([first], rows), kind, count or -1)
        result = dt.asarray(values, dtype=values.dtype, device=self.device)
        return result.realize((dt.dyn(len(values)), dt.dyn(values.shape[1])))

    def _look_ahead(self, texts: Iterator[tuple[int, Text]]) -> None:
        """Find a bad text before hours are spent on those in front of it."""
        later = itertools.chain.from_iterable(itertools.islice(windows(texts, _size), 1, None))
        risky = (
            x for x in later if not self.truncate and _most_tokens(x) > self.limit - len(self.start)
        )
        for window in windows(risky, _size):
            self._rows(window)

    def _rows(self, window: list[tuple[int, Text]]) -> list[Row]:
        encodings = self.tokenizer.encode([text for _, text in window], self.start)
        for (place, _), encoding in zip(window, encodings, strict=True):
            if len(encoding) > self.limit and not self.truncate:
                raise ShapeError(
                    f"{self.name}: text {place} has {len(encoding)} tokens, past the limit of "
                    f"{self.limit}; split it, or pass truncate=True to drop the rest"
                )
        return [self.tokenizer.row(encoding, self.limit) for encoding in encodings]

    def _results(
        self,
        texts: Iterator[tuple[int, Text]],
        compute: Callable[[Batch], NDArray[np.floating]],
        bar: Any,
    ) -> Iterator[NDArray[np.floating]]:
        for window in windows(texts, _size):
            rows = self._rows(window)
            results: dict[int, NDArray[np.floating]] = {}
            for places in batches([len(row.ids) for row in rows], BATCH_TOKENS):
                values = compute(Batch([rows[place] for place in places], self.device))
                results.update(zip(places, values, strict=True))
                bar.update(len(places))
            yield from map(results.pop, range(len(rows)))


def _size(numbered: tuple[int, Text]) -> int:
    text = numbered[1]
    return len(text) if isinstance(text, str) else sum(map(len, text))


def _most_tokens(numbered: tuple[int, Text]) -> int:
    text = numbered[1]
    return len((text if isinstance(text, str) else "".join(text)).encode()) + _MOST_ADDED


def text_or_pair(text: object, what: str) -> Text:
    if isinstance(text, tuple | list | np.ndarray) and len(text) == 2:
        return check_text(text[0], what), check_text(text[1], what)
    return check_text(text, what)
