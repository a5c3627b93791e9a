"""Tensors with no axes, beside NumPy's scalars and its arrays with no axes."""

from collections import Counter

import numpy as np
import pytest

import dimtensor as dt


def history(start, step):
    """Each value that a running total has had, if it is one that `+=` replaces."""
    total, seen = start, []
    for _ in range(3):
        total += step
        seen.append(total)
    return [start, *seen]


STARTS = ["0.0", "x[1]", "x.sum()", "x.mean()", "x @ x", "xp.sin(x[0])", "xp.median(x)"]
STORAGE = ["xp.zeros(())", "xp.array(1.0)", "xp.zeros_like(x[0])", "x[..., 1]", "x[:1].reshape(())"]


@pytest.mark.parametrize("device", ["cpu", "array_api_strict"])
@pytest.mark.parametrize("start", STARTS + STORAGE)
def test_augmented_assignment_replaces_what_numpy_holds_as_a_scalar(start, device):
    if device != "cpu" and start in STORAGE:
        start = "xp.zeros_like(x[0])"
    for _ in range(2):  # the second time takes the quick paths
        x, data = dt.asarray([1.0, 2.0], device=device), np.array([1.0, 2.0])
        found = history(eval(start, {"xp": dt, "x": x}), x[0].astype(dt.float64))
        expected = history(eval(start, {"xp": np, "x": data}), data[0].copy())
        assert list(map(float, found)) == pytest.approx(list(map(float, expected)))
        assert x.tolist() == data.tolist()


def test_a_compiled_function_replaces_scalars_too():
    compiled, step = dt.compile(history), dt.ones(())
    for _ in range(2):
        assert list(map(float, compiled(dt.ones(2).sum(), step))) == [2, 3, 4, 5]
        assert list(map(float, compiled(dt.full((), 2.0), step))) == [5, 5, 5, 5]
    inside = dt.compile(lambda x: history(x.sum(), 1))
    assert [list(map(float, inside(dt.ones(2)))) for _ in range(2)] == [[2, 3, 4, 5]] * 2


def test_a_scalar_is_a_key_as_its_number_is():
    labels = dt.asarray([2, 0, 2])
    assert Counter(labels) == dict(zip(*dt.unique_counts(labels), strict=True)) == {0: 1, 2: 2}
    assert {0.5: "half"}[dt.ones(2).sum() / 4] == "half"


def test_storage_and_what_a_tape_tracks_are_no_keys():
    x = dt.ones(2)
    with dt.Tape() as tape:
        tape.watch(x)
        for unhashable in (x, dt.zeros(()), x.sum()):
            with pytest.raises(TypeError, match="unhashable"):
                hash(unhashable)
