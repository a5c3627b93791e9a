"""What the machine can do, as the best rate of a product that nothing else holds back.

dimtensor's kernel and NumPy's BLAS both try, and the faster counts.
"""

import functools
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

import dimtensor as dt
from benchmarks.timing import race, repeated
from dimtensor import nn


def _best_seconds(rows: int, inputs: int, outputs: int) -> float:
    x, weight = np.ones((rows, inputs), np.float32), np.ones((outputs, inputs), np.float32)
    ours = functools.partial(nn.linear, dt.asarray(x), nn.parameter(dt.asarray(weight)))
    with threadpool_limits(dt.get_num_threads()):
        times = race({"ours": repeated(ours), "BLAS": repeated(lambda: x @ weight.T)}, 3)
    return min(map(min, times.values()))


@functools.cache
def flops_per_second() -> float:
    """From operands that stay in the cache."""
    return 2 * 384 * 512 * 2048 / _best_seconds(384, 512, 2048)


@functools.cache
def bytes_per_second() -> float:
    """From one row against 512 MiB of weights."""
    return 4 * 1024 * 131072 / _best_seconds(1, 1024, 131072)


def of_arithmetic(flops: float) -> Callable[[float], str]:
    limit = flops_per_second()
    return lambda seconds: f", {flops / seconds / limit:.0%} of {limit / 1e9:.0f} GFLOP/s"


def of_bandwidth(read: float) -> Callable[[float], str]:
    limit = bytes_per_second()
    return lambda seconds: (
        f" a token ({1 / seconds:.0f} tokens/s), "
        f"{read / seconds / limit:.0%} of {limit / 1e9:.0f} GB/s"
    )


def block_flops(model: nn.Module, batch: int, length: int, *, causal: bool) -> int:
    """The multiplications and additions of a model's `blocks` on so many tokens."""
    parameters = dict(model.named_parameters())
    weights = sum(p.size for n, p in parameters.items() if p.ndim == 2 and n.startswith("blocks"))
    widths = sum(m.embed_dim for m in model.modules() if isinstance(m, nn.MultiheadAttention))
    return batch * length * (2 * weights + (2 if causal else 4) * length * int(widths))
