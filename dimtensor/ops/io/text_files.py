"""Tensors in tables of text."""

from __future__ import annotations

import os
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from dimtensor.core.arguments import unmasked
from dimtensor.core.dtypes import DTypeLike
from dimtensor.core.namespace import Array
from dimtensor.core.narrowing import exactly, may_be_rounded, narrowed
from dimtensor.core.tensor import AnyTensor, Data, Tensor
from dimtensor.ops.constructors.data import asarray
from dimtensor.ops.io.files import File
from dimtensor.system.files import replacing

__all__ = ["loadtxt", "savetxt"]

_ALL_DIGITS = "%.18e"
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

    Its dims are Dyn. Without `dtype` it is float32, or wider for numbers that need it, as
    timestamps do. A row that begins with a spreadsheet's error, such as `#N/A`, is refused, where
    NumPy would drop it as a comment.

    >>> dt.loadtxt(["x,y", "1,2", "3,4"], delimiter=",", skiprows=1).tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    options: dict[str, Any] = {
        "comments": comments,
        "delimiter": delimiter,
        "converters": converters,
        "skiprows": skiprows,
        "usecols": usecols,
        "ndmin": ndmin,
        "encoding": encoding,
        "max_rows": max_rows,
        "quotechar": quotechar,
    }
    if dtype is not None:
        data = _read(fname, dtype, options)
    else:
        on_disk = isinstance(fname, str | os.PathLike) and Path(fname).is_file()
        kept: list[Any] | None = None if on_disk else []  # a stream cannot be read twice
        data = _read(fname, np.float64, options, kept)
        if may_be_rounded(data):
            data = exactly(data, _read(fname if kept is None else kept, object, options))
        data = narrowed(data)
    return asarray(data.T if unpack else data)


def _read(fname: Any, dtype: Any, options: dict[str, Any], kept: list[Any] | None = None) -> Array:
    """NumPy's reading, with errors that name the line. The lines are added to `kept`."""
    read: Any = np.loadtxt
    with _opened(fname, options["encoding"]) as source:
        lines = _Lines(source, options["skiprows"], options["comments"], kept)
        try:
            return read(lines, dtype, **options)
        except UnicodeDecodeError as error:
            message = f"loadtxt: the text is not {options['encoding']}; pass encoding="
            raise ValueError(message) from error
        except ValueError as error:
            if not lines.number:
                raise
            raise ValueError(f"loadtxt: {lines.explain(error, options['delimiter'])}") from error


def _opened(fname: Any, encoding: str | None) -> AbstractContextManager[Iterable[str | bytes]]:
    if not isinstance(fname, str | os.PathLike):
        return nullcontext(fname)
    files: Any = np.lib.npyio.DataSource()  # which unpacks .gz and its kin
    return cast("IO[str]", files.open(os.fspath(fname), "rt", encoding=encoding))


class _Lines:
    """Hands NumPy a file's lines, and remembers the last, as NumPy's errors count only rows."""

    def __init__(
        self,
        source: Iterable[str | bytes],
        skipped: int,
        comments: str | Sequence[str] | None,
        kept: list[Any] | None,
    ) -> None:
        self.source, self.skipped, self.kept = source, skipped, kept
        self.hides_errors = "#" in (comments or ())
        self.number, self.text = 0, ""

    def __iter__(self) -> Iterator[str | bytes]:
        for self.number, line in enumerate(self.source, 1):  # noqa: B020
            self.text = line.decode(errors="replace") if isinstance(line, bytes) else line
            found = self.hides_errors and "#" in self.text and _SPREADSHEET_ERROR.match(self.text)
            if found and self.number > self.skipped:
                raise ValueError(f"{found[1]} is a spreadsheet's error, and no number")
            if self.kept is not None:
                self.kept.append(line)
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


def savetxt(
    fname: File | IO[str],
    x: Data,
    /,
    fmt: str | Sequence[str] = _ALL_DIGITS,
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
    if data.dtype.kind in "iu" and fmt == _ALL_DIGITS and may_be_rounded(data.astype(np.float64)):
        fmt = "%d"  # the default would round them to float64 first
    options = fmt, delimiter, newline, header, footer, comments, encoding
    if not isinstance(fname, str | os.PathLike):
        np.savetxt(fname, data, *options)
        return
    with replacing(Path(fname)) as partial:
        np.savetxt(partial, data, *options)
