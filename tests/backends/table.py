"""Runs the table of ops on another library. `python -m tests.backends.table` rewrites the docs'.

An op either gives its reference's result, on the same device, or says that it cannot be done.
"""

import contextlib
import functools
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import dimtensor as dt
from dimtensor.backends.devices import namespace_on
from tests.every_op.test_values import CLASSES
from tests.table import all_rows

PAGE = Path(__file__).parents[2] / "docs" / "devices.md"
HEAD = "| Ops | PyTorch | JAX | Dask | array-api-strict |\n|---|---|---|---|---|\n"
CALLS = {"torch": 12, "jax": 2, "dask": 6, "array_api_strict": 6}  # JAX compiles for each shape


def name_of(row):
    family = re.search(r"\.(linalg|fft|random)\b", row.function.__module__ or "")
    name = row.function.op.name if re.match("_[a-z]", row.name) else row.name  # as for `mgrid`
    return f"{family[1]}.{name}" if family else name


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
    kind = next((cls for cls in CLASSES.values() if isinstance(result, cls)), dt.Tensor)
    assert kind is CLASSES.get(dtype.kind, dt.Tensor)
    assert (result.dtype, result.shape, namespace_on(result.device)) == (dtype, expected.shape, xp)
    values = np.asarray(result)
    assert (values.dtype, values.shape) == (dtype, expected.shape)
    if dtype != expected.dtype:
        tolerance = max(tolerance, 1e-4)
    np.testing.assert_allclose(values, expected.astype(dtype), rtol=tolerance, atol=tolerance)


def _parts(result):
    return result if isinstance(result, tuple | list) else [result]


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
    if name_of(row) in ("random.normal", "random.uniform") and xp.stored(float) != np.float64:
        expected = call.tensors()(row.function)  # the reference draws from the 64-bit stream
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
    if name_of(row) in INVARIANTS and call.kwargs.get("compute_uv", True):
        assert all(part.device == given[0].device for part in _parts(result))
        result, expected = (INVARIANTS[name_of(row)](*_arrays(r)) for r in (result, expected))
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-3)
    else:
        assert_matches(result, expected, 4 * row.tolerance, device)
    return True


def outcome(row, device):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        done = [
            check_call(row, call, device) for call in row.calls(CALLS.get(device.split(":")[0], 6))
        ]
    return "yes" if all(done) else "some calls" if any(done) else "no"


@functools.cache
def documented(library):
    """What the docs say of each op that some library cannot always do."""
    table = PAGE.read_text(encoding="utf-8").split(HEAD)[1]
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()]
    column = 1 + list(CALLS).index(library)
    return {name: row[column] for row in rows for name in re.findall("`(.+?)`", row[0])}


def check_row(row, device):
    found, said = outcome(row, device), documented(device.split(":")[0]).get(name_of(row), "yes")
    assert found == said or said == "some calls", "run python -m tests.backends.table"


def rewrite_page(libraries):
    """Run the table on these libraries. The others' columns stay as they are."""
    columns = {library: documented(library) for library in CALLS}
    for library in libraries:
        seen = {}
        for row in ROWS:
            seen.setdefault(name_of(row), set()).add(outcome(row, library))
        columns[library] = {n: min(s) if len(s) == 1 else "some calls" for n, s in seen.items()}
    groups = {}
    for name in sorted(set(map(name_of, ROWS))):
        cells = [column.get(name, "yes") for column in columns.values()]
        if set(cells) != {"yes"}:
            groups.setdefault(" | ".join(cells), []).append(f"`{name}`")
    rows = "".join(f"| {', '.join(names)} | {cells} |\n" for cells, names in groups.items())
    PAGE.write_text(PAGE.read_text(encoding="utf-8").split(HEAD)[0] + HEAD + rows, encoding="utf-8")


if __name__ == "__main__":
    rewrite_page(sys.argv[1:] or CALLS)
