"""More of NumPy's distributions. A tape refuses a gradient for their parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from dimtensor.core.namespace import Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.tensor import AnyTensor, Count, IntTensor, ShapeLike
from dimtensor.random._draws import Rng, Values, float_dtype, shape_of, stream
from dimtensor.shapes.rules import sampling as rules
from dimtensor.shapes.spec import Kind
from dimtensor.system.forks import uses_blas

__all__ = [
    "beta",
    "binomial",
    "chisquare",
    "dirichlet",
    "exponential",
    "gamma",
    "geometric",
    "laplace",
    "lognormal",
    "multinomial",
    "multivariate_normal",
    "poisson",
    "standard_t",
]


def _drawn(xp: Namespace, name: str, rng: Rng, size: Any, *parameters: Any) -> AnyTensor:
    """NumPy's draws of that name, as floats no wider than the parameters."""
    shape = None if size is None else shape_of(size)
    try:
        data = np.asarray(getattr(stream(rng), name)(*parameters, shape))
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return xp.asarray(
        data, dtype=float_dtype(None, *parameters) if data.dtype.kind == "f" else None
    )


@op(rules.draws(Kind.FLOAT, "scale"), Does.DRAW, grad=Grad.MISSING)
def exponential(
    xp: Namespace,
    scale: Values = 1.0,
    size: ShapeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> AnyTensor:
    """Exponential draws with mean `scale`.

    >>> dt.random.exponential(2.0, Batch(3)).dims
    (Batch(3),)
    """
    return _drawn(xp, "exponential", rng, size, scale)


@op(rules.draws(Kind.FLOAT, "mean", "sigma"), Does.DRAW, grad=Grad.MISSING)
def lognormal(
    xp: Namespace,
    mean: Values = 0.0,
    sigma: Values = 1.0,
    size: ShapeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> AnyTensor:
    """Draws whose logarithm is normal, with that `mean` and the standard deviation `sigma`."""
    return _drawn(xp, "lognormal", rng, size, mean, sigma)


@op(rules.draws(Kind.FLOAT, "shape", "scale"), Does.DRAW, grad=Grad.MISSING)
def gamma(
    xp: Namespace,
    shape: Values,
    scale: Values = 1.0,
    size: ShapeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> AnyTensor:
    """Gamma draws with mean `shape * scale`. The result's shape is `size`."""
    return _drawn(xp, "gamma", rng, size, shape, scale)


@op(rules.draws(Kind.FLOAT, "a", "b"), Does.DRAW, grad=Grad.MISSING)
def beta(
    xp: Namespace,
    a: Values,
    b: Values,
    size: ShapeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> AnyTensor:
    """Beta draws, between 0 and 1, with mean `a / (a + b)`."""
    return _drawn(xp, "beta", rng, size, a, b)


@op(rules.draws(Kind.FLOAT, "loc", "scale"), Does.DRAW, grad=Grad.MISSING)
def laplace(
    xp: Namespace,
    loc: Values = 0.0,
    scale: Values = 1.0,
    size: ShapeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> AnyTensor:
    """Draws from the double exponential around `loc`."""
    return _drawn(xp, "laplace", rng, size, loc, scale)


@op(rules.draws(Kind.FLOAT, "df"), Does.DRAW, grad=Grad.MISSING)
def chisquare(
    xp: Namespace,
    df: Values,
    size: ShapeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> AnyTensor:
    """Sums of the squares of `df` standard normal draws."""
    return _drawn(xp, "chisquare", rng, size, df)


@op(rules.draws(Kind.FLOAT, "df"), Does.DRAW, grad=Grad.MISSING)
def standard_t(
    xp: Namespace,
    df: Values,
    size: ShapeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> AnyTensor:
    """Draws from Student's t with `df` degrees of freedom."""
    return _drawn(xp, "standard_t", rng, size, df)


@op(rules.draws(Kind.INT, "p", whole=False), Does.DRAW, grad=Grad.ZERO)
def geometric(
    xp: Namespace,
    p: Values,
    size: ShapeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> IntTensor:
    """How many trials it takes until one succeeds, each with probability `p`."""
    return _drawn(xp, "geometric", rng, size, p)


@op(rules.draws(Kind.INT, "lam", whole=False), Does.DRAW, grad=Grad.ZERO)
def poisson(
    xp: Namespace,
    lam: Values = 1.0,
    size: ShapeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> IntTensor:
    """Counts of events, with mean `lam`."""
    return _drawn(xp, "poisson", rng, size, lam)


@op(rules.draws(Kind.INT, "n", "p", whole=False), Does.DRAW, grad=Grad.ZERO)
def binomial(
    xp: Namespace,
    n: Values,
    p: Values,
    size: ShapeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> IntTensor:
    """How many of `n` trials succeed, each with probability `p`."""
    return _drawn(xp, "binomial", rng, size, n, p)


@op(rules.multinomial, Does.DRAW, grad=Grad.ZERO)
def multinomial(
    xp: Namespace,
    n: Count,
    pvals: Values,
    size: ShapeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> IntTensor:
    """How many of `n` trials end each way, by the probabilities `pvals` `[K]`: `[*Size, K]`."""
    chances = np.asarray(pvals, np.float64)
    if 1 < chances.sum() < 1 + 1e-6:  # as float32 probabilities do
        chances = chances / chances.sum()
    return _drawn(xp, "multinomial", rng, size, int(n), chances)


@op(rules.multivariate_normal, Does.DRAW, grad=Grad.MISSING)
@uses_blas
def multivariate_normal(
    xp: Namespace,
    mean: Values,
    cov: Values,
    size: ShapeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> AnyTensor:
    """Normal vectors with that `mean` `[D]` and covariance `cov` `[D, D]`: `[*Size, D]`."""
    return _drawn(xp, "multivariate_normal", rng, size, mean, cov)


@op(rules.dirichlet, Does.DRAW, grad=Grad.MISSING)
def dirichlet(
    xp: Namespace,
    alpha: Values,
    size: ShapeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> AnyTensor:
    """Vectors of probabilities, with the concentrations `alpha` `[K]`: `[*Size, K]`."""
    return _drawn(xp, "dirichlet", rng, size, alpha)
