"""Signal handlers run in the middle of a long kernel, unless it writes to something that lasts."""

import contextlib
import os
import signal
import warnings

import numpy as np
import pytest

from dimtensor import kernels
from tests.kernels.forking import in_child

pytestmark = pytest.mark.usefixtures("native")


@contextlib.contextmanager
def soon(handler):
    """Has `handler()` called for a signal that comes after a moment's work."""
    previous = signal.signal(signal.SIGVTALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def ctrl_c():
    raise KeyboardInterrupt


def repeated(*shape):
    """Ones that take no memory, for jobs of many minutes."""
    return np.broadcast_to(np.ones(shape[-1], np.float32), shape)


def attend(native, out, q, k, v):
    return native.attention(out, q, k, v, None, None, None, False, 0, 1.0, None, None, 0.0)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", ["attention", "attention_backward", "matmul"])
def test_ctrl_c_ends_a_long_kernel(native, name, threads):
    q, k = repeated(2, 200_000, 8), repeated(2, 20_000, 8)
    out = np.full(q.shape, -1, np.float32)
    problem = q, k, k, None, None, None, False, 0, 1.0, None, None, 0.0
    arguments = {
        "attention": problem,
        "attention_backward": (k.copy(), k.copy(), q, *problem),
        "matmul": (repeated(2, 200_000, 100_000), None, None, 0, repeated(100_000, 8)),
    }
    kernels.set_num_threads(threads)
    with pytest.raises(KeyboardInterrupt), soon(ctrl_c):
        getattr(native, name)(out, *arguments[name])
    assert (out == -1).any()
    assert (kernels.matmul(repeated(200, 200), repeated(200, 200)) == 200).all()


def test_ctrl_c_ends_a_long_integer_product(native):
    weight, out = kernels.packed_levels((64, 100_000), 4), np.full((200_000, 64), -1, np.float32)
    with pytest.raises(KeyboardInterrupt), soon(ctrl_c):
        native.linear(out, repeated(200_000, 100_000), None, None, 0, *weight.operands)
    assert (out == -1).any()


def test_a_handler_may_run_kernels_and_let_the_job_go_on(rng):
    other = rng.standard_normal((1, 300, 64), np.float32)
    expected, found = kernels.attention_backward(other, other, other, other), []

    def handler():
        found.append(kernels.attention_backward(other, other, other, other))

    x = rng.standard_normal((2, 2000, 32), np.float32)
    q = np.tile(x, (1, 3, 1))
    with soon(handler):
        interrupted = kernels.attention_backward(q, q, x, x)
    np.testing.assert_equal(found, [expected])
    np.testing.assert_equal(interrupted, kernels.attention_backward(q, q, x, x))


def test_a_forked_child_hears_ctrl_c(native):
    def hears():
        out, k = np.full((1, 400_000, 8), -1, np.float32), repeated(1, 20_000, 8)
        with contextlib.suppress(KeyboardInterrupt), soon(ctrl_c):
            attend(native, out, repeated(*out.shape), k, k)
        return (out == -1).any()

    assert in_child(hears)


def test_a_child_that_a_handler_forks_in_the_middle_of_a_job_gets_an_error(native):
    def fork():
        with warnings.catch_warnings(action="ignore"):
            if pid := os.fork():
                os._exit(bool(os.waitpid(pid, 0)[1]))
        signal.alarm(60)

    def refused():
        out, k = np.empty((1, 400_000, 8), np.float32), repeated(1, 20_000, 8)
        with pytest.raises(ValueError, match="a signal handler forked"), soon(fork):
            attend(native, out, repeated(*out.shape), k, k)
        return True

    assert in_child(refused)


def test_ctrl_c_waits_for_weights_to_be_packed(native):
    rows = np.broadcast_to(np.float16(1), (1 << 13, 1 << 12))
    packed = kernels.packed_zeros(rows.shape, rows.dtype)
    kernels.set_num_threads(1)
    with pytest.raises(KeyboardInterrupt), soon(ctrl_c):
        while True:
            packed.write(0, rows)
    assert packed.written
    assert packed.gather(np.array([len(rows) - 1])).all()
