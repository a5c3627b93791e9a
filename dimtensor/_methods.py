"""The ops that Tensor's methods call: the public ones, and those that exist only as methods."""

from dimtensor._api import *
from dimtensor._numpy import apply_function as apply_function
from dimtensor._numpy import apply_ufunc as apply_ufunc
from dimtensor.ops.elementwise.inplace import *
from dimtensor.ops.indexing.keys import getitem as getitem
from dimtensor.ops.indexing.keys import setitem as setitem
from dimtensor.ops.shaping.axes import transpose_matrix as transpose_matrix
from dimtensor.ops.shaping.casting import detach as detach
from dimtensor.ops.shaping.realizing import *
