import os
import sys

import pytest

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads this once, when it is first imported


@pytest.fixture(autouse=True)
def one_thread():
    """PyTorch's threads wait for each other, and for long where other tests have the cores."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
