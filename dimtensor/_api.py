"""The public names of `dimtensor`. A module exports an op by listing it in its `__all__`."""

from dimtensor.autograd import *
from dimtensor.core.dtype_info import *
from dimtensor.core.dtypes import *
from dimtensor.core.inspection import *
from dimtensor.core.tensor import *
from dimtensor.dims import *
from dimtensor.ops.arithmetic import *
from dimtensor.ops.casting import *
from dimtensor.ops.comparison import *
from dimtensor.ops.complex_numbers import *
from dimtensor.ops.creation import *
from dimtensor.ops.exponentials import *
from dimtensor.ops.logic import *
from dimtensor.ops.manipulation import *
from dimtensor.ops.reduction import *
from dimtensor.ops.rounding import *
from dimtensor.ops.selection import *
from dimtensor.ops.special import *
from dimtensor.ops.trigonometry import *
