"""A call that is repeated in C gives what it gives when it goes the whole way."""

import gc
import sys
import weakref

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import kernels, nn
from dimtensor.core.op import Does, op, op_of
from dimtensor.core.shortcuts import repeat
from dimtensor.shapes.rules.layers import activation

NATIVE = kernels.path() != "portable"


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


def normal(*dims, dtype=dt.float32):
    return dt.random.normal(size=dims).astype(dtype)


def kind(x):
    return isinstance(x, dt.IntTensor), isinstance(x, dt.BoolTensor)


def outcome(call, *args):
    try:
        result = call(*args)
    except (TypeError, ValueError, OverflowError) as error:
        return type(error), str(error)
    parts = result if isinstance(result, tuple) else (result,)
    arrays = zip(parts, map(np.asarray, parts), strict=True)
    return [(kind(x), repr(x.dims), x.dtype, a.flags.c_contiguous, a.tobytes()) for x, a in arrays]


def assert_repeats(function, *calls):
    """Each call is made several times, among others that a careless key would take for it."""
    for args, kwargs in calls * 3:
        expected = outcome(op_of(function).compute, args, kwargs)
        assert outcome(op_of(function).run, args, kwargs) == expected, (args, kwargs)


def test_numbers_are_read_at_each_call():
    x, small = normal(3, 600), dt.ones(4, dtype=dt.int8)
    for function in dt.add, dt.multiply, dt.divide, dt.pow:
        numbers = [2, 3, -1, 1000, 2.0, 0.5, True, Batch(2), np.float64(2), np.int64(2), 2j]
        pairs = [pair for n in numbers for t in (abs(x), small) for pair in ((t, n), (n, t))]
        with np.errstate(all="ignore"):
            assert_repeats(function, *[(pair, {}) for pair in pairs])
    weight = normal(600)
    assert_repeats(
        nn.layer_norm,
        *[((x, weight, None, eps), {}) for eps in (1e-5, 10.0, 0, 7)],
        *[((x,), {"eps": eps, "bias": weight}) for eps in (1e-5, 10.0)],
        *[((x,), {"eps": 1.0, name: weight}) for name in ("weight", "bias")],
    )
    assert_repeats(nn.rms_norm, *[((x, weight, eps), {}) for eps in (None, 1e-5, 10.0)])
    assert_repeats(nn.gelu, *[((x,), {"approximate": form}) for form in ("none", "tanh", "no")])


def test_sizes_that_are_equal_keep_their_own_names():
    sizes = [4, Batch(4), Seq(4), dt.dyn(4), np.int64(4), 4.0, True]
    shapes = [*sizes, *[(n, 1) for n in sizes], *[[n] for n in sizes], ((4,), 1), (4, (1,))]
    assert_repeats(dt.zeros, *[((shape,), {}) for shape in shapes])
    tensors = [normal(n, 600) for n in sizes[:4]]
    assert_repeats(dt.add, *[((a, b), {}) for a in tensors for b in tensors])


def test_tensors_alike_but_for_their_memory():
    x, bias = normal(40, 40), nn.parameter(normal(40))
    views = [x, x.T, x[::-1], dt.broadcast_to(x[0], x.dims), nn.parameter(x)]
    views = [view.realize(x.dims) if view.dims is not x.dims else view for view in views]
    assert_repeats(dt.add, *[((a, b), {}) for a in views for b in views])
    assert_repeats(nn.layer_norm, *[((a, b), {}) for a in views for b in (bias, x[0], x[:, 0])])
    for dtype in dt.float16, dt.float64:
        assert_repeats(nn.silu, ((x.astype(dtype),), {}), ((x,), {}))


@pytest.mark.parametrize("rows", [3, 100])
def test_an_ndarray_after_a_tensor_like_it(rows):
    array = np.asarray(normal(rows, 600))
    operands = dt.asarray(array), array
    assert_repeats(dt.add, *[((a, b), {}) for a in operands for b in operands])


@pytest.mark.parametrize("rows", [1, 3, 100])
def test_every_sum_that_overflows_warns(rows):
    x = dt.full((rows, 400), 3e38)
    for _ in range(3):
        with pytest.warns(RuntimeWarning, match="overflow"):
            assert dt.isinf(x + x).all()


def test_several_results_and_lists():
    x = normal(Batch(2), 6)
    assert_repeats(dt.split, *[((x, cuts), {"axis": 1}) for cuts in (2, 3, 4, [2], (2, 3))])
    assert_repeats(dt.concat, *[(([x] * count,), {}) for count in (1, 2, 100)])
    assert_repeats(dt.sum, *[((data,), {"axis": 0}) for data in ([[1, 2]], [[1.5, 2.0]], x)])


