"""The source of dimtensor's random numbers."""

from __future__ import annotations

from typing import Final

import numpy as np

GENERATOR: Final = np.random.default_rng()
"""What `dimtensor.random` and the layers draw from. Seeding changes its state in place."""
