"""PyTorch's table. Importing a chapter enters its rules."""

from dimtensor.analysis.libraries.torch import (  # noqa: F401
    creation,
    elementwise,
    indexing,
    joining,
    products,
    reductions,
    tensors,
    views,
)
from dimtensor.analysis.libraries.torch.conventions import torch as LIBRARY

__all__ = ["LIBRARY"]
