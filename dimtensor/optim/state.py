"""Checks saved training state before any of it is taken."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from dimtensor.core.namespace import Array

_SHOWN = 10


def checked_state(
    owner: str, own: Mapping[str, Array], given: Mapping[str, Any]
) -> dict[str, Array]:
    """`given` as arrays, if it has the keys, shapes and dtypes of `own`. Reports all faults."""
    arrays = {key: np.asarray(value) for key, value in given.items()}
    faults = [f"{key} is missing" for key in own if key not in arrays]
    for key, array in arrays.items():
        if key not in own:
            faults.append(f"{key} is unexpected")
        elif (array.dtype, array.shape) != (own[key].dtype, own[key].shape):
            found, wanted = (f"{a.dtype} {a.shape}" for a in (array, own[key]))
            faults.append(f"{key} is {found}, not {wanted}")
    if faults:
        more = f"; and {len(faults) - _SHOWN} more" * (len(faults) > _SHOWN)
        raise ValueError(f"{owner}: the state does not fit: {'; '.join(faults[:_SHOWN])}{more}")
    return arrays
