"""Libraries that know nothing of dimtensor take tensors, and give tensors back."""

import io

import numpy as np
import pytest
import scipy.fft
import scipy.special
import scipy.stats
import sklearn
import torch
from einops import array_api as einops
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import dimtensor as dt


class Rows(dt.Dim): ...


class Columns(dt.Dim): ...


DATA = np.random.default_rng(0).normal(size=(20, 6))
TARGET = DATA @ np.arange(6.0) + 1


@pytest.fixture(params=[(20, 6), (Rows(20), Columns(6))], ids=["unnamed", "named"])
def x(request):
    return dt.asarray(DATA.copy()).realize(request.param)


def check(compute, x):
    """`compute` gives for a tensor what it gives for an ndarray, as a tensor."""
    result = compute(x)
    assert isinstance(result, dt.Tensor)
    dt.testing.assert_close(result, compute(DATA), check_dtype=True)


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: einops.rearrange(x, "(a b) c -> b (c a)", a=4),
        lambda x: einops.rearrange([x, x], "two r c -> r (two c)"),
        lambda x: einops.reduce(x, "r (c k) -> r c", "mean", k=2),
        lambda x: einops.repeat(x, "r c -> r c k", k=3),
        lambda x: einops.pack([x, x[:, 0]], "r *")[0],
    ],
)
def test_einops(x, compute):
    check(compute, x)


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: scipy.special.softmax(x, axis=1),
        lambda x: scipy.special.logsumexp(x, axis=0),
        lambda x: scipy.special.logsumexp(x, b=x * x),
        lambda x: scipy.special.expit(x),
        lambda x: scipy.fft.rfft(x, axis=0),
        lambda x: scipy.stats.zscore(x, ddof=1),
    ],
)
def test_scipy(x, compute):
    check(compute, x)


def ridge(x):
    y = x.__array_namespace__().asarray(TARGET)
    return Ridge(solver="svd").fit(x, y).predict(x)


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: PCA(3, svd_solver="full").fit_transform(x),
        lambda x: PCA(3, svd_solver="covariance_eigh").fit(x).transform(x),
        lambda x: StandardScaler().fit_transform(x),
        ridge,
    ],
)
def test_scikit_learn(x, compute):
    with sklearn.config_context(array_api_dispatch=True):
        check(compute, x)
    np.testing.assert_allclose(compute(x), compute(DATA))  # without dispatch it converts to NumPy


def test_matplotlib(x):
    def picture(data):
        figure = Figure(figsize=(3, 2))
        left, right = figure.subplots(1, 2)
        left.plot(data[:, 0], data[:, 1:3])
        left.plot(data[:, 3])
        left.scatter(data[:, 0], data[:, 1], c=data[:, 2])
        left.hist(data[:, 0])
        left.axhline(data.mean())
        right.imshow(data)
        figure.savefig(pixels := io.BytesIO(), format="raw")
        return pixels.getvalue()

    assert picture(x) == picture(DATA) != picture(-DATA)


def test_pytorch_shares_memory_through_dlpack(x):
    theirs = torch.from_dlpack(x)
    theirs += 1
    dt.from_dlpack(theirs)[0] = 0
    dt.testing.assert_close(x[1:], DATA[1:] + 1)
    assert not theirs[0].any()
