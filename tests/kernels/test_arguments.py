"""The C functions check their own arguments. Each valid call is spoiled in every way, in turn."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

from dimtensor import kernels
from dimtensor.kernels._runtime import runtime
from tests.kernels.arrays import before_a_guard_page


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


X, ROW, IDS = ones(3, 5, 6), ones(6), ones(3, 5, dtype=np.int64)
QKV = ones(3, 6, 5, 7), ones(3, 3, 11, 7), ones(3, 3, 11, 9)
HIDING = {
    "mask": ones(3, 6, 5, 11, dtype=bool),
    "key_mask": ones(3, 11, dtype=bool),
    "bias": ones(3, 6, 5, 11),
    "dropout": (ones(3, 6, 5, dtype=np.int32), ones(11, dtype=np.int32), 0.5),
}
IMAGES, FILTERS, RESPONSES = ones(2, 6, 5, 7), ones(4, 3, 3, 2), ones(2, 4, 5, 5)
LEVELS = ones(128, 32, dtype=np.int8), ones(128, 1, dtype=np.uint16)
GUIDE = kernels.Guide(ones(40), ones(40, 16), ones(40, 16))
SLIDES = [(1, 1, 1), (1, 0, 2)]
ADAMW = {"step": 1, "lr": 0.1, "betas": (0.9, 0.99), "eps": 1e-8, "weight_decay": 0.0}

# Each takes X, or X in another dtype, and ends in a call of the C function that it is named for.
CALLS = {
    "activation": lambda x: kernels.activate(x, "gelu"),
    "activation_backward": lambda x: kernels.activate_backward(X, x, "gelu"),
    "arithmetic": lambda x: kernels.arithmetic("*", X, x),
    "softmax": kernels.softmax,
    "norm": lambda x: kernels.layer_norm(x, ROW, ROW, 1e-5),
    "norm_backward": lambda x: kernels.norm_backward(x, X, ROW, 1e-5, False),
    "column_sums": kernels.column_sums,
    "lookup_backward": lambda x: kernels.lookup_backward(x, IDS, 4),
    "join": lambda x: kernels.join(x, X, ones(3, 5, 2)),
    "squares": kernels.squares,
    "total_cross_entropy": lambda x: kernels.total_cross_entropy(ones(), x, IDS, -1, 0.1, True),
    "swiglu": lambda x: kernels.swiglu(X, x),
    "swiglu_backward": lambda x: kernels.swiglu_backward(x, X, X),
    "rotary": lambda x: kernels.rotary(x, ones(5, 3), ones(5, 3)),
    "matmul": lambda x: kernels.matmul(x, ones(6, 7), ones(7), "relu", ones(3, 5, 7)),
    "linear": lambda x: kernels.linear(x, kernels.pack(ones(6, 6)), ROW, "relu", X),
    "pack": lambda x: kernels.pack(ones(128, 6, dtype=x.dtype)),
    "gather": lambda x: kernels.pack(ones(128, 6)).gather(IDS),
    "write_levels": lambda x: kernels.packed_levels((128, 32), 4).write_levels(0, *LEVELS),
    "read_levels": lambda x: kernels.packed_levels((128, 32), 8).read_levels(0, 128),
    "quantize": lambda x: kernels.round_rows(ones(19, 40), 4, GUIDE),
    "lookup": lambda x: kernels.lookup(x[0], IDS),
    "attention": lambda x: kernels.attention(*QKV[:2], QKV[2].astype(x.dtype), **HIDING),
    "cached_attention": lambda x: kernels.attention(
        QKV[0].astype(x.dtype),
        ones(3, 3, 5, 7),
        ones(3, 3, 5, 9),
        cache=(*map(np.copy, QKV[1:]), 6),
        **HIDING,
    ),
    "self_attention": lambda x: kernels.self_attention(
        ones(3, 5, 24, dtype=x.dtype),
        4,
        1,
        True,
        ones(3, 7, dtype=bool),
        (ones(5, 2), ones(5, 2)),
        (ones(3, 1, 9, 4), ones(3, 1, 9, 4)),
        2,
    ),
    "attention_backward": lambda x: kernels.attention_backward(
        ones(3, 6, 5, 9, dtype=x.dtype), *QKV, **HIDING
    ),
    "cross_entropy": lambda x: kernels.cross_entropy_backward(ones(3, 5), x, IDS),
    "adamw": lambda x: kernels.adamw(X.copy(), X.copy(), X.copy(), x, **ADAMW),
    "convolution": lambda x: kernels.convolution(
        RESPONSES.shape, IMAGES, FILTERS.astype(x.dtype), ones(4), SLIDES
    ),
    "convolution_images": lambda x: kernels.convolution_images(
        IMAGES.shape, RESPONSES, FILTERS.astype(x.dtype), SLIDES
    ),
    "convolution_weight": lambda x: kernels.convolution_weight(
        FILTERS.shape, RESPONSES, IMAGES.astype(x.dtype), SLIDES
    ),
}
TAKES_NO_FLOATS = {"gather", "write_levels", "read_levels"}
NEVER_DECLINES = {"quantize"}  # its face has the portable path too
NEEDS_PACKED = {"linear", *TAKES_NO_FLOATS}


@pytest.fixture(params=CALLS)
def call(request, native, monkeypatch):
    """A C function, and arguments that it accepts."""
    name, seen = request.param, []
    function = getattr(native, name)

    def spy(*args):
        seen[:] = args
        return function(*args)

    monkeypatch.setattr(runtime, "native", SimpleNamespace(**{**vars(native), name: spy}))
    CALLS[name](X)
    args = [before_a_guard_page(a) if isinstance(a, np.ndarray) else a for a in seen]
    assert function(*args) is True
    return function, args


def spoiled(args, kind, variants):
    """The arguments, with one of type `kind` at a time replaced by each of its variants."""
    for i, arg in enumerate(args):
        if isinstance(arg, kind):
            for variant in variants(arg):
                yield [*args[:i], variant, *args[i + 1 :]]


def test_every_c_function_is_listed(native):
    assert {name for name, value in vars(native).items() if callable(value)} == set(CALLS)


def test_an_axis_that_is_too_long_is_refused(call, native):
    def longer(x):
        for axis in range(x.ndim):
            yield np.concatenate([x, x.take([0], axis)], axis)

    function, args = call
    for bad in spoiled(args, np.ndarray, longer):
        if function is native.lookup and len(bad[1]) > len(args[1]):
            continue  # a table may have any number of rows
        if function is native.lookup_backward and len(bad[0]) > len(args[0]):
            continue
        if function is native.squares or (
            function is native.column_sums and bad[1].shape[-1] == 6 == len(bad[0])
        ):
            continue  # what is summed over may have any size
        if function is native.quantize and len(bad[3]) > len(args[3]):
            continue  # any number of reaches may be tried
        with pytest.raises(ValueError, match=r"^\w+: "):
            function(*bad)


def test_no_shape_or_code_leads_outside_an_array(call):
    """Some of these calls are valid. The guard pages, or a sanitizer, catch one that strays."""

    def reshaped(x):
        shapes = [(), (x.size,), x.shape[1:], x.shape[:-1], (1, *x.shape), (1,) * 9]
        for axis, size in enumerate(x.shape):
            shapes += [(*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (0, 1, size - 1)]
        return [before_a_guard_page(np.ones(shape, x.dtype)) for shape in shapes]

    function, args = call
    codes = [-(2**63), -1, 0, 1, 2, 3, 6, 129, 2**31, 2**32, 2**63 - 1]
    for bad in [*spoiled(args, np.ndarray, reshaped), *spoiled(args, int, lambda _: codes)]:
        with contextlib.suppress(ValueError):
            assert function(*bad) in (True, False)


def test_another_dtype_is_declined(call):
    function, args = call
    others = np.float64, np.int16, np.int8, ">f4", "datetime64[s]", object
    for bad in spoiled(args, np.ndarray, lambda x: [np.zeros(x.shape, t) for t in others]):
        assert function(*bad) is False


def test_a_read_only_output_is_refused(call):
    function, args = call
    args[0].flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        function(*args)


def test_wrong_types_and_counts_are_refused(call):
    function, args = call
    for bad in [args[:-1], [*args, 0], *spoiled(args, object, lambda _: ["text"])]:
        with pytest.raises(TypeError):
            function(*bad)


@pytest.mark.parametrize("name", sorted(CALLS.keys() - TAKES_NO_FLOATS - NEVER_DECLINES))
def test_the_face_leaves_float64_to_the_caller(native, name):
    assert not CALLS[name](X.astype(np.float64))


@pytest.mark.parametrize("name", sorted(CALLS.keys() - NEEDS_PACKED - NEVER_DECLINES))
def test_the_face_declines_when_kernels_are_off(monkeypatch, name):
    monkeypatch.setattr(runtime, "native", None)
    assert not CALLS[name](X)
