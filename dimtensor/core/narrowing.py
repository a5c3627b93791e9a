"""The dtype of numbers that come without one, as text or Python floats: float32, if that will do.

Nearly every decimal is rounded by float32, and in any large table a few are bound to round alike.
Neither is a reason to widen it, as layers take float32.
"""

from __future__ import annotations

from decimal import Decimal

import numpy as np

from dimtensor.core.namespace import Array

_WHOLE_IN_FLOAT32 = 2.0**24
_WHOLE_IN_FLOAT64 = 2.0**53
_LARGEST_COUNT = 2.0**64  # a number beyond it is a quantity, such as 6.02e23, and no time or id
LARGE = 1e6  # below it, Python's floats are float32 whatever their differences
_STEP_SHARE = 2.0**-19  # of a number: float32 rounds it by up to 1/32 of such a step
_FEW = 64  # numbers, which Python looks through sooner than NumPy
_SPAN_SHARE = 1e-4  # of a column's span, which rounding may move a number by


def _counts_past(data: Array, least: float) -> Array:
    sizes = np.abs(data)
    return (sizes >= least) & (sizes <= _LARGEST_COUNT)


def may_be_rounded(data: Array) -> bool:
    """Whether a float64 table has numbers so large that it may have lost their last digits."""
    return bool(_counts_past(data, _WHOLE_IN_FLOAT64).any())


def exactly(data: Array, fields: Array) -> Array:
    """A float64 table, or its integers if it rounded them. `fields` are the texts of its cells."""
    large = _counts_past(data, _WHOLE_IN_FLOAT64)
    written = [_number(field) for field in fields[large]]
    if written == data[large].tolist():
        return data
    if np.all(np.isfinite(data)) and np.all(data % 1 == 0):
        whole = [int(_number(field)) for field in fields.flat]
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= min(whole) and max(whole) <= np.iinfo(dtype).max:
                return np.array(whole, dtype).reshape(data.shape)
    first: dict[float, Decimal] = {}
    for rounded, number in zip(data[large].tolist(), written, strict=True):
        if first.setdefault(rounded, number) != number:
            raise ValueError(
                f"loadtxt: no float tells {first[rounded]} from {number}; read their column "
                "alone, with usecols=, or pass dtype=dt.float64 to round them"
            )
    return data


def _number(field: object) -> Decimal:
    """A cell's text, or what a converter made of it."""
    return Decimal(str(field) if isinstance(field, str | int | np.integer) else float(field))  # type: ignore[arg-type]


def narrowed(data: Array) -> Array:
    """A float64 table as float32, if that keeps what its numbers say. Else the table itself."""
    if data.dtype != np.float64:
        return data
    with np.errstate(all="ignore"):
        narrow = data.astype(np.float32)
        changed = (narrow != data) & np.isfinite(data)
        if not changed.any():
            return narrow
        if (changed & (np.isinf(narrow) | (narrow == 0))).any():
            return data
        if not all(map(_is_round, data[changed & _counts_past(data, _WHOLE_IN_FLOAT32)])):
            return data
        shape = (-1, 1) if data.ndim < 2 or len(data) == 1 else data.shape
        return data if _blurs_a_column(data.reshape(shape), narrow.reshape(shape)) else narrow


def needs_float64(floats: Array) -> bool:
    """Whether float32 would spoil these Python floats, given as a float64 ndarray.

    Only large ones count. Small ones are often computed, and then differ by noise or vanish.
    """
    if floats.size <= _FEW and max(map(abs, floats.ravel().tolist()), default=0) < LARGE:
        return False
    sizes = np.abs(floats)
    if not ((sizes >= LARGE) & (sizes < np.inf)).any():
        return False
    return narrowed(floats.reshape(-1, floats.shape[-1] if floats.ndim > 1 else 1)).itemsize == 8  # type: ignore[no-any-return]


def blurs_steps(largest: float, step: float) -> bool:
    """Whether float32 would merge large numbers that are a step apart, or space them unevenly."""
    exact = step % 1 == 0 and largest % 1 == 0 and largest <= _WHOLE_IN_FLOAT32
    return not exact and 0 < step < largest * _STEP_SHARE


def _is_round(number: float) -> bool:
    """Whether it is a figure such as -1e12, which is no time or id."""
    return float(f"{number:.3g}") == number


def _blurs_a_column(table: Array, narrow: Array) -> bool:
    """Whether a column lies far from 0 for its span, or has steps that float32 cannot take."""
    span = np.fmax.reduce(table) - np.fmin.reduce(table)
    if ((span > 0) & (np.fmax.reduce(np.abs(table - narrow)) > _SPAN_SHARE * span)).any():
        return True
    later, earlier = table[1:], table[:-1]
    merged = ((narrow[1:] == narrow[:-1]) & (later != earlier)).sum(axis=0)
    ordered = ~(later < earlier).any(axis=0) | ~(later > earlier).any(axis=0)
    return bool((merged > np.where(ordered, 0, 1)).any())  # in no order, one pair may be chance
