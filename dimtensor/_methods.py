"""The ops that Tensor's methods call: the public ones, and those that exist only as methods."""

from dimtensor._api import *
from dimtensor.ops.casting import detach as detach
from dimtensor.ops.casting import export as export
from dimtensor.ops.inplace import *
from dimtensor.ops.realizing import *
