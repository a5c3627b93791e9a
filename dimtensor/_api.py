"""The public names of `dimtensor`. A module exports an op by listing it in its `__all__`."""

from dimtensor.core.dtypes import *
from dimtensor.core.tensor import *
from dimtensor.dims import *
from dimtensor.ops.arithmetic import *
from dimtensor.ops.creation import *
from dimtensor.ops.manipulation import *
from dimtensor.ops.reduction import *
