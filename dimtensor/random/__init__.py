"""Random tensors, under NumPy's names and with typed shapes. Floats are float32 by default.

All draws come from one NumPy Generator, as do the layers' initial weights and dropout, so `seed`
makes a whole run repeatable. To keep a stream apart, draw from a `default_rng`.

>>> dt.random.seed(0)
>>> dt.random.normal(size=(Batch(2), 3)).dims
(Batch(2), Const(3))
"""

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
    dirichlet,
    exponential,
    gamma,
    lognormal,
    multivariate_normal,
    poisson,
)
from dimtensor.random._streams import Generator, default_rng, get_state, seed, set_state

__all__ = [
    "Generator",
    "bernoulli",
    "beta",
    "binomial",
    "categorical",
    "choice",
    "default_rng",
    "dirichlet",
    "exponential",
    "gamma",
    "get_state",
    "integers",
    "lognormal",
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
    "uniform",
]
