import numpy as np
import pytest

from dimtensor import kernels
from dimtensor.kernels._runtime import runtime

ONLY_LINEAR = {"avx512vnni", "avxvnni", "neondot"}  # these have their base's other kernels


@pytest.fixture(params=[name for name in runtime.available if name not in ONLY_LINEAR])
def native(request, monkeypatch):
    """Runs a test once for each full set of kernels that this CPU can run, on two threads."""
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
