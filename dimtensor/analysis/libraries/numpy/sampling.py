"""`numpy.random`: its functions, which are the methods of `RandomState` too, and `Generator`."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.numpy.conventions import (
    flag,
    integer,
    kind_of,
    length,
    like,
    number,
    numpy,
    position,
    vector,
    within,
)
from dimtensor.analysis.libraries.table import Object, Operand, Rule, Shape
from dimtensor.shapes.rules import sampling
from dimtensor.shapes.rules.basics import as_shape
from dimtensor.shapes.rules.broadcasting import broadcast, stretch
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import SOMETHING, Extent, Undecided

_ONE = Spec((), Kind.FLOAT)


def _drawn(kind: Kind, size: Shape | None, *parameters: Spec | None) -> Any:
    """The parameters broadcast, to `size` if that is given. A single draw is a Python number."""
    shapes = [parameter.dims for parameter in parameters if parameter]
    if size is None:
        return Spec(dims, kind) if (dims := broadcast(*shapes)) else number(kind)
    dims = as_shape(size)
    for shape in shapes:
        stretch(shape[max(len(shape) - len(dims), 0) :], dims)
    return Spec(dims, kind, spelled=True)


def _of_none(size: Shape | None = None, dtype: Any = None) -> Any:
    return _drawn(Kind.FLOAT, size)


def _of_one(kind: Kind) -> Rule:
    def rule(a: Spec = _ONE, size: Shape | None = None, dtype: Any = None, **named: Spec) -> Any:
        return _drawn(kind, size, a, *named.values())

    return rule


def _of_two(kind: Kind) -> Rule:
    def rule(a: Spec = _ONE, b: Spec = _ONE, size: Shape | None = None, **named: Spec) -> Any:
        return _drawn(kind, size, a, b, *named.values())

    return rule


def _triangular(left: Spec, mode: Spec, right: Spec, size: Shape | None = None) -> Any:
    return _drawn(Kind.FLOAT, size, left, mode, right)


def _integers(
    low: Spec,
    high: Spec | None = None,
    size: Shape | None = None,
    dtype: Any = None,
    endpoint: Any = False,
) -> Any:
    if size is not None and 0 in size:
        low = high = _ONE  # with nothing to draw, they are not read
    return _drawn(kind_of(dtype, Kind.INT), size, low, high)


def _of_sizes(*sizes: Extent) -> Any:
    return _drawn(Kind.FLOAT, sizes or None)


def _population(a: Any) -> Spec:
    """What is drawn from: the items of an array or a list, or the ints below a size."""
    if isinstance(a, Spec):
        return a if a.rank else vector(Kind.INT)
    if isinstance(a, Extent):
        return vector(Kind.INT, max(a, 0) if isinstance(a, int) else a)
    if not isinstance(a, list | tuple) or any(isinstance(item, list | tuple | Spec) for item in a):
        raise Undecided
    is_whole = a and all(isinstance(item, Extent) and not isinstance(item, bool) for item in a)
    return vector(Kind.INT if is_whole else Kind.ANY, length(a))


def _choice(
    a: Operand,
    size: Shape | None = None,
    replace: Any = True,
    p: Spec | None = None,
    axis: Any = 0,
    shuffle: Any = True,
) -> Any:
    items = _population(a)
    drawn = sampling.choice(items, size, flag(replace), p, integer(axis))
    return drawn if drawn.rank or size is not None else number(drawn.kind)


def _legacy_choice(
    a: Any, size: Shape | None = None, replace: Any = True, p: Spec | None = None
) -> Any:
    """It draws from a vector only, so the result's shape is known even if that is not."""
    is_known = isinstance(a, Spec | Extent)
    return _choice(a if is_known else vector(Kind.ANY), size, replace, p)


def _permutation(x: Operand, axis: Any = 0) -> Spec:
    return sampling.permutation(_population(x), integer(axis))


def _permuted(x: Spec, axis: Any = None) -> Spec:
    if axis is not None and axis is not SOMETHING:
        position(axis, x.rank)
    return like(x)


def _dirichlet(alpha: Spec, size: Shape | None = None) -> Spec:
    return sampling.dirichlet(alpha, size)


def _multinomial(n: Spec, pvals: Spec, size: Shape | None = None) -> Spec:
    if n.rank or pvals.rank != 1:
        raise Undecided
    return like(sampling.dirichlet(pvals, size), Kind.INT)


def _multivariate_normal(
    mean: Spec, cov: Spec, size: Shape | None = None, *_: Any, **__: Any
) -> Spec:
    return sampling.multivariate_normal(mean, cov, size)


_SHARED: dict[str, Rule] = {
    "random standard_normal standard_exponential standard_cauchy": _of_none,
    "exponential chisquare standard_gamma standard_t pareto weibull rayleigh power": _of_one(
        Kind.FLOAT
    ),
    "poisson geometric zipf": _of_one(Kind.INT),
    "normal uniform beta gamma laplace logistic lognormal gumbel vonmises wald f": _of_two(
        Kind.FLOAT
    ),
    "binomial negative_binomial": _of_two(Kind.INT),
    "triangular": _triangular,
    "permutation": _permutation,
    "dirichlet": _dirichlet,
    "multinomial": _multinomial,
    "multivariate_normal": _multivariate_normal,
}
_LEGACY: dict[str, Rule] = _SHARED | {
    "random_sample": _of_none,
    "rand randn": _of_sizes,
    "randint": _integers,
    "choice": _legacy_choice,
}
for _names, _rule in _LEGACY.items():
    numpy.function(within("random", _names))(_rule)


@numpy.kit("random.RandomState", _LEGACY)
@numpy.kit(
    "random.Generator", _SHARED | {"integers": _integers, "choice": _choice, "permuted": _permuted}
)
def generator(*_: Any, **__: Any) -> None:
    """A generator holds no sizes."""


@numpy.function("random.default_rng")
def default_rng(*_: Any, **__: Any) -> Object:
    return Object("random.Generator")
