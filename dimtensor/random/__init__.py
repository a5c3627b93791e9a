"""Random tensors, under NumPy's names and with typed shapes. Floats are float32 by default.

All draws come from one NumPy Generator, as do the layers' initial weights and dropout, so `seed`
makes a whole run repeatable. To keep a stream apart, draw from a `default_rng`.

>>> dt.random.seed(0)
>>> dt.random.normal(size=(Batch(2), 3)).dims
(Batch(2), Const(3))
"""

from typing import TYPE_CHECKING

from dimtensor._missing import module_hooks
from dimtensor.random._draws import (
    bernoulli,
    categorical,
    choice,
    integers,
    normal,
    permutation,
    rand,
    randint,
    randn,
    random,
    shuffle,
    standard_normal,
    uniform,
)
from dimtensor.random._families import (
    beta,
    binomial,
    chisquare,
    dirichlet,
    exponential,
    gamma,
    geometric,
    laplace,
    lognormal,
    multinomial,
    multivariate_normal,
    poisson,
    standard_t,
)
from dimtensor.random._streams import Generator, default_rng, get_state, seed, set_state

__all__ = [
    "Generator",
    "bernoulli",
    "beta",
    "binomial",
    "categorical",
    "chisquare",
    "choice",
    "default_rng",
    "dirichlet",
    "exponential",
    "gamma",
    "geometric",
    "get_state",
    "integers",
    "laplace",
    "lognormal",
    "multinomial",
    "multivariate_normal",
    "normal",
    "permutation",
    "poisson",
    "rand",
    "randint",
    "randn",
    "random",
    "seed",
    "set_state",
    "shuffle",
    "standard_normal",
    "standard_t",
    "uniform",
]

if not TYPE_CHECKING:  # a checker would take any name for found
    __getattr__, __dir__ = module_hooks(__name__)
