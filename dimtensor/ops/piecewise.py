"""`select`. It is not beside `where`, since `compile` rewrites that family, and not lists."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import as_array
from dimtensor.core.tensor import AnyTensor, BoolTensor, Operand
from dimtensor.ops.joining import alike
from dimtensor.shapes.rules import elementwise as rules

__all__ = ["select"]

Condition: TypeAlias = BoolTensor | np.ndarray[Any, Any] | np.bool_ | bool | Sequence[bool]


@op(rules.select, Does.PICK, grad=Grad.DERIVED)
def select(
    xp: Namespace,
    condlist: Sequence[Condition],
    choicelist: Sequence[Operand],
    default: Operand = 0,
) -> AnyTensor:
    """For each element, the choice of the first condition that holds, or else `default`.

    >>> x = dt.arange(4)
    >>> dt.select([x < 1, x < 3], [-1, x], 9).tolist()
    [-1, 1, 2, 9]
    """
    *choices, result = alike(xp, [*choicelist, default])
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = xp.where(as_array(xp, condition), choice, result)
    return cast(AnyTensor, result)
