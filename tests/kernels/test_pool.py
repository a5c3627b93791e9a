import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dimtensor import kernels
from tests.kernels.forking import in_child

pytestmark = pytest.mark.usefixtures("native")


def workload(seed):
    """A function that runs kernels large enough to be shared out, and returns their bytes."""
    rng = np.random.default_rng(seed)
    x, weight = rng.standard_normal((2, 130, 192), np.float32)
    packed, heads = kernels.pack(weight), x.reshape(130, 6, 32).swapaxes(0, 1)

    def run():
        results = [
            kernels.linear(x, packed, None, "gelu"),
            kernels.linear(x[0], packed),
            kernels.matmul(x.T, weight),
            kernels.attention(heads, heads, heads, causal=True),
            *kernels.attention_backward(heads, heads, heads, heads),
            *kernels.norm_backward(weight, x, None, 1e-5, True),
        ]
        return b"".join(result.tobytes() for result in results)

    return run


def test_results_do_not_depend_on_the_number_of_threads():
    run, results = workload(0), set()
    for threads in 1, 7, 2, 3:
        kernels.set_num_threads(threads)
        results.add(run())
    assert len(results) == 1


def test_many_python_threads_call_in():
    runs = [workload(seed) for seed in range(6)]
    expected = [run() for run in runs]

    def resize_and_run(i):
        kernels.set_num_threads(1 + i % 4)
        return runs[i % 6]() == expected[i % 6]

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(resize_and_run, range(60)))


def test_a_child_forked_in_the_middle_of_a_job_gets_its_own_workers():
    run = workload(0)
    expected, stop = run(), threading.Event()

    def keep_busy():
        while not stop.is_set():
            run()

    def works_in_child():
        return run() == expected and (
            sys.platform != "linux" or len(os.listdir("/proc/self/task")) == 2
        )

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_busy)
        try:
            assert all(in_child(works_in_child) for _ in range(4))
        finally:
            stop.set()


def test_idle_workers_sleep_and_wake():
    run = workload(0)

    def sleeps():
        expected = run()
        time.sleep(0.02)
        before = time.process_time()
        time.sleep(0.1)
        return time.process_time() - before < 0.02 and run() == expected

    assert in_child(sleeps)  # where no other library's threads are spinning


def test_kernels_release_the_gil():
    x, done = np.ones((1, 1000, 64), np.float32), threading.Event()

    def work():
        for _ in range(200):
            if not done.is_set():
                kernels.attention(x, x, x)
        return done.is_set()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # so that we run again early only if the kernel lets us
    try:
        with ThreadPoolExecutor(1) as pool:
            interrupted = pool.submit(work)
            done.set()
            assert interrupted.result()
    finally:
        sys.setswitchinterval(interval)