def test_a_result_with_no_axes_is_a_value_or_storage_each_time():
    x = dt.asarray([1.0, 2.0])
    calls = {dt.sum: (x,), dt.multiply: (x[1], 1.5), dt.add: (x[0], x[1]), dt.full: ((), 3.0)}
    for function, args in [*calls.items()] * 3:
        total = first = function(*args)
        total += 1
        assert (total.item(), first.item()) == (4, 4 if function is dt.full else 3)
        assert type(first._data) is np.ndarray


def test_a_size_or_a_dtype_that_depends_on_the_data():
    assert_repeats(dt.nonzero, *[((dt.asarray(row),), {}) for row in ([1, 0, 0], [1, 1, 0])])

    @op(activation, Does.PICK, grad={})
    def moody(xp, x):
        return x[:1] if x[0] > 1 else x.astype(xp.float64) if x[0] > 0 else x

    values = [dt.full(3, value) for value in (0.0, 1.0, 2.0)]
    assert_repeats(moody, *[((x,), {}) for x in values])
    assert [moody(x).dtype for x in values[:2]] == [dt.float32, dt.float64]
    with pytest.raises(dt.ShapeError, match="its data has"):
        moody(values[2])


def test_an_argument_that_cannot_be_hashed():
    @op(lambda x, extra: x, Does.MAP, grad={})
    def ignoring(xp, x, extra):
        return x + 1

    assert [ignoring(dt.zeros(1), {}).tolist() for _ in range(3)] == [[1.0]] * 3


def test_a_repeated_call_keeps_no_reference():
    layer, x, eps = nn.Linear(40, 40), normal(20, 40), float("0.125")
    calls = [
        lambda: layer(x),
        lambda: nn.layer_norm(x, bias=layer.bias, eps=eps),
        lambda: x + x,
        lambda: x * eps,
        lambda: dt.split(x, 2)[0],
        lambda: dt.concat([x, x], axis=0),
    ]
    for call in calls * 12:
        call()
    watched = x, x._data, x._spec, layer.weight, layer.bias._data, eps
    gc.collect()
    before = list(map(sys.getrefcount, watched))
    for call in calls * 20:
        result = weakref.ref(call()._data)
        assert result() is None
    assert list(map(sys.getrefcount, watched)) == before


def test_the_second_call_skips_the_whole_way(monkeypatch):
    x, seen = normal(7, 601), []
    nn.gelu(x)
    monkeypatch.setattr(op_of(nn.gelu), "carry_out", lambda *args: seen.append(args))
    nn.gelu(x)
    assert len(seen) == (0 if NATIVE else 1)


@pytest.mark.skipif(not NATIVE, reason="it is C that must check its arguments")
def test_malformed_shortcuts_are_refused():
    x = normal(3, 602)
    nn.silu(x)
    good = op_of(nn.silu).shortcuts
    key, step = list(good.steps.items())[-1]
    steps = [0, (), step._replace(launch=(1,)), step._replace(outputs=3)]
    steps += [step._replace(launch=step.launch._replace(sources=bad)) for bad in ([((),)], ((),))]
    wrong = [good[1:], good._replace(steps=[]), good._replace(tensor=3)]
    for shortcuts in wrong + [good._replace(steps={key: bad}) for bad in steps]:
        with pytest.raises((TypeError, SystemError)):
            repeat(shortcuts, (x,), {})


@pytest.mark.parametrize("order", [1, -1])
def test_a_fast_path_serves_tensors_ndarrays_and_numbers_that_a_rule_takes_alike(order):
    data = np.linspace(-2, 2, 1024, dtype="f4").reshape(2, 512)[:, : 512 - (order < 0)].copy()
    x, scale = dt.asarray(data), data[0] + 3
    for _ in range(3):
        for weight in (dt.asarray(scale), scale)[::order]:
            for eps in (0.5, np.float32(0.25), np.float32(2), 1.5, 1):
                spread = np.sqrt(data.var(axis=1, keepdims=True) + eps)
                expected = (data - data.mean(axis=1, keepdims=True)) / spread * scale
                np.testing.assert_allclose(
                    dt.nn.layer_norm(x, weight, eps=eps), expected, atol=1e-5
                )
        for other in (x, data, data.tolist(), np.float64(2), np.float32(3), True, 4)[::order]:
            expected = data + np.asarray(other, "f4")
            np.testing.assert_array_equal(np.asarray(x + other), expected, strict=True)
