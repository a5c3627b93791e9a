"""The common classes of `torch.distributions`.

Each keeps the shape of one draw in `mode`, whose last `event_rank` axes make up one event.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from dimtensor.analysis.libraries.table import Rule, Shape
from dimtensor.analysis.libraries.torch.conventions import like, torch
from dimtensor.analysis.libraries.torch.dense import Attributes
from dimtensor.analysis.libraries.torch.elementwise import together
from dimtensor.shapes.rules.basics import as_shape, need_rank, square_side
from dimtensor.shapes.rules.broadcasting import broadcast
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import Undecided

Init = Callable[..., Attributes]


def _real(*parameters: Spec | None) -> Spec:
    if all(parameter is None for parameter in parameters):
        raise Undecided("it is given neither probs nor logits")
    return together(lambda *_: Kind.FLOAT, *parameters)


def _distribution(names: str, event_rank: int = 0) -> Callable[[Init], Init]:
    def sample(sample_shape: Shape = (), *, mode: Spec) -> Spec:
        return Spec([*as_shape(sample_shape), *mode.dims], mode.kind)

    def entropy(*, mode: Spec) -> Spec:
        return Spec(mode.dims[: mode.rank - event_rank], Kind.FLOAT)

    def log_prob(value: Spec, *, mode: Spec) -> Spec:
        need_rank(value, event_rank, "the value")
        return entropy(mode=_real(value, mode))

    modules = {name: re.sub("(?<=.)(?=[A-Z])", "_", name).lower() for name in names.split()}
    paths = [f"distributions.{name} distributions.{at}.{name}" for name, at in modules.items()]
    methods: dict[str, Rule] = {"sample rsample": sample, "entropy": entropy, "log_prob": log_prob}
    return torch.kit(" ".join(paths), methods)


def _moments(draw: Spec, names: str) -> Attributes:
    """The attributes that have a draw's shape."""
    return dict.fromkeys(f"mode mean stddev variance {names}".split(), draw)


@_distribution("Normal LogNormal Laplace Cauchy Gumbel")
def located(loc: Spec, scale: Spec, validate_args: Any = None) -> Attributes:
    return _moments(_real(loc, scale), "loc scale")


@_distribution("Uniform")
def uniform(low: Spec, high: Spec, validate_args: Any = None) -> Attributes:
    return _moments(_real(low, high), "low high")


@_distribution("Beta")
def beta(concentration1: Spec, concentration0: Spec, validate_args: Any = None) -> Attributes:
    return _moments(_real(concentration1, concentration0), "concentration1 concentration0")


@_distribution("Gamma")
def gamma(concentration: Spec, rate: Spec, validate_args: Any = None) -> Attributes:
    return _moments(_real(concentration, rate), "concentration rate")


@_distribution("Exponential Poisson")
def of_rate(rate: Spec, validate_args: Any = None) -> Attributes:
    return _moments(_real(rate), "rate")


@_distribution("Bernoulli Geometric")
def bernoulli(
    probs: Spec | None = None, logits: Spec | None = None, validate_args: Any = None
) -> Attributes:
    return _moments(_real(probs, logits), "probs logits")


@_distribution("Categorical")
def categorical(
    probs: Spec | None = None, logits: Spec | None = None, validate_args: Any = None
) -> Attributes:
    need_rank(scores := _real(probs, logits), 1)
    return {"probs": scores, "logits": scores, "mode": Spec(scores.dims[:-1], Kind.INT)}


@_distribution("OneHotCategorical", event_rank=1)
def one_hot_categorical(
    probs: Spec | None = None, logits: Spec | None = None, validate_args: Any = None
) -> Attributes:
    need_rank(scores := _real(probs, logits), 1)
    return _moments(scores, "probs logits") | {"mode": like(scores, Kind.ANY)}


@_distribution("Dirichlet", event_rank=1)
def dirichlet(concentration: Spec, validate_args: Any = None) -> Attributes:
    need_rank(concentration, 1)
    return _moments(_real(concentration), "concentration")


@_distribution("MultivariateNormal", event_rank=1)
def multivariate_normal(
    loc: Spec,
    covariance_matrix: Spec | None = None,
    precision_matrix: Spec | None = None,
    scale_tril: Spec | None = None,
    validate_args: Any = None,
) -> Attributes:
    given = [m for m in (covariance_matrix, precision_matrix, scale_tril) if m is not None]
    if len(given) != 1:
        raise Undecided
    need_rank(loc, 1, "loc")
    need_rank(given[0], 2, "the matrix")
    *batch, rows, columns = given[0].dims
    size = square_side(rows, columns)
    batch = broadcast(loc.dims[:-1], batch)
    matrix = Spec([*batch, size, size], Kind.FLOAT)
    matrices = dict.fromkeys(("covariance_matrix", "precision_matrix", "scale_tril"), matrix)
    return _moments(Spec([*batch, loc.dims[-1]], Kind.FLOAT), "loc") | matrices
