"""A tensor has no mask, so no way in may take what lies under one."""

import io

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn


class Variable:
    """Reads as a masked array, as a variable of a netCDF file does."""

    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        return self.data


def assigned(a):
    x = dt.zeros(3, dt.float64)
    x[...] = a
    return x


def updated(a):
    x = dt.zeros(3, dt.float64)
    x += a
    return x


def written(a):
    dt.savetxt(text := io.StringIO(), a)
    return dt.loadtxt(text.getvalue().splitlines())


def recorded(a):
    with dt.Tape():
        return (nn.parameter(dt.ones(3)) * a).detach()


def loaded(a):
    nn.load({"w": (w := nn.parameter(dt.zeros(3, dt.float64)))}, {"w": a})
    return w


WAYS_IN = {
    "asarray": dt.asarray,
    "array": lambda a: dt.array(a, dt.float32),
    "rows": lambda a: dt.asarray([a, a])[0],
    "items": lambda a: dt.asarray(list(a)),
    "__array__": lambda a: dt.asarray(Variable(a)),
    "dlpack": dt.from_dlpack,
    "op": dt.abs,
    "operator": lambda a: dt.zeros(3) + a,
    "list of an op": lambda a: dt.stack([a, dt.zeros(3)])[0],
    "keyword": lambda a: dt.clip(dt.zeros(3), min=a),
    "ufunc": lambda a: np.float_power(a, dt.ones(3)),
    "NumPy's function": lambda a: np.concatenate([a, dt.zeros(0)]),
    "assignment": assigned,
    "in place": updated,
    "savetxt": written,
    "tape": recorded,
    "load": loaded,
    "compile": lambda a: dt.compile(lambda x: x + a)(dt.zeros(3)),
}


@pytest.mark.parametrize("way", WAYS_IN.values(), ids=WAYS_IN)
def test_masked_elements_are_refused_and_an_empty_mask_is_not(way):
    for _ in range(3):  # later calls take shortcuts
        found = way(np.ma.masked_equal([1.0, 2.0, 3.0], -9999))
        assert (found.tolist(), type(found.unwrap())) == ([1, 2, 3], np.ndarray)
    with pytest.raises(ValueError, match=r"masked.*filled"):
        way(np.ma.masked_equal([1.0, 2.0, -9999.0], -9999))


@pytest.mark.parametrize(
    "use",
    [
        lambda a: dt.zeros(3)[a],
        lambda a: dt.quantile(dt.zeros(3), a),
        lambda a: dt.percentile(dt.zeros(3), a),
        lambda a: dt.random.normal(a),
        lambda a: dt.random.choice(2, p=a),
        lambda a: dt.random.permutation(a),
        lambda a: dt.full(2, a),
        lambda a: dt.testing.assert_close(dt.asarray([1, 0]), a),
    ],
)
def test_nor_are_they_taken_as_indices_or_settings(use):
    with pytest.raises(ValueError, match="masked"):
        use(np.ma.masked_equal([1, 0], 0))
