import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from dimtensor import kernels
from dimtensor.kernels import _memory
from dimtensor.kernels._arena import MAPPING_BYTES, zero_bytes
from dimtensor.kernels._memory import Recycler, empty
from tests.kernels.forking import in_child

MEGABYTE = 1 << 20
STATUS = Path("/proc/self/status")
on_linux = pytest.mark.skipif(not STATUS.exists(), reason="reads Linux's memory counters")


def resident_bytes(counter="VmRSS"):
    return int(STATUS.read_text().partition(f"{counter}:")[2].split()[0]) << 10


@pytest.fixture
def recycler(monkeypatch):
    monkeypatch.setattr(_memory, "recycler", Recycler(4 * MEGABYTE))
    return _memory.recycler


@pytest.mark.parametrize("keep", [lambda x: x.T[1:], memoryview, np.from_dlpack])
def test_a_result_is_reused_only_after_its_last_view(recycler, keep):
    x = empty((300, 300))
    address, view = x.ctypes.data, keep(x)
    assert x[1:].base is x.base
    x.flags.writeable = False
    x.flags.writeable = True
    del x
    other = empty((300, 300))
    assert other.ctypes.data != address
    del view
    assert empty((299, 301)).ctypes.data == address


def test_what_is_kept_is_bounded_and_follows_the_sizes_in_use(recycler):
    results = [empty((MEGABYTE // 4,)) for _ in range(9)]
    del results
    assert [len(blocks) for blocks in recycler.free.values()] == [4]
    empty((MEGABYTE // 2,))
    assert list(recycler.free) == [2 * MEGABYTE]


def test_packed_memory_is_aligned_zeroed_and_separate():
    pieces = [zero_bytes(size) for size in (100, 200_001, 300_000, MAPPING_BYTES + 1, 200_001)]
    for value, piece in enumerate(pieces):
        assert piece.ctypes.data % 64 == 0
        assert not piece[:300_000].any()
        piece[:300_000] = value
    view = pieces[2].reshape(1000, 300)
    del pieces[1:3]
    assert (view == 2).all()
    assert (pieces[-1] == 4).all()


@on_linux
def test_consuming_a_matrix_and_dropping_it_return_their_memory(native):
    weight = np.ones((4096, 2048), np.float32)
    packed = kernels.packed_zeros(weight.shape, weight.dtype)
    neighbour = zero_bytes(MEGABYTE)
    before = resident_bytes()
    packed.write(0, weight, consume=True)
    assert resident_bytes() - before < weight.nbytes / 4
    del packed
    assert before - resident_bytes() > weight.nbytes / 2
    assert not neighbour.any()


def test_repeated_calls_leak_nothing(native):
    x, packed = np.ones((4, 64), np.float32)[:, ::2], kernels.pack(np.ones((8, 32), np.float32))
    tracemalloc.start()
    for _ in range(2000):
        kernels.linear(x, packed)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 20_000


@on_linux
def test_attention_never_holds_the_score_matrix(native):
    length = 16_384  # the scores would take 1 GiB
    x = np.ones((1, length, 4), np.float32)
    v = x * np.arange(length, dtype=np.float32)[:, None]

    def stays_small():
        before = resident_bytes("VmHWM")
        out = kernels.attention(x, x, v, causal=True)
        dv = kernels.attention_backward(x, x, x, v, causal=True)[2]
        right = np.allclose(out, v / 2, rtol=1e-4) and np.isclose(dv.sum(), x.size)
        return right and resident_bytes("VmHWM") - before < 64 * MEGABYTE

    assert in_child(stays_small)  # whose high-water mark starts afresh
