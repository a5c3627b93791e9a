"""What this installation computes with. NumPy's settings for errors and printing hold here too."""

from __future__ import annotations

import numpy as np
from numpy import errstate, printoptions, set_printoptions

from dimtensor import kernels
from dimtensor.kernels import get_num_threads, set_num_threads

__all__ = [
    "errstate",
    "get_num_threads",
    "printoptions",
    "set_num_threads",
    "set_printoptions",
    "show_config",
]


def show_config() -> None:
    """Print whether the native kernels or the portable path are in use, and which BLAS."""
    if (reason := kernels.why_off()) is None:
        print(f"kernels: native ({kernels.path()}, {get_num_threads()} threads)")
    else:
        print(f"kernels: portable ({reason})")
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    name = f"{blas['name']} {blas.get('version', '')}".strip() if blas.get("found") else "none"
    print(f"BLAS: {name} (through NumPy {np.__version__})")
