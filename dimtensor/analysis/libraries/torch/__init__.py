"""PyTorch's table. Importing a chapter enters its rules."""

from dimtensor.analysis.libraries.torch import (  # noqa: F401
    attention,
    creation,
    dense,
    distributions,
    elementwise,
    fourier,
    indexing,
    joining,
    linalg,
    losses,
    norms,
    pools,
    products,
    recurrent,
    reductions,
    resizing,
    tensors,
    views,
    windows,
)
from dimtensor.analysis.libraries.torch.conventions import torch as LIBRARY

__all__ = ["LIBRARY"]
