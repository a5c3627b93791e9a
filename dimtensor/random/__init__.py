"""Random tensors, under NumPy's names and with typed shapes. Floats are float32 by default.

All draws come from one NumPy Generator, as do the layers' initial weights and dropout, so `seed`
makes a whole run repeatable. To keep a stream apart, draw from a `default_rng`.

>>> dt.random.seed(0)
>>> dt.random.normal(size=(Batch(2), 3)).dims
(Batch(2), Const(3))
"""

from typing import TYPE_CHECKING

from dimtensor._missing import module_hooks
from dimtensor.random import _draws, _families, _streams
from dimtensor.random._draws import *  # noqa: F403
from dimtensor.random._families import *  # noqa: F403
from dimtensor.random._streams import *  # noqa: F403

if not TYPE_CHECKING:  # a checker would take any name for found
    __all__ = [*_draws.__all__, *_families.__all__, *_streams.__all__]
    __getattr__, __dir__ = module_hooks(__name__)
