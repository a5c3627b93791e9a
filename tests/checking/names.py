"""The dims and helpers that the tests of run-time checking share."""

from typing import TypeVar, TypeVarTuple

import pytest

import dimtensor as dt

B, S, D, H = TypeVar("B"), TypeVar("S"), TypeVar("D"), TypeVar("H")
Bs = TypeVarTuple("Bs")


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


def z(*dims, dtype=None):
    return dt.zeros(dims, dtype=dtype)


def passes(function, /, *args, **kwargs):
    for _ in range(2):
        function(*args, **kwargs)


def refuses(message, function, /, *args, error=dt.ShapeError, **kwargs):
    for _ in range(2):
        with pytest.raises(error, match=message):
            function(*args, **kwargs)
