"""array-api-strict, and what needs no other library."""

import subprocess
import sys

import pytest

import dimtensor as dt
from tests.backends import table
from tests.backends.behaviour import *  # noqa: F403
from tests.backends.hazards import *  # noqa: F403
from tests.backends.training import *  # noqa: F403


@pytest.fixture
def device():
    return "array_api_strict:device1"  # not its default, so a tensor made elsewhere is an error


@pytest.mark.parametrize("row", table.ROWS, ids=table.name_of)
def test_the_table_of_ops(row, device):
    table.check_row(row, device)


def test_two_devices_of_one_library_do_not_mix(device):
    a, b = dt.ones(2, device=device), dt.ones(2, device="array_api_strict")
    with pytest.raises(TypeError, match=f'"{device}" and "array_api_strict"'):
        a + b
    assert (a + b.to_device(a.unwrap().device)).tolist() == [2, 2]


def test_what_a_library_cannot_do_names_both(device):
    with pytest.raises(NotImplementedError, match=r"astype: array-api-strict cannot .* float16"):
        dt.ones(2, device=device).astype(dt.float16)


@pytest.mark.parametrize("name", ["cuda", "gpu:0", "", 0, "array_api_strict:device9"])
def test_an_unknown_device(name):
    with pytest.raises(ValueError, match=f"there is no device {name!r}"):
        dt.zeros(2, device=name)


def test_the_libraries_are_optional():
    program = """if True:
        import sys, dimtensor as dt, dimtensor.models
        dt.nn.Linear(2, 2).to_device("cpu")(dt.asarray([[1.0, 2.0]]))
        extras = {"torch", "jax", "cupy", "dask", "array_api_compat", "array_api_strict"}
        assert not extras & set(sys.modules)
        sys.modules["torch"] = None
        dt.zeros(2, device="torch")
    """
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stderr.endswith("install dimtensor with its `torch` extra\n")


def test_inspection_lists_the_devices_of_an_imported_library():
    device, info = dt.zeros(1, device="array_api_strict").device, dt.__array_namespace_info__()
    assert info.devices()[0] == "cpu"
    assert device in info.devices()
    assert all(dt.zeros(1, device=name).device == name for name in info.devices())
