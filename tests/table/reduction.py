import numpy as np

import dimtensor as dt
from tests.table.row import Row, call


def over_axes(kinds, *, least=0, one_axis=False, holes=False, **choices):
    def draw_call(draw):
        x = draw.array(draw.shape(least=least), kinds)
        if holes and x.dtype.kind == "f" and not draw.smooth:
            x = np.where(draw.rng.random(x.shape) < 0.3, x.dtype.type("nan"), x)
        axis = draw.axes(x.ndim)
        if one_axis or "ddof" in choices:  # one axis is long enough for any correction
            axis = draw.axis(x.ndim) if x.ndim else None
        options = {name: draw.choice(*values) for name, values in choices.items() if x.ndim}
        return call(x, axis=axis, keepdims=draw.choice(False, True), **options)

    return draw_call


def floats(function):
    """NumPy's result, in the input's float dtype, or in float32 for integers."""

    def reference(x, *args, **kwargs):
        dtype = x.dtype if x.dtype.kind in "fc" else np.float32
        return np.asarray(function(x, *args, **kwargs)).astype(dtype)

    return reference


def along_axis(kinds, *, optional=False, **choices):
    def draw_call(draw):
        x = draw.array(draw.shape(1), kinds)
        axis = draw.choice(None, draw.axis(x.ndim)) if optional else draw.axis(x.ndim)
        return call(x, axis=axis, **{name: draw.choice(*v) for name, v in choices.items()})

    return draw_call


def differences(draw):
    x = draw.array(draw.shape(1), "bif")
    axis = draw.axis(x.ndim)
    shape = [draw.size() if i == axis % x.ndim else n for i, n in enumerate(x.shape)]
    ends = draw.choice(
        {}, {"prepend": draw.array(shape, x.dtype)}, {"append": draw.array((), x.dtype)}
    )
    return call(x, draw.integer(1, 2), axis, **ends)


def quantiles(top, holes=False):
    def draw_call(draw):
        reduced = over_axes(
            "if", least=1, holes=holes, method=("linear", "lower", "nearest", "midpoint")
        )(draw)
        q = draw.choice(0.3 * top, [0, 0.45 * top, top])
        return call(*reduced.args, q, **reduced.kwargs)

    return draw_call


def weighted(draw):
    x = draw.array(draw.shape(1, least=1))
    axis = draw.axis(x.ndim)
    weights = draw.array(draw.choice(x.shape, (x.shape[axis],)), x.dtype, low=0.5)
    return call(x, axis, draw.choice(None, weights, weights), keepdims=draw.choice(False, True))


def observations(draw):
    def table():
        return draw.rng.normal(size=(draw.integer(2, 3), 5))

    x = draw.choice((table(),), (table(), table()), (table()[0],), (table()[0], table()[0]))
    if draw.choice(False, True):
        return call(*x)
    return call(*(t.T for t in x), rowvar=False)


def exp_sum(x, axis, keepdims=True):
    return np.exp(x.astype("f8")).sum(axis, keepdims=keepdims)


def reduces(function, reference, draw, to="Tensor", of="bsd"):
    typed = f"dt.{function.__name__}({of}, axis=1)", f"{to}[B, D]"
    return Row(function, reference, draw, typed, tolerance=1e-4)


def scans(function, reference, draw):
    return Row(function, reference, draw, (f"dt.{function.__name__}(bs, axis=1)", "Tensor[B, S]"))


