"""What the machine can do, as the best rate of a product that nothing else holds back.

dimtensor's kernel and NumPy's BLAS both try, and the faster counts.
"""

import functools
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

import dimtensor as dt
from benchmarks.timing import OURS, race, repeated
from dimtensor import nn

_FASTEST: dict[tuple[int, int, int], float] = {}


def _best_seconds(rows: int, inputs: int, outputs: int) -> float:
    """Measured again after each race, and the best is kept: a busy spell must not lower a limit."""
    x, weight = np.ones((rows, inputs), np.float32), np.ones((outputs, inputs), np.float32)
    ours = functools.partial(nn.linear, dt.asarray(x), nn.parameter(dt.asarray(weight)))
    turns = {OURS: repeated(ours, seconds=0), "BLAS": repeated(lambda: x @ weight.T, seconds=0)}
    with threadpool_limits(dt.get_num_threads()):
        seconds = min(map(min, race(turns, 4).values()))
    sizes = rows, inputs, outputs
    _FASTEST[sizes] = min(seconds, _FASTEST.get(sizes, seconds))
    return _FASTEST[sizes]


def of_arithmetic(flops: float) -> Callable[[float], str]:
    """The limit is that of a product whose operands stay in the cache."""

    def share(seconds: float) -> str:
        limit = 2 * 384 * 512 * 2048 / _best_seconds(384, 512, 2048)
        return f", {flops / seconds / limit:.0%} of {limit / 1e9:.0f} GFLOP/s"

    return share


def of_bandwidth(read: float) -> Callable[[float], str]:
    """The limit is that of one row against 512 MiB of weights."""

    def share(seconds: float) -> str:
        limit = 4 * 1024 * 131072 / _best_seconds(1, 1024, 131072)
        return f" a token, {read / seconds / limit:.0%} of {limit / 1e9:.0f} GB/s"

    return share


def block_flops(model: nn.Module, batch: int, length: int, *, causal: bool) -> int:
    """The multiplications and additions of a model's `blocks` on so many tokens."""
    parameters = dict(model.named_parameters())
    weights = sum(p.size for n, p in parameters.items() if p.ndim == 2 and n.startswith("blocks"))
    widths = sum(m.embed_dim for m in model.modules() if isinstance(m, nn.MultiheadAttention))
    return batch * length * (2 * weights + (2 if causal else 4) * length * int(widths))
