"""The results of factorizations, whose fields NumPy and PyTorch name alike."""

from typing import NamedTuple

from dimtensor.shapes.spec import Spec


class Eigen(NamedTuple):
    eigenvalues: Spec
    eigenvectors: Spec


class QR(NamedTuple):
    Q: Spec
    R: Spec


class SVD(NamedTuple):
    U: Spec
    S: Spec
    Vh: Spec
