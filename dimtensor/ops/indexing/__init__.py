"""Ops that pick elements by their positions, and ops that find positions."""

# Pickles of 0.1.0 look for these here: see `_moved.py`.
from dimtensor.ops.indexing.keys import take as take
from dimtensor.ops.indexing.keys import take_along_axis as take_along_axis
