"""NumPy's masked arrays. A tensor has no mask, and what lies under one is not data."""

from __future__ import annotations

from typing import Any

import numpy as np


def unmasked(value: Any) -> Any:
    """An instance of a subclass of ndarray as a plain one, unless some of its elements are masked.

    Any other value is returned as it is.
    """
    if type(value) is np.ndarray or not isinstance(value, np.ndarray):
        return value
    if np.ma.is_masked(value):
        raise ValueError(
            "a masked array has elements that are masked, and a tensor has no mask; pass "
            "a.filled(np.nan), which dt.nanmean and its kin skip, a.filled(0), or a.compressed()"
        )
    return np.asarray(value)
