"""Least squares: fit a polynomial with P coefficients to N noisy samples."""

from typing import TypeVar

import dimtensor as dt
from dimtensor import Dim, Size, Tensor

N = TypeVar("N")
P = TypeVar("P")


def powers(x: Tensor[N], terms: Size[P]) -> Tensor[N, P]:
    """The design matrix, whose columns are 1, x, x ** 2 and so on."""
    return x[:, None] ** dt.arange(terms)


def fit(design: Tensor[N, P], y: Tensor[N]) -> Tensor[P]:
    coefficients, _residuals, _rank, _singular_values = dt.linalg.lstsq(design, y)
    return coefficients


def ridge(design: Tensor[N, P], y: Tensor[N], penalty: float) -> Tensor[P]:
    """The fit that also keeps the coefficients small. `design @ design.T` is a type error here."""
    gram = design.T @ design + penalty * dt.eye(design.shape[1])
    return dt.linalg.solve(gram, design.T @ y)


def standard_errors(design: Tensor[N, P], y: Tensor[N], coefficients: Tensor[P]) -> Tensor[P]:
    n, p = design.shape
    residuals = y - design @ coefficients
    noise = residuals @ residuals / (n - p)
    return dt.sqrt(noise * dt.diag(dt.linalg.inv(design.T @ design)))


class Sample(Dim): ...


def main() -> None:
    dt.random.seed(0)
    x = dt.linspace(-2, 2, Sample(200))
    y = dt.random.normal(1 - 2 * x + 0.5 * x**2, 0.1)
    design = powers(x, 3)
    plain, shrunk = fit(design, y), ridge(design, y, penalty=10.0)
    errors = standard_errors(design, y, plain)
    for power, (value, error, small) in enumerate(dt.stack((plain, errors, shrunk), axis=1)):
        print(f"x^{power}: {float(value):.3f} +- {float(error):.3f} (ridge: {float(small):.3f})")


if __name__ == "__main__":
    main()
