"""The rules on symbolic dims, as the analysis runs them."""

import pytest

import dimtensor as dt
from dimtensor.shapes.algebra import symbol
from dimtensor.shapes.spec import Kind, Run, Spec
from dimtensor.shapes.unknown import SOME_FLOAT, SOMETHING, UNKNOWN
from tests.shapes.evaluating import evaluate

B, H, S, D, N = map(symbol, "BHSDN")
BATCH = Run(name="Bs")


def floats(*dims):
    return Spec(dims, Kind.FLOAT)


def ints(*dims):
    return Spec(dims, Kind.INT)


def verdict(function, *args, **kwargs):
    return evaluate(function, args, kwargs)


def index(x, key):
    return x[key]


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (verdict(dt.arange, N, N + S), "int(S,)"),
        (verdict(dt.arange, N - 1, -1, -1), "int(N,)"),
        (verdict(dt.arange, 0, 2 * D, 2), "int(D,)"),
        (verdict(dt.arange, 5, N), "int(Dyn,)"),
        (verdict(dt.arange, 0, N, SOME_FLOAT), "float(Dyn,)"),
        (verdict(dt.full, (S, S), SOMETHING, dtype=Kind.BOOL), "bool(S, S)"),
        (verdict(dt.asarray, [floats(D), floats(D)]), "float(Dyn, D)"),
        (verdict(index, floats(BATCH, S, D), (..., -1, slice(None))), "float(*Bs, D)"),
        (verdict(index, floats(N, D), ints(BATCH)), "float(*Bs, D)"),
        (verdict(index, floats(B, S, D), (ints(N), slice(None), UNKNOWN)), "float(N, S)"),
        (verdict(index, floats(B, S, D), Spec((B, S), Kind.BOOL)), "float(Dyn, D)"),
        (verdict(index, floats(N, D), Spec((B, S), Kind.INT)), "float(B, S, D)"),
        (verdict(index, floats(N, D), [Run(UNKNOWN)]), "float(Dyn, D)"),
        (verdict(dt.concat, [Run(floats(S, D))]), "float(Dyn, D)"),
        (verdict(dt.concat, [floats(S, D), floats(N, D)], axis=UNKNOWN), "float(N+S, D)"),
        (verdict(dt.stack, [Run(floats(S, D))], axis=1), "float(S, Dyn, D)"),
        (verdict(dt.split, floats(BATCH, 2 * D), 2, -1), "(float(*Bs, D), float(*Bs, D))"),
        (verdict(dt.diag, floats(N, D)), "float(Dyn,)"),
        (verdict(dt.diag, floats(N, N), 1), "float(N-1,)"),
        (verdict(dt.diag, floats(N, 0), 1), "float(0,)"),
        (verdict(dt.diag, floats(N, N), 2), "float(Dyn,)"),
        (verdict(dt.convolve, floats(N), floats(3), "same"), "float(Dyn,)"),
        (verdict(dt.convolve, floats(N + 2), floats(2), "valid"), "float(N+1,)"),
        (verdict(dt.einsum, "...d,nd", floats(BATCH, D), floats(N, D)), "float(*Bs, N)"),
        (verdict(dt.einsum, SOMETHING, floats(D)), "None"),
        (verdict(dt.rearrange, floats(D), SOMETHING), "None"),
        (verdict(dt.rearrange, floats(D), "(h d) -> h d", h=UNKNOWN), "float(Dyn, Dyn)"),
        (verdict(dt.rearrange, floats(D), "(h d) -> d h", h=H, d=D // H), "float(D//H, H)"),
        (verdict(dt.rearrange, floats(BATCH, H, D), "... h d -> ... (h d)"), "float(*Bs, H*D)"),
    ],
)
def test_shapes(found, expected):
    assert (repr(found.result), found.error, found.warnings) == (expected, None, {})


@pytest.mark.parametrize(
    ("found", "message"),
    [
        (verdict(index, floats(B, 4), (slice(None), 4)), "index 4 is out of range"),
        (verdict(index, floats(S, D), S), "index S is out of range"),
        (verdict(index, floats(B, S), Spec((S,), Kind.BOOL)), "mask differ, B and S"),
        (verdict(index, floats(N, D), Spec((B, S), Kind.ANY)), "a Tensor may hold floats"),
        (verdict(index, floats(S), SOME_FLOAT), "must hold ints"),
        (verdict(dt.Tensor.__setitem__, floats(S, D), ..., floats(D, S)), "transpose"),
        (verdict(dt.split, floats(768), 7), "does not divide"),
        (verdict(dt.squeeze, floats(B, 1), 0), "axis 0 is B, not 1"),
        (verdict(dt.concat, [floats(S, D), floats(N, D)], axis=1), "S and N"),
        (verdict(dt.einsum, "bd,nd->bn", floats(B, D), floats(D, N)), "'d' differ, D and N"),
        (verdict(dt.rearrange, floats(768), "(h d) -> h d", h=7), "not a multiple of 7"),
    ],
)
def test_errors(found, message):
    assert message in found.error


@pytest.mark.parametrize(
    ("program", "code"),
    [
        (lambda hb, b: hb.reshape(-1) + dt.tile(b, H), None),
        (lambda hb, b: hb.reshape(-1) + dt.repeat(b, H), "shape-order"),
        (lambda hb, b: hb.T.flatten() + dt.repeat(b, H), None),
        (lambda hb, b: hb.T.flatten() + dt.tile(b, H), "shape-order"),
        (lambda hb, b: hb.ravel() + dt.rearrange(hb, "h b -> (b h)"), "shape-order"),
        (lambda hb, b: dt.rearrange(hb.ravel(), "(h b) -> b h", h=H), None),
        (lambda hb, b: dt.rearrange(hb.ravel(), "(b h) -> b h", h=H), "shape-order"),
        (lambda hb, b: dt.transpose(hb, (0, 1)), "shape-transpose"),
        (lambda hb, b: dt.transpose(b), "shape-transpose"),
        (lambda hb, b: dt.moveaxis(hb, 1, -1), "shape-transpose"),
        (lambda hb, b: hb[:, None, 0] - b, None),
        (lambda hb, b: dt.expand_dims(b, 1) - b, None),
        (lambda hb, b: hb[:, :1] - b, "shape-broadcast"),
    ],
)
def test_warnings(program, code):
    found = verdict(program, floats(H, B), floats(B))
    assert (found.error, [*found.warnings]) == (None, [code] if code else [])
    assert found.result is not None
