"""The ops that Tensor's methods call: the public ones, and those that exist only as methods."""

from dimtensor._api import *
from dimtensor._numpy import apply_function as apply_function
from dimtensor._numpy import apply_ufunc as apply_ufunc
from dimtensor.ops.axes import transpose_matrix as transpose_matrix
from dimtensor.ops.casting import detach as detach
from dimtensor.ops.indexing import getitem as getitem
from dimtensor.ops.indexing import setitem as setitem
from dimtensor.ops.inplace import *
from dimtensor.ops.realizing import *
