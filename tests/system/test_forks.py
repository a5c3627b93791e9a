"""Forked children draw numbers of their own, and no other thread makes a fork hang."""

import ast
import copy
import json
import os
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from dimtensor.system.interrupts import Uninterrupted

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


def from_child(function):
    """What `function` returns in a forked child."""
    ours, theirs = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # about forking beside other threads
        pid = os.fork()
    if not pid:
        try:
            os.write(theirs, repr(function()).encode())
        finally:
            os._exit(0)
    os.close(theirs)
    with open(ours) as pipe:
        text = pipe.read()
    os.waitpid(pid, 0)
    return ast.literal_eval(text)


def draw():
    return dt.random.rand(dtype=dt.float64).item()


@pytest.mark.parametrize(
    "source",
    [
        draw,
        lambda: tuple(nn.dropout(dt.ones(64)).tolist()),
        lambda: tuple(nn.Linear(2, 2).bias.tolist()),
        lambda: tuple(next(dt.optim.Batches(1000, 8)).tolist()),
    ],
    ids=["draw", "dropout", "weights", "batches"],
)
def test_children_differ_and_a_seed_repeats_them_all(source):
    def run(seed):
        dt.random.seed(seed)
        found = [from_child(source), from_child(source), from_child(lambda: from_child(source))]
        return [*found, source(), from_child(source)]

    first = run(0)
    assert first == run(0)
    assert len({*first, *run(1)}) == 10


def test_a_fork_leaves_the_parents_numbers_alone():
    dt.random.seed(3)
    from_child(draw)
    assert draw() == np.random.default_rng(3).random()


def test_a_child_can_seed_itself():
    assert from_child(lambda: dt.random.seed(3) or draw()) == np.random.default_rng(3).random()


def test_a_saved_state_goes_on_to_the_next_child():
    dt.random.seed(0)
    first = from_child(draw)
    state = json.dumps(dt.random.get_state())
    second = from_child(draw)
    dt.random.seed(1)
    dt.random.set_state(json.loads(state))
    assert from_child(draw) == second != first


def test_a_stream_of_its_own_starts_afresh_unless_it_was_seeded():
    unseeded, seeded = dt.random.default_rng().random, dt.random.default_rng(5)
    assert len({from_child(lambda: unseeded(dtype=dt.float64).item()) for _ in range(3)}) == 3
    expected = np.random.default_rng(5).random()
    assert from_child(lambda: seeded.random(dtype=dt.float64).item()) == expected


def test_a_copied_stream_goes_on_alike():
    rng = dt.random.default_rng()
    assert copy.deepcopy(rng).random(3).tolist() == rng.random(3).tolist()


def test_a_child_hears_ctrl_c_that_its_parent_holds_back():
    def hears():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return True

    with Uninterrupted():
        assert from_child(hears)


BESIDE_A_THREAD = """
import os, signal, threading, time
import dimtensor as dt

signal.alarm(120)
{setup}
def work():
    {work}

def keep_busy():
    while not stop:
        work()

stop = False
thread = threading.Thread(target=keep_busy)
thread.start()
for _ in range(4):
    time.sleep(0.02)
    if not (pid := os.fork()):
        signal.alarm(60)
        work()
        os._exit(0)
    if failed := os.waitpid(pid, 0)[1]:
        break
stop = True
thread.join()
assert not failed
"""


@pytest.mark.parametrize(
    ("setup", "work"),
    [
        ("", "dt.nn.relu(dt.zeros(2) + 1)"),
        ("dt.random.rand()", "dt.random.randn(200_000)"),
        ("rng = dt.random.default_rng(0)", "rng.normal(size=200_000)"),
        ("x = dt.ones((300, 300))", "assert (x @ x)[0, 0] == 300"),
        ("x = dt.ones((512, 8))", "assert (x @ x.T)[0, 0] == 8"),
        ("x = dt.eye(200) + 1", "dt.linalg.solve(x, x)"),
    ],
    ids=["first import", "draws", "own stream", "product", "thin product", "solve"],
)
def test_a_fork_beside_a_busy_thread(setup, work):
    script = BESIDE_A_THREAD.format(setup=setup, work=work)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
