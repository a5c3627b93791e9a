"""Which memory code outside dimtensor can write to, through an ndarray, without our knowing."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import numpy as np

from dimtensor.core.namespace import Array

_BORROWED: dict[int, weakref.ref[Any]] = {}  # each owner, by its id
_LOANS: dict[int, weakref.ref[Any]] = {}  # by the id of the owner, while any array of it is out


class _Loan(np.ndarray[Any, Any]):
    """The base of all that is lent of one owner. NumPy points no view past two of these."""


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
    """`data`, noted as memory that its giver may go on writing to."""
    if isinstance(data, np.ndarray) and (key := id(owner := owner_of(data))) not in _BORROWED:
        _BORROWED[key] = weakref.ref(owner, functools.partial(_BORROWED.pop, key))
    return data


def lent(data: Array) -> Array:
    """A view to hand out. The memory counts as shared until it and its own views are gone."""
    key, loan = id(data if data.base is None else owner_of(data)), data.view(_Loan).view(_Loan)
    known = _LOANS.get(key)
    if (earlier := known and known()) is None:
        _LOANS[key] = weakref.ref(loan, functools.partial(_LOANS.pop, key))
    else:
        loan.earlier = earlier
    return loan.view(np.ndarray)


def is_shared(owner: Array) -> bool:
    """Whether an ndarray that we do not hold may write to this owner's memory."""
    key = id(owner)
    return key in _LOANS or (key in _BORROWED and not _is_constant(owner))


def _is_constant(owner: Array) -> bool:
    """Whether it is over `bytes` or a file that is mapped for reading."""
    return not (owner.flags.writeable or owner.flags.owndata)
