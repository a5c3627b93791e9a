"""PyTorch's table, against PyTorch."""

import functools
import re

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from dimtensor.analysis.libraries.torch import LIBRARY
from tests.analysis import oracle
from tests.heavy.analysis import torch_nn_rows, torch_rows

TORCH = oracle.Subject(
    "import numpy as np, torch, torch.nn as nn, torch.nn.functional as F, torch.distributions as D",
    "torch.Tensor",
    "torch.as_tensor({})",
    torch.from_numpy,
)
CHAPTERS = {
    name.lower(): rows
    for module in (torch_rows, torch_nn_rows)
    for name, rows in vars(module).items()
    if isinstance(rows, list)
}


@functools.cache
def outcome(chapter):
    torch.manual_seed(0)
    with sdpa_kernel(SDPBackend.MATH):  # the fused kernel does not check its operands' lengths
        return oracle.compare(TORCH, CHAPTERS[chapter])


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_no_false_error_and_no_wrong_shape(chapter):
    assert not outcome(chapter).faults, "\n".join(outcome(chapter).faults)


def test_every_entry_has_a_row():
    entries = set().union(*(outcome(chapter).entries for chapter in CHAPTERS))
    # A distribution's module is another name for it, and discrete ones lack some methods.
    discrete = "Bernoulli|Geometric|Categorical|OneHotCategorical|Poisson"
    spared = rf"distributions\.([a-z]|({discrete})\.rsample|Poisson\.entropy)"
    untested = oracle.untested(LIBRARY, entries)
    assert [name for name in untested if not re.match(spared, name)] == []
