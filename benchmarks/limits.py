"""What the machine can do, by the loops of limits.c on as many threads as the contestants have.

A limit is measured again after each race, and the best is kept: a busy spell must not lower it.
"""

import ctypes
import functools
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import dimtensor as dt
from benchmarks.timing import Share, settle
from dimtensor import nn
from dimtensor.models.decoder import Decoder

_LINE = 64
_ROUNDS = 3_000_000  # of the loops that multiply: some 10 ms
_FAR = 1 << 29  # so many bytes are far more than the caches hold

_BEST: dict[object, float] = {}


@functools.cache
def _loops() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), Path(folder, "limits.so")
        flags = "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"
        subprocess.run(["cc", *flags, source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def _best_rate(key: object, loop: str, trials: list[Callable[[int], tuple[int, ...]]]) -> float:
    """A trial gives each thread its arguments."""
    run, threads = _loops()[loop], dt.get_num_threads()
    run.restype = ctypes.c_size_t
    settle()
    with ThreadPoolExecutor(threads) as pool:
        for trial in trials:
            start = time.perf_counter()
            jobs = [pool.submit(run, *map(ctypes.c_size_t, trial(i))) for i in range(threads)]
            rate = sum(job.result() for job in jobs) / (time.perf_counter() - start)
            _BEST[key] = max(rate, _BEST.get(key, 0))
    return _BEST[key]


def float_rate() -> float:
    """Multiplications and additions a second, in float32 and in registers."""
    return _best_rate("floats", "multiply_floats", [lambda thread: (_ROUNDS,)] * 5)


def integer_rate() -> float:
    """The same for dot products of bytes."""
    return _best_rate("bytes", "multiply_bytes", [lambda thread: (_ROUNDS,)] * 5)


def bandwidth(size: int) -> float:
    """Bytes a second, reading so many over and over: the caches help here as they help a model.

    It is at least the rate that was found for more bytes.
    """
    size = min(size, _FAR)
    memory = np.ones(size + _LINE, np.uint8)
    first = -(-memory.ctypes.data // _LINE) * _LINE
    each = size // dt.get_num_threads() // _LINE * _LINE

    def trial(streams: int, ahead: int) -> Callable[[int], tuple[int, ...]]:
        return lambda thread: (first + thread * each, each, streams, ahead, _FAR // size)

    trials = [trial(streams, ahead) for streams in (1, 2, 4, 8) for ahead in (0, 1024, 4096)]
    _best_rate(size, "read_memory", trials * 2)
    return max(rate for key, rate in _BEST.items() if isinstance(key, int) and key >= size)


def of_arithmetic(flops: float, integer: float = 0) -> Share:
    """`integer` counts the operations on quantized weights, and `flops` all others."""

    def share(seconds: float) -> tuple[float, str]:
        rate = float_rate()
        if not integer:
            return flops / rate / seconds, f"{rate / 1e9:,.0f} GFLOP/s"
        fast = integer_rate()
        return (flops / rate + integer / fast) / seconds, f"{fast / 1e9:,.0f} GOP/s"

    return share


def of_bandwidth(read: int) -> Share:
    def share(seconds: float) -> tuple[float, str]:
        rate = bandwidth(read)
        return read / rate / seconds, f"{rate / 1e9:.0f} GB/s"

    return share


def tighter(*shares: Share) -> Share:
    return lambda seconds: max(share(seconds) for share in shares)


def block_products(model: nn.Module) -> int:
    """The multiplications and additions with the weights of a model's `blocks`, for one token."""
    named = model.named_parameters()
    return 2 * sum(p.size for name, p in named if p.ndim == 2 and name.startswith("blocks"))


def attention_flops(model: nn.Module, batch: int, length: int, *, causal: bool) -> int:
    widths = sum(int(m.embed_dim) for m in _attention_layers(model))
    return (2 if causal else 4) * batch * length * length * widths


def block_flops(model: nn.Module, batch: int, length: int, *, causal: bool) -> int:
    """Both of those, on so many tokens."""
    attention = attention_flops(model, batch, length, causal=causal)
    return batch * length * block_products(model) + attention


def weight_bytes(model: nn.Module) -> int:
    """Those of its blocks and its head, which each step reads whole, as they are stored now."""
    parameters: list[Any] = [p for n, p in model.named_parameters() if n.startswith("blocks")]
    if isinstance(model, Decoder):
        parameters.append(model.head.weight)
    return sum((p._packed[0] if p._packed else p).nbytes for p in parameters)


def cache_bytes(model: nn.Module, length: int) -> int:
    """The keys and values of so many tokens, in float32."""
    return 2 * 4 * length * sum(int(m.num_kv_heads * m.head_dim) for m in _attention_layers(model))


def _attention_layers(model: nn.Module) -> list[Any]:
    return [m for m in model.modules() if isinstance(m, nn.MultiheadAttention)]
