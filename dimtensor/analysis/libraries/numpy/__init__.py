"""NumPy's table, for version 2. Importing a chapter enters its rules."""

from dimtensor.analysis.libraries.numpy import (  # noqa: F401
    creation,
    elementwise,
    fourier,
    indexing,
    joining,
    linalg,
    reductions,
    sampling,
    searching,
    views,
)
from dimtensor.analysis.libraries.numpy.conventions import numpy as LIBRARY

__all__ = ["LIBRARY"]
