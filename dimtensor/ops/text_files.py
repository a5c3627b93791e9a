"""Tensors in tables of text."""

from __future__ import annotations

import os
import re
import reprlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from dimtensor.core.dtypes import DTypeLike
from dimtensor.core.files import replacing
from dimtensor.core.masks import unmasked
from dimtensor.core.tensor import AnyTensor, Data, Tensor
from dimtensor.ops.data import asarray
from dimtensor.ops.files import File

__all__ = ["loadtxt", "savetxt"]

_EXACT_IN_FLOAT32 = 2**24
_EXACT_IN_FLOAT64 = 2**53
_SPREADSHEET_ERROR = re.compile(r"\s*(#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|SPILL|VALUE)!))")


def loadtxt(
    fname: File | Iterable[str],
    /,
    dtype: DTypeLike | None = None,
    *,
    comments: str | Sequence[str] | None = "#",
    delimiter: str | None = None,
    converters: Mapping[int, Callable[[str], Any]] | Callable[[str], Any] | None = None,
    skiprows: int = 0,
    usecols: int | Sequence[int] | None = None,
    unpack: bool = False,
    ndmin: int = 0,
    encoding: str | None = "utf-8-sig",
    max_rows: int | None = None,
    quotechar: str | None = None,
) -> AnyTensor:
    """The table of numbers in a text file, or in its lines. The options are NumPy's.

    Its dims are Dyn. Without `dtype` it is float32, with a warning if that changes a whole number,
    as it does a timestamp. A row that begins with a spreadsheet's error, such as `#N/A`, is
    refused, where NumPy would drop it as a comment.

    >>> dt.loadtxt(["x,y", "1,2", "3,4"], delimiter=",", skiprows=1).tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    read: Any = np.loadtxt
    with _opened(fname, encoding) as source:
        lines = _Lines(source, skiprows, comments)
        try:
            data = read(
                lines,
                np.float64 if dtype is None else dtype,
                comments=comments,
                delimiter=delimiter,
                converters=converters,
                skiprows=skiprows,
                usecols=usecols,
                unpack=unpack,
                ndmin=ndmin,
                encoding=encoding,
                max_rows=max_rows,
                quotechar=quotechar,
            )
        except UnicodeDecodeError as error:
            raise ValueError(f"loadtxt: the text is not {encoding}; pass encoding=") from error
        except ValueError as error:
            if not lines.number:
                raise
            raise ValueError(f"loadtxt: {lines.explain(error, delimiter)}") from error
    return asarray(_narrowed(data) if dtype is None else data)


def _opened(fname: Any, encoding: str | None) -> AbstractContextManager[Iterable[str | bytes]]:
    if not isinstance(fname, str | os.PathLike):
        return nullcontext(fname)
    files: Any = np.lib.npyio.DataSource()  # which unpacks .gz and its kin
    return cast("IO[str]", files.open(os.fspath(fname), "rt", encoding=encoding))


class _Lines:
    """Hands NumPy a file's lines, and remembers the last, as NumPy's errors count only rows."""

    def __init__(
        self, source: Iterable[str | bytes], skipped: int, comments: str | Sequence[str] | None
    ) -> None:
        self.source, self.skipped = source, skipped
        self.hides_errors = "#" in (comments or ())
        self.number, self.text = 0, ""

    def __iter__(self) -> Iterator[str | bytes]:
        for self.number, line in enumerate(self.source, 1):  # noqa: B020
            self.text = line.decode(errors="replace") if isinstance(line, bytes) else line
            found = self.hides_errors and "#" in self.text and _SPREADSHEET_ERROR.match(self.text)
            if found and self.number > self.skipped:
                raise ValueError(f"{found[1]} is a spreadsheet's error, and no number")
            yield line

    def explain(self, error: ValueError, delimiter: str | None) -> str:
        """Where the error is, and the option that most likely mends it."""
        reason = re.sub(r" at row \d+(,?)", r"\1", str(error)).rstrip(".")
        message = f"line {self.number}, {reprlib.repr(self.text.strip())}: {reason}"
        if "could not convert" not in reason:
            return message
        marks = [mark for mark in (";\t," if delimiter else ";,") if mark in self.text]
        if marks and delimiter not in marks:
            return f"{message}; if {marks[0]!r} parts the columns, pass it as delimiter="
        if not re.search(r"\d", self.text) and self.number <= self.skipped + 1:
            return f"{message}; if it is a header, pass skiprows={self.number}"
        if '"' in reason:
            return f"{message}; pass quotechar='\"'"
        return f"{message}; skiprows=, usecols= or converters= can get past it"


def _narrowed(data: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    large = data[(np.abs(data) > _EXACT_IN_FLOAT32) & (np.abs(data) < _EXACT_IN_FLOAT64)]
    if (changed := large[(large % 1 == 0) & (large.astype(np.float32) != large)]).size:
        message = f"loadtxt: float32 cannot hold {changed[0]:.0f}; pass dtype=dt.float64"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return data.astype(np.float32)


def savetxt(
    fname: File | IO[str],
    x: Data,
    /,
    fmt: str | Sequence[str] = "%.18e",
    delimiter: str = " ",
    *,
    newline: str = "\n",
    header: str = "",
    footer: str = "",
    comments: str = "# ",
    encoding: str | None = "utf-8",
) -> None:
    """Write a vector or a matrix as text, a row to a line. The options are NumPy's.

    A file that is there already is replaced only once the new one is complete.
    """
    data = np.asarray(x.detach() if isinstance(x, Tensor) else unmasked(x))
    options = fmt, delimiter, newline, header, footer, comments, encoding
    if not isinstance(fname, str | os.PathLike):
        np.savetxt(fname, data, *options)
        return
    with replacing(Path(fname)) as partial:
        np.savetxt(partial, data, *options)
