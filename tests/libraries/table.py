"""Runs the table of ops on another library. `python -m tests.libraries.table` rewrites the docs'.

An op either gives its reference's result, on the same device, or says that it cannot be done.
"""

import contextlib
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import dimtensor as dt
from dimtensor.core.devices import namespace_on
from tests.table import all_rows
from tests.test_values import CLASSES

PAGE = Path(__file__).parents[2] / "docs" / "device-support.md"
CALLS = {"torch": 12, "jax": 2, "dask": 6, "array_api_strict": 6}  # JAX compiles for each shape


def name_of(row):
    family = re.search(r"\.(linalg|fft|random)\b", row.function.__module__ or "")
    return f"{family[1]}.{row.name}" if family else row.name


ROWS = all_rows()


def placed(array, device):
    """An ndarray as a tensor on a device. On Dask it has several chunks."""
    x = dt.asarray(array, device=device)
    if device == "dask" and x.size:
        return dt.asarray(x.unwrap().rechunk(tuple(max(n // 2, 2) for n in x.shape)))
    return x


@contextlib.contextmanager
def nothing_computed(device):
    if device != "dask":
        yield
        return
    import dask

    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("an op computed a Dask array")):
        yield


def assert_matches(result, expected, tolerance, device):
    if isinstance(expected, tuple | list):
        for item, wanted in zip(result, expected, strict=True):
            assert_matches(item, wanted, tolerance, device)
        return
    if not isinstance(result, dt.Tensor):
        assert result == expected
        return
    expected, xp = np.asarray(expected), namespace_on(device)
    dtype = expected.dtype if xp is np else xp.stored(expected.dtype)
    assert type(result) is CLASSES.get(dtype.kind, dt.Tensor)
    assert (result.dtype, result.shape, namespace_on(result.device)) == (dtype, expected.shape, xp)
    values = np.asarray(result)
    assert (values.dtype, values.shape) == (dtype, expected.shape)
    if dtype != expected.dtype:
        tolerance = max(tolerance, 1e-4)
    np.testing.assert_allclose(values, expected.astype(dtype), rtol=tolerance, atol=tolerance)


def _parts(result):
    return result if isinstance(result, tuple) else [result]


def _arrays(result):
    return [np.asarray(part) for part in _parts(result)]


def _rebuilt(u, s, vh):
    k = s.shape[-1]
    return (u[..., :k] * s[..., None, :]) @ vh[..., :k, :]


INVARIANTS = {
    "linalg.eig": lambda w, v: _rebuilt(v, w, np.linalg.inv(v)),
    "linalg.eigh": lambda w, v: _rebuilt(v, w, v.conj().mT),
    "linalg.eigvals": lambda w: np.stack([np.sort(w.real), np.sort(w.imag)]),
    "linalg.qr": lambda q, r: q @ r,
    "linalg.svd": _rebuilt,
}
"""What is the same for every right answer, where order, signs and phases are the library's."""


def check_call(row, call, device):
    """Whether the library can do this call. If it can, its result is the reference's."""
    xp, given = namespace_on(device), []

    def place(array):
        given.append(placed(array, device))
        return given[-1]

    call = call.map(lambda array: array.astype(xp.stored(array.dtype)))
    expected, tensors = call(row.reference), call.map(place)
    op = getattr(row.function, "op", None)
    if not given and op and "device" in op.signature.parameters:
        tensors.kwargs["device"] = device
    elif not given:
        device = "cpu"
    try:
        with nothing_computed(device if op else None):
            result = tensors(row.function)
    except NotImplementedError as error:
        assert re.match(rf"[\w.]+: {xp.title} cannot do this", str(error))
        return False
    if name_of(row) in INVARIANTS:
        assert all(part.device == given[0].device for part in _parts(result))
        result, expected = (INVARIANTS[name_of(row)](*_arrays(r)) for r in (result, expected))
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-3)
    else:
        assert_matches(result, expected, 4 * row.tolerance, device)
    return True


def outcome(row, device):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        done = [check_call(row, call, device) for call in row.calls(CALLS[device.split(":")[0]])]
    return "yes" if all(done) else "some calls" if any(done) else "no"


def documented(library):
    """What the docs say of each op that some library cannot always do."""
    lines = re.findall(r"^\| `(.+)` \| (.+) \|$", PAGE.read_text(), re.MULTILINE)
    return {name: cells.split(" | ")[list(CALLS).index(library)] for name, cells in lines}


def check_row(row, library):
    found, said = outcome(row, library), documented(library).get(name_of(row), "yes")
    assert found == said or said == "some calls", "run python -m tests.libraries.table"


def rewrite_page():
    outcomes = {}
    for row in ROWS:
        for library in CALLS:
            outcomes.setdefault(name_of(row), {}).setdefault(library, set()).add(
                outcome(row, library)
            )
    titles = [namespace_on(library).title for library in CALLS]
    lines = [f"| Op | {' | '.join(titles)} |", "|---" * (len(titles) + 1) + "|"]
    everywhere = []
    for name, found in sorted(outcomes.items()):
        cells = [min(seen) if len(seen) == 1 else "some calls" for seen in found.values()]
        if set(cells) == {"yes"}:
            everywhere.append(f"`{name}`")
        else:
            lines.append(f"| `{name}` | {' | '.join(cells)} |")
    head = PAGE.read_text().partition("| Op |")[0]
    rest = ["", "## On all four", "", ", ".join(everywhere), ""]
    PAGE.write_text(head + "\n".join(lines + rest))


if __name__ == "__main__":
    rewrite_page()
