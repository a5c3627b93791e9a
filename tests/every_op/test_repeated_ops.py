"""Every op of the table gives the same when it is repeated, whatever calls came before."""

import numpy as np
import pytest

import dimtensor as dt
from dimtensor.core.access import is_scalar
from tests.table import all_rows
from tests.table.row import Call

ROWS = [row for row in all_rows() if hasattr(row.function, "op") and "empty" not in row.name]


class Batch(dt.Dim): ...


class Bare:
    """An ndarray that is passed as it is."""

    def __init__(self, array):
        self.array = array


def lookalikes(value):
    """What a careless key or step would take for this argument."""
    if isinstance(value, np.ndarray):
        dtypes = [] if value.dtype.kind == "c" else ["f2", "f4", "f8", "i8", "?"]
        return [Bare(value), np.zeros_like(value), *map(value.astype, dtypes), 2, 2.0]
    if type(value) is int:
        return [np.int64(value), np.asarray(value), float(value), bool(value), Batch(abs(value))]
    if type(value) is float:
        return [2 * value + 0.1, -value, np.float32(value), np.asarray(value, "f4"), 1]
    return []


def variations(call):
    yield call
    for place, value in enumerate(call.args):
        for other in lookalikes(value):
            yield Call((*call.args[:place], other, *call.args[place + 1 :]), call.kwargs)
    for name, value in call.kwargs.items():
        yield from (Call(call.args, call.kwargs | {name: other}) for other in lookalikes(value))


def described(result):
    if isinstance(result, tuple):
        return type(result), [*map(described, result)]
    if not isinstance(result, dt.Tensor):
        return repr(result)
    data = np.asarray(result)
    flags = data.flags.writeable, data.flags.c_contiguous, is_scalar(result)
    return type(result), repr(result.dims), data.dtype, flags, data.tobytes()


def outcome(method, call):
    def passed(value):
        return value.array.copy("K") if isinstance(value, Bare) else value

    call = call.map(lambda array: dt.asarray(array.copy("K")))
    kwargs = {name: passed(value) for name, value in call.kwargs.items()}
    dt.random.seed(0)
    try:
        return described(method(tuple(map(passed, call.args)), kwargs))
    except Exception as error:
        return type(error), str(error)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_a_repeated_call_gives_what_the_whole_way_gives(row):
    op = row.function.op
    for drawn in row.calls(3):
        for call in variations(drawn):
            expected = outcome(op.compute, call)
            assert [outcome(op.run, call) for _ in range(2)] == [expected] * 2, call
