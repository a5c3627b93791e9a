"""Ctrl-C is heard soon, and never between the parts of one change."""

import itertools
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dimtensor as dt
from dimtensor.matmul import blas
from dimtensor.system.interrupts import Uninterrupted


def test_ctrl_c_waits_for_the_outermost_block():
    done = []
    with pytest.raises(KeyboardInterrupt), Uninterrupted():
        with Uninterrupted():
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
        done.append(True)
    assert done
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_every_handler_runs_after_a_block_that_fails():
    seen = []
    previous = signal.signal(signal.SIGTERM, lambda *_: seen.append("handler"))
    try:
        with pytest.raises(KeyboardInterrupt), Uninterrupted():
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGTERM)
            seen.append("block")
            raise ValueError
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert seen == ["block", "handler"]


def test_a_block_in_another_thread_leaves_the_handlers_alone():
    def handler_inside():
        with Uninterrupted():
            return signal.getsignal(signal.SIGINT)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(handler_inside).result() is signal.default_int_handler


@pytest.mark.parametrize("dtype", ["f4", "i8", "c16"])
@pytest.mark.parametrize(
    "shapes",
    [
        [(91, 70), (70, 3)],
        [(3, 70), (70, 91)],
        [(3, 1, 11, 70), (5, 70, 13)],
        [(91, 70), None],
    ],
)
def test_a_long_product_is_cut_into_pieces(monkeypatch, shapes, dtype):
    rng = np.random.default_rng(0)
    a = rng.integers(-4, 5, shapes[0]).astype(dtype)
    b = rng.integers(-4, 5, shapes[1]).astype(dtype) if shapes[1] else a.T
    expected, matmul, sizes = a @ b, np.matmul, []

    def spy(a, b, **out):
        sizes.append(matmul(a, b).size)
        return matmul(a, b, **out)

    monkeypatch.setattr(blas, "SMALL", 0)
    monkeypatch.setattr(blas, "PIECE_PRODUCTS", 1)
    monkeypatch.setattr(blas, "_NARROWEST_PIECE", 4)
    monkeypatch.setattr(np, "matmul", spy)
    result = dt.asarray(a) @ dt.asarray(b)
    np.testing.assert_array_equal(result, expected, strict=True)
    assert max(sizes) < 64


@pytest.mark.parametrize("optimizer", [dt.optim.AdamW, dt.optim.RMSprop])
def test_ctrl_c_at_any_line_of_a_step_leaves_it_whole_or_not_begun(optimizer):
    def state_after(stop_at):
        dt.random.seed(0)
        model, lines = dt.nn.Linear(2, 2), itertools.count()
        stepper = optimizer(model.parameters())
        with dt.Tape() as tape:
            loss = model(dt.ones(2)).sum()
        grads = tape.gradients(loss)

        def trace(frame, event, _):
            if event == "line" and "optim" in frame.f_code.co_filename and next(lines) == stop_at:
                signal.raise_signal(signal.SIGINT)
            return trace

        earlier, stopped = sys.gettrace(), False
        sys.settrace(trace)
        try:
            stepper.step(grads)
        except KeyboardInterrupt:
            stopped = True
        finally:
            sys.settrace(earlier)
        state = [*model.state_dict().values(), *stepper.state_dict().values()]
        return stopped, str([x.tolist() for x in state])

    outcomes = [state_after(0)]
    while outcomes[-1][0]:
        outcomes.append(state_after(len(outcomes)))
    assert len({state for _, state in outcomes}) == 2
