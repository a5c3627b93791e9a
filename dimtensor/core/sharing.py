"""Which memory code outside dimtensor can write to, through an ndarray, without our knowing."""

from __future__ import annotations

import functools
import mmap
import sys
import weakref
from typing import Any

import numpy as np

from dimtensor.core.namespace import Array

_COSTLY = 1 << 16  # bytes; to copy fewer is cheaper than to find out whether that is needed


class _Borrowed(weakref.ref[Any]):
    """An owner that came from outside, and the loans through which we hold it."""

    __slots__ = ("ours",)
    ours: dict[int, weakref.ref[Any]]


_BORROWED: dict[int, _Borrowed] = {}  # by the id of the owner
_LOANS: dict[int, weakref.ref[Any]] = {}  # by the id of the owner, while any array of it is out


class _Loan(np.ndarray[Any, Any]):
    """What all views of one view hold it by. NumPy points no view past two of these."""


def owner_of(data: Array) -> Array:
    """The ndarray that all views of this memory lead back to."""
    while (base := data.base) is not None:
        if not isinstance(base, np.ndarray):  # `as_strided` puts an object of its own between
            base = getattr(base, "base", None)
            if not isinstance(base, np.ndarray):
                break
        data = base
    return data


def borrowed(data: Array) -> Array:
    """A new view of an outside array, noted as memory that its giver may go on writing to."""
    if not isinstance(data, np.ndarray):
        return data
    key = id(owner := owner_of(data))
    if (entry := _BORROWED.get(key)) is None:
        entry = _BORROWED[key] = _Borrowed(owner, functools.partial(_BORROWED.pop, key))
        entry.ours = {}
    if data.nbytes < _COSTLY or data.base is not owner:
        return data
    # All our views now hold the owner through one reference, so any other is the giver's.
    loan = data.view(_Loan).view(_Loan)
    entry.ours[id(loan)] = weakref.ref(loan, functools.partial(entry.ours.pop, id(loan)))
    return loan.view(np.ndarray)


def note_views(given: Array, result: Any) -> None:
    """Note an op's ndarray argument as borrowed, if a result is a view of it."""
    for data in result if isinstance(result, tuple | list) else (result,):
        if isinstance(data, np.ndarray) and owner_of(data) is owner_of(given):
            borrowed(given)


def lent(data: Array) -> Array:
    """A view to hand out. The memory counts as shared until it and its own views are gone."""
    key, loan = id(data if data.base is None else owner_of(data)), data.view(_Loan).view(_Loan)
    known = _LOANS.get(key)
    if (earlier := known and known()) is None:
        _LOANS[key] = weakref.ref(loan, functools.partial(_LOANS.pop, key))
    else:
        loan.earlier = earlier
    return loan.view(np.ndarray)


def is_shared(data: Array) -> bool:
    """Whether an ndarray that we do not hold may write to this memory."""
    key = id(data if data.base is None else owner_of(data))
    if key in _LOANS or (entry := _BORROWED.get(key)) is None:
        return key in _LOANS
    if owner_of(data).flags.owndata:
        return _references(data) - _UNHELD != len(entry.ours) - 1
    owner = owner_of(data)
    return bool(owner.flags.writeable or not isinstance(owner.base, bytes | mmap.mmap))


def _references(data: Array) -> int:
    return sys.getrefcount(owner_of(data))


_UNHELD = _references(np.empty(1)[...])  # with one view. It varies with Python's version
