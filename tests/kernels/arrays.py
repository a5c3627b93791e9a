"""Awkward arrays for the kernels, and the comparison of what comes back."""

import ctypes
import mmap

import numpy as np

SPECIAL = np.array(
    [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, -1e-30, 88.5, -88.5, 200, -200, 1e30, -1e30, 3e38],
    np.float32,
)
# Around the vector widths, the panel widths and the height of a tile.
EDGES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 100, 129]

mprotect = ctypes.CDLL(None).mprotect
mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def sizes(rng, count, choices=EDGES):
    return tuple(int(size) for size in rng.choice(choices, count))


def shapes(rng, count=30):
    yield from [(0,), (0, 5), (5, 0), (2, 0, 3), (3, 5000), (300, 70)]
    for _ in range(count):
        yield (*sizes(rng, rng.integers(3), [1, 2, 3, 5]), *sizes(rng, 1))


def normal(rng, *shape):
    """Random float32 values in a random layout."""
    return rearranged(rng, rng.standard_normal(shape, np.float32))


def maybe(rng, value):
    return value if rng.random() < 0.5 else None


def rearranged(rng, x):
    """The same values in a random layout."""
    x = np.asarray(x)
    if x.ndim == 0:
        return misaligned(x)
    layouts = [before_a_guard_page] * 3 + [sliced] * 2 + [misaligned, stepped, flipped, transposed]
    return layouts[rng.integers(len(layouts))](x)


def _filled(view, x):
    view[...] = x
    return view


def _poison(shape, dtype):
    """All bits set: NaN in every float format."""
    return np.full((*shape[:-1], shape[-1] * dtype.itemsize), 255, np.uint8).view(dtype)


def before_a_guard_page(x):
    """Reading past the end crashes, also in a masked load, which no sanitizer checks."""
    end = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    assert mprotect(pages.ctypes.data + end, mmap.PAGESIZE, 0) == 0
    return _filled(pages[end - x.nbytes : end].view(x.dtype).reshape(x.shape), x)


def misaligned(x):
    return _filled(np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape), x)


def sliced(x):
    larger = _poison([size + 3 for size in x.shape], x.dtype)
    return _filled(larger[tuple(slice(1, size + 1) for size in x.shape)], x)


def stepped(x):
    return _filled(_poison((*x.shape, 2), x.dtype)[..., 0], x)


def flipped(x):
    return x[::-1].copy()[::-1]


def transposed(x):
    return x.T.copy().T


def random_problem(rng, queries, keys):
    """q, k, v and the options of an attention call."""
    batch = sizes(rng, rng.integers(3), [1, 2])
    groups, per_group = sizes(rng, 2, [1, 2])
    depth, value_depth = sizes(rng, 2, [1, 3, 8, 17, 32, 64, 70])
    q = normal(rng, *batch, groups * per_group, queries, depth)
    k, v = (normal(rng, *batch, groups, keys, width) for width in (depth, value_depth))

    def scores_shape():
        full = (queries, keys) if rng.random() < 0.3 else (*q.shape[:-1], keys)
        return [size if rng.random() < 0.75 else 1 for size in full]

    options = {
        "mask": rearranged(rng, rng.random(scores_shape()) < rng.choice([0.1, 0.8])),
        "key_mask": rearranged(rng, rng.random((*batch, keys)) < rng.choice([0.1, 0.8])),
        "bias": normal(rng, *scores_shape()),
        "causal": True,
        "window": int(rng.choice([1, 2, 9, 33, 120])),
        "scale": float(rng.choice([-0.2, 0.0, 0.1])),
    }
    return q, k, v, {name: value for name, value in options.items() if rng.random() < 0.4}


def wide(*arrays):
    return [None if x is None else x.astype(np.float64) for x in arrays]


def assert_close(actual, expected, atol=2e-6, rtol=2e-6):
    """NaN must meet NaN, and an infinity itself."""
    assert actual is not None, "the kernel declined"
    assert actual.dtype == np.float32
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected.astype(np.float32), rtol=rtol, atol=atol)
