"""Masks that depend on sizes alone become constants."""

import math

import numpy as np
import pytest

import dimtensor as dt


class Seq(dt.Dim): ...


MASKS = {
    "causal": lambda n: dt.arange(n)[:, None] >= dt.arange(n),
    "from ones": lambda n: dt.tril(dt.ones((n, n))) != 0,
    "a window": lambda n: abs(dt.arange(n)[:, None] - dt.arange(n)) < 2,
    "an empty first row": lambda n: dt.arange(n)[:, None] > dt.arange(n),
}


@pytest.mark.parametrize("fill", [-math.inf, -1e9])
@pytest.mark.parametrize("name", MASKS)
def test_attention_under_a_constant_mask(name, fill):
    def attend(q, k):
        return dt.softmax(dt.where(MASKS[name](q.shape[1]), q @ k.mT / 2, fill)) @ k

    compiled = dt.compile(attend)
    for length in 5, 9, 5:
        q, k = dt.random.normal(size=(2, 3, Seq(length), 4))
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(compiled(q, k), attend(q, k), atol=1e-5)
    listing = compiled.graph(q, k)
    assert "arange" not in listing and "tril" not in listing
    assert ("causal=True" in listing) == (name in ("causal", "from ones") and fill == -math.inf)


def test_attention_over_an_empty_batch():
    compiled = dt.compile(lambda q: dt.softmax(q @ q.mT) @ q)
    assert compiled(dt.zeros((0, 5, 4))).shape == (0, 5, 4)


def test_a_mask_that_the_caller_gets_is_new_each_time():
    @dt.compile
    def masked(x):
        mask = MASKS["causal"](len(x))
        return dt.where(mask, x, 0.0), mask.T

    masked(dt.ones((3, 3)))[1][...] = False
    assert masked(dt.ones((3, 3)))[0].tolist() == np.tri(3).tolist()


def test_a_random_or_captured_mask_is_no_constant():
    limit = dt.asarray([1])
    captured = dt.compile(lambda x: x * (dt.arange(len(x)) < limit))
    assert captured(dt.ones(3)).tolist() == [1, 0, 0]
    limit += 1
    assert captured(dt.ones(3)).tolist() == [1, 1, 0]
    drawn = dt.compile(lambda x: x * (dt.random.uniform(0.0, 1.0, x.shape) < 0.5))
    assert drawn(dt.ones(200)).tolist() != drawn(dt.ones(200)).tolist()


def test_what_a_mask_is_made_of_may_be_needed_too():
    @dt.compile
    def shifted(x):
        places = dt.arange(len(x))
        odd = places % 2 == 1
        return dt.where(odd, x, places) + dt.where(odd, 10.0, 20.0)

    for _ in range(2):
        assert shifted(dt.full(3, 0.5)).tolist() == [20, 10.5, 22]
