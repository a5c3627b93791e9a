"""What each op declares of itself, which `compile` takes for granted, is what it really does."""

import itertools

import numpy as np
import pytest

import dimtensor as dt
from dimtensor.core.op import Does
from dimtensor.infer.trees import leaves
from dimtensor.shapes.spec import Kind
from tests.table import all_rows

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

OPS = [row for row in all_rows() if hasattr(row.function, "op") and not row.function.op.writes]


def rows(wanted=lambda op: True):
    chosen = [row for row in OPS if wanted(row.function.op)]
    return pytest.mark.parametrize("row", chosen, ids=lambda row: row.name)


def arrays_in(call):
    return [x for x in leaves((call.args, call.kwargs)) if isinstance(x, np.ndarray)]


@rows()
def test_an_op_does_what_it_declares(row):
    op = row.function.op
    assert ("rng" in op.signature.parameters) == (op.does is Does.DRAW)
    for call in row.calls(6):
        arrays, tensors = arrays_in(call), call.tensors()
        result = tensors(row.function)
        if op.is_fresh:  # the second call takes the shortcut
            made = [np.asarray(y) for y in leaves([result, tensors(row.function)])]
            pairs = [*itertools.product(made, arrays), *itertools.combinations(made, 2)]
            assert not any(np.shares_memory(a, b) for a, b in pairs)
        if op.does is Does.MAP and arrays and isinstance(result, dt.Tensor):
            assert result.shape == np.broadcast_shapes(*(x.shape for x in arrays))
        assert op.cost(result, **op.bind(tensors.args, tensors.kwargs)) >= 0


@pytest.mark.parametrize(
    "idle",
    [
        lambda x: dt.nn.max_pool2d(x, 1),
        lambda x: dt.nn.avg_pool2d(x, 1),
        lambda x: dt.nn.adaptive_avg_pool2d(x, 4),
        lambda x: dt.nn.interpolate(x, scale_factor=1),
        lambda x: dt.sum(x, axis=()),
        lambda x: dt.mean(x, axis=()),
        lambda x: dt.diff(x, n=0),
        lambda x: dt.tile(x, 1),
        lambda x: dt.roll(x, 0),
        lambda x: dt.pad(x, 0),
        lambda x: dt.concat([x]),
        lambda x: dt.clip(x),
    ],
)
def test_an_op_with_nothing_to_do_still_gives_new_memory(idle):
    x = dt.ones((2, 3, 4, 4))
    assert not np.shares_memory(np.asarray(idle(x)), np.asarray(x))


@rows(lambda op: op.is_pure and op.validates is not Kind.ANY)
def test_an_op_refuses_only_the_values_that_it_says_it_checks(row):
    kinds = "fc" if row.function.op.validates else "fci"
    for call, odd in zip(row.calls(4), (np.nan, np.inf, -99, 0), strict=True):
        spoilt = call.map(lambda a, odd=odd: np.full_like(a, odd) if a.dtype.kind in kinds else a)
        found = leaves(spoilt.tensors()(row.function))
        assert len(found) == len(leaves(call.tensors()(row.function)))


@rows(lambda op: op.name not in ("allclose", "array_equal"))  # they give a Python bool
def test_the_dtype_is_known_for_operands_of_mixed_widths(row):
    rng = np.random.default_rng(0)
    widths = {"f": ["f2", "f4", "f8"], "i": ["i2", "i4", "i8"]}
    for call in row.calls(10):
        call = call.map(lambda a: a.astype(rng.choice(widths.get(a.dtype.kind, [a.dtype.str]))))
        try:
            real = leaves(call.tensors()(row.function))
        except (TypeError, ValueError):  # it wants one dtype, or its values were rounded
            continue
        specs = call.map(lambda a: dt.spec(map(dt.dyn, a.shape), dtype=a.dtype))
        inferred = leaves(dt.infer_shape(row.function, *specs.args, **specs.kwargs))
        assert [x.dtype for x in inferred] == [x.dtype for x in real]


def test_a_grid_with_float_steps_is_inferred():
    assert dt.infer_shape(lambda: dt.mgrid[0:1:0.5, 0:2]).dtype == dt.mgrid[0:1:0.5, 0:2].dtype


@rows(lambda op: op.does is Does.MAP)
def test_a_map_may_be_computed_before_its_operand_is_stretched(row):
    for call in row.calls(3):
        (first, *rest), kwargs = call.tensors().args, call.tensors().kwargs

        def stretched(x, rest=rest, kwargs=kwargs):
            return row.function(dt.broadcast_to(x, (1, *x.shape)), *rest, **kwargs)

        if isinstance(first, dt.Tensor):
            found, wanted = dt.compile(stretched)(first), stretched(first)
            for a, b in zip(leaves(found), leaves(wanted), strict=True):
                np.testing.assert_allclose(np.asarray(a), np.asarray(b), rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    "views",
    [
        lambda a: (dt.einsum("ij->ji", a),),
        lambda a: (dt.asarray(a), dt.matrix_transpose(a)),
        lambda a: (dt.asarray(a).mT,),
        lambda a: (dt.array(a),),
    ],
)
def test_compiled_calls_do_not_share_an_array_that_the_function_makes(views):
    compiled = dt.compile(lambda: views(np.ones((2, 3))))
    for x in compiled():
        x[...] = 0
    assert all(np.asarray(x).all() for x in compiled())
