"""The ops that Tensor's methods call: the public ones, and those that exist only as methods."""

from dimtensor._api import *