ROWS = [
    reduces(dt.sum, np.sum, over_axes("biufc"), "IntTensor", "bool_bsd"),
    reduces(dt.prod, np.prod, over_axes("bif")),
    reduces(dt.max, np.max, over_axes("bif", least=1), "IntTensor", "int_bsd"),
    reduces(dt.min, np.min, over_axes("bif", least=1)),
    reduces(dt.ptp, np.ptp, over_axes("if", least=1)),
    reduces(dt.argmax, np.argmax, over_axes("bif", least=1, one_axis=True), "IntTensor"),
    reduces(dt.argmin, np.argmin, over_axes("bif", least=1, one_axis=True), "IntTensor"),
    reduces(dt.count_nonzero, np.count_nonzero, over_axes("bif"), "IntTensor"),
    reduces(dt.all, np.all, over_axes("bif"), "BoolTensor"),
    reduces(dt.any, np.any, over_axes("bif"), "BoolTensor"),
    reduces(dt.mean, floats(np.mean), over_axes("bifc"), of="int_bsd"),
    reduces(dt.var, floats(np.var), over_axes("if", least=2, ddof=(0, 1))),
    reduces(dt.std, floats(np.std), over_axes("if", least=2, correction=(0, 0.5))),
    reduces(dt.median, floats(np.median), over_axes("if", least=1)),
    reduces(dt.average, np.average, weighted),
    reduces(dt.nansum, np.nansum, over_axes("if", holes=True)),
    reduces(dt.nanmean, floats(np.nanmean), over_axes("if", holes=True)),
    reduces(dt.nanvar, floats(np.nanvar), over_axes("if", least=2, holes=True, ddof=(0, 1))),
    reduces(dt.nanstd, floats(np.nanstd), over_axes("if", least=2, holes=True, ddof=(0, 1))),
    reduces(dt.nanmax, np.nanmax, over_axes("if", least=1, holes=True)),
    reduces(dt.nanmin, np.nanmin, over_axes("if", least=1, holes=True)),
    reduces(dt.logsumexp, floats(lambda x, **o: np.log(exp_sum(x, **o))), over_axes("if")),
    scans(dt.softmax, floats(lambda x, axis: np.exp(x) / exp_sum(x, axis)), along_axis("if")),
    scans(dt.log_softmax, floats(lambda x, axis: x - np.log(exp_sum(x, axis))), along_axis("if")),
    scans(dt.cumsum, np.cumsum, along_axis("bif", optional=True)),
    scans(dt.cumprod, np.cumprod, along_axis("bif", optional=True)),
    scans(dt.cumulative_sum, np.cumulative_sum, along_axis("bif", include_initial=(False, True))),
    scans(dt.cumulative_prod, np.cumulative_prod, along_axis("if", include_initial=(False, True))),
    Row(dt.diff, np.diff, differences, ("dt.diff(bs)", "Tensor[B, Sub[S, Const[1]]]")),
    Row(dt.quantile, floats(np.quantile), quantiles(1), ("dt.quantile(bs, n, 1)", "Tensor[N, B]")),
    Row(
        dt.percentile,
        floats(np.percentile),
        quantiles(100),
        ("dt.percentile(bs, 50, axis=0)", "Tensor[S]"),
    ),
    Row(dt.cov, np.cov, observations, ("dt.cov(nd, rowvar=False)", "Tensor[D, D]")),
    Row(dt.corrcoef, np.corrcoef, observations, ("dt.corrcoef(dn)", "Tensor[D, D]")),
]


def with_holes(draw):
    """No line is all NaN."""
    x = np.array(draw.array(draw.shape(1, least=2), "if"))
    if x.dtype.kind == "f" and not draw.smooth:
        x[(0,) * x.ndim] = np.nan
    return call(x, draw.choice(None, draw.axis(x.ndim)), keepdims=draw.choice(False, True))


ROWS += [
    Row(dt.nanargmax, np.nanargmax, with_holes, ("dt.nanargmax(bs, 1)", "IntTensor[B]")),
    Row(dt.nanargmin, np.nanargmin, with_holes, ("dt.nanargmin(bs)", "IntTensor[()]")),
    Row(
        dt.nanquantile,
        floats(np.nanquantile),
        quantiles(1, holes=True),
        ("dt.nanquantile(bs, n, 1)", "Tensor[N, B]"),
    ),
    Row(
        dt.nanpercentile,
        floats(np.nanpercentile),
        quantiles(100, holes=True),
        ("dt.nanpercentile(bs, 50, axis=0)", "Tensor[S]"),
    ),
    Row(dt.nanmedian, floats(np.nanmedian), with_holes, ("dt.nanmedian(bs, 0)", "Tensor[S]")),
]
