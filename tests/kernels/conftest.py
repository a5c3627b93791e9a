import numpy as np
import pytest

from dimtensor import kernels
from dimtensor.kernels._runtime import runtime


@pytest.fixture(params=list(runtime.available))
def native(request, monkeypatch):
    """Runs a test once for each instruction set that this CPU has, on two threads."""
    monkeypatch.setattr(runtime, "native", runtime.available[request.param])
    threads = kernels.get_num_threads()
    kernels.set_num_threads(2)
    runtime.extension.force_reclaim(True)  # the other tests leave that to the machine
    with np.errstate(all="ignore"):
        yield runtime.native
    runtime.extension.force_reclaim(False)
    kernels.set_num_threads(threads)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
