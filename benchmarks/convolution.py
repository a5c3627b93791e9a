"""Convolutions of the usual kinds, alone and with their gradients, beside PyTorch eager."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import dimtensor as dt
from benchmarks.timing import OURS, Settings, check_agreement, race, repeated, report
from dimtensor import nn


class Case(NamedTuple):
    images: tuple[int, ...]
    weight: tuple[int, ...]
    stride: int = 1
    padding: int = 1
    groups: int = 1


CASES = {
    "3x3, 16 channels": Case((32, 16, 32, 32), (16, 16, 3, 3)),
    "3x3, 64 channels": Case((16, 64, 32, 32), (64, 64, 3, 3)),
    "3x3, 256 channels": Case((32, 256, 8, 8), (256, 256, 3, 3)),
    "1x1": Case((16, 256, 14, 14), (64, 256, 1, 1), padding=0),
    "7x7, stride 2": Case((4, 3, 224, 224), (64, 3, 7, 7), stride=2, padding=3),
    "3x3, depthwise": Case((16, 96, 28, 28), (96, 1, 3, 3), groups=96),
    "3x3, depthwise, stride 2": Case((8, 96, 56, 56), (96, 1, 3, 3), stride=2, groups=96),
    "7x7, depthwise": Case((8, 192, 28, 28), (192, 1, 7, 7), padding=3, groups=192),
}

Work = Callable[[], Any]


def ours(case: Case, arrays: list[Any]) -> tuple[Work, Work]:
    x, weight = (nn.parameter(dt.asarray(array)) for array in arrays)

    def forward() -> Any:
        return nn.conv2d(x, weight, None, case.stride, case.padding, 1, case.groups)

    def both() -> Any:
        with dt.Tape() as tape:
            loss = forward().mean()
        return tape.gradients(loss)[weight]

    return forward, both


def theirs(case: Case, arrays: list[Any]) -> tuple[Work, Work]:
    x, weight = (torch.tensor(array, requires_grad=True) for array in arrays)

    def convolve() -> Any:
        return functional.conv2d(x, weight, None, case.stride, case.padding, 1, case.groups)

    def forward() -> Any:
        with torch.no_grad():
            return convolve()

    return forward, lambda: torch.autograd.grad(convolve().mean(), (x, weight))[1]


def run(settings: Settings) -> None:
    torch.set_num_threads(settings.threads)
    rng = np.random.default_rng(0)
    for name, case in CASES.items():
        arrays = [rng.standard_normal(shape, np.float32) for shape in (case.images, case.weight)]
        pairs = zip(ours(case, arrays), theirs(case, arrays), strict=True)
        for part, (mine, peer) in zip(("forward", "with gradients"), pairs, strict=True):
            if not settings.wants(work := f"Convolution, {name}, {part}"):
                continue
            check_agreement({OURS: mine(), "PyTorch": peer()}, 1e-3)
            times = race({OURS: repeated(mine), "PyTorch": repeated(peer)}, settings.rounds)
            report(work, times)
