"""Keeps the heavy tests apart, and gives docstring examples their names."""

import signal
from pathlib import Path

import numpy as np
import pytest

import dimtensor as dt

HEAVY = Path(__file__).parent / "tests" / "heavy"

# Looking for doctests would import these, and with them libraries that are optional.
collect_ignore = [f"dimtensor/backends/{n}.py" for n in ("cupy", "dask", "jax", "torch")]


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


def pytest_configure():
    """A shell starts a background job with Ctrl-C ignored, and some tests send it."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_ignore_collect(collection_path, config):
    """Leave out tests/heavy unless it is asked for by name: its modules import heavy peers."""
    asked = any(Path(arg.split("::")[0]).resolve().is_relative_to(HEAVY) for arg in config.args)
    return True if collection_path == HEAVY and not asked else None


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(dt=dt, np=np, Batch=Batch, Seq=Seq)
