"""Each fix in cases/bugs.py runs, and gives the shape that it is annotated with."""

import inspect

import pytest

import dimtensor as dt
from dimtensor.core.annotations import dim_of, tensor_type
from dimtensor.shapes.algebra import substitute, symbols
from typing_tests.cases import bugs

SIZES = {"B": 2, "S": 5, "K": 7, "D": 12, "H": 3, "Frames": 11, "Mels": 13}
DTYPES = {dt.Tensor: dt.float32, dt.IntTensor: dt.int64, dt.BoolTensor: dt.bool}
CASES = [f for name, f in inspect.getmembers(bugs, inspect.isfunction) if name[0] != "_"]


def argument(annotation):
    def size(dim):
        return int(substitute(dim, {s: SIZES[s.name] for s in symbols(dim)}))

    if (tensor := tensor_type(annotation, dt.Tensor)) is None:
        return size(dim_of(*annotation.__args__))
    return dt.ones(tuple(map(size, tensor.spec.dims)), dtype=DTYPES[tensor.tensor_class])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_the_fix_runs_and_has_the_annotated_shape(case):
    *parameters, _ = inspect.signature(case).parameters.values()
    dt.checked(case)(*(argument(p.annotation) for p in parameters), bug=False)
