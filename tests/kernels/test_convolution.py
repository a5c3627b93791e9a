"""The three products of a convolution, against NumPy's sliding windows in float64."""

import numpy as np
import pytest

from dimtensor import kernels
from tests.kernels.arrays import assert_close, maybe, normal, sizes, wide

# batch, groups, channels and outputs of a group, image, kernel
LARGE = [
    (3, 1, 70, 130, (9, 9), (3, 3)),  # several slabs of one group, several panels of outputs
    (2, 30, 1, 9, (9, 20), (3, 3)),  # several groups in a slab
    (2, 2, 40, 9, (6, 7), (3, 3)),  # several slabs in each of several groups
    (90, 1, 2, 4, (5, 5), (2, 2)),  # several stretches, and many images in a panel
    (2, 1, 2, 3, (40, 40), (17, 17)),  # more taps than a slab has rows
    (3, 1, 300, 20, (700,), (1,)),
    # Groups with few outputs, each of which takes a lane.
    (2, 37, 1, 1, (20, 37), (3, 3)),  # several blocks, the last one short
    (7, 3, 1, 2, (9, 8), (2, 3)),  # several images in a vector, and fewer in the last
    (1, 4, 1, 1, (150, 120), (3, 5)),  # several bands
    (2, 2, 3, 2, (130, 50), (4, 2)),  # several bands of several channels
    (2, 5, 1, 1, (9000,), (4,)),  # several bands of a sequence
    (1, 3, 1, 1, (3, 70_000), (2, 1)),  # too wide for a window
]

# The same and the slides, for wide kernels whose places and taps are neighbours along a row.
WIDE = [
    (2, 19, 1, 1, (7, 7), (7, 7), [(1, 3, 1)] * 2),
    (1, 3, 1, 2, (70, 61), (5, 6), [(2, 9, 2), (1, 0, 1)]),  # some places see only padding
    (1, 4, 2, 1, (9, 20), (2, 5), [(1, 1, 3), (1, 6, 1)]),
    (3, 2, 1, 1, (30, 1), (8, 1), [(1, 2, 1), (1, 0, 1)]),
    (1, 17, 1, 1, (70,), (31,), [(1, 15, 1)]),
    (1, 3, 2, 2, (5000,), (9,), [(1, 8, 1)]),
]


def problems(rng):
    yield from LARGE
    for _ in range(40):
        axes = rng.integers(1, 3)
        counts = *sizes(rng, 2, [1, 2, 3]), *sizes(rng, 2, [1, 2, 3, 4, 9, 17])
        yield *counts, sizes(rng, axes, [7, 8, 16, 17, 35]), sizes(rng, axes, [1, 2, 3, 4])
    for _ in range(30):  # depthwise, down to images that are smaller than their padding
        image = sizes(rng, rng.integers(1, 3), [1, 2, 5, 7, 16, 19])
        counts = *sizes(rng, 1, [1, 3]), *sizes(rng, 1, [1, 5, 16, 19]), 1, *sizes(rng, 1, [1, 2])
        yield *counts, image, [int(rng.integers((size + 1) // 2)) + 1 for size in image]


def unfolded(images, kernel, slides, groups):
    """`[batch, groups, places, channels * taps]`, and the places along each axis."""
    stride, padding, dilation = np.transpose(slides)
    padded = np.pad(images, [(0, 0), (0, 0), *zip(padding, padding, strict=True)])
    span = dilation * np.subtract(kernel, 1) + 1
    view = np.lib.stride_tricks.sliding_window_view(padded, span, tuple(range(2, images.ndim)))
    view = view[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    places = view.shape[2 : images.ndim]
    view = view.reshape(len(images), groups, -1, np.prod(places), np.prod(kernel))
    return view.swapaxes(2, 3).reshape(len(images), groups, np.prod(places), -1), places


def with_slides(rng):
    for *problem, image, kernel in problems(rng):
        slides = [(rng.choice([1, 1, 2, 3]), rng.integers(4), rng.integers(1, 3)) for _ in image]
        yield *problem, image, kernel, [tuple(map(int, slide)) for slide in slides]
    yield from WIDE


def test_the_three_products(native, rng):
    for batch, groups, channels, outputs, image, kernel, slides in with_slides(rng):
        images = normal(rng, batch, groups * channels, *image)
        weight = normal(rng, groups * outputs, channels, *kernel)
        bias = maybe(rng, normal(rng, groups * outputs))
        columns, places = unfolded(*wide(images), kernel, slides, groups)
        responses = normal(rng, batch, groups * outputs, *places)
        matrix = wide(weight)[0].reshape(groups, outputs, -1)
        rows = wide(responses)[0].reshape(batch, groups, outputs, -1)

        expected = (matrix @ columns.mT).reshape(responses.shape)
        expected += 0 if bias is None else bias.reshape(-1, *[1] * len(image))
        found = kernels.convolution(responses.shape, images, weight, bias, slides)
        assert_close(found, expected, atol=2e-4)

        found = kernels.convolution_weight(weight.shape, responses, images, slides)
        assert_close(found, (rows @ columns).sum(0).reshape(weight.shape), atol=5e-4)

        numbered = np.arange(1, images.size + 1).reshape(images.shape)  # 0 is the padding
        sources, _ = unfolded(numbered, kernel, slides, groups)
        expected = np.bincount(sources.ravel(), (rows.mT @ matrix).ravel(), images.size + 1)
        found = kernels.convolution_images(images.shape, responses, weight, slides)
        assert_close(found, expected[1:].reshape(images.shape), atol=2e-4)


def test_a_nan_reaches_only_the_places_that_cover_it(native):
    images = np.ones((2, 1, 9, 9), np.float32)
    images[0, 0, 8, 0] = np.nan
    weight = np.ones((4, 1, 3, 3), np.float32)
    found = kernels.convolution((2, 4, 9, 9), images, weight, None, [(1, 1, 1)] * 2)
    expected = np.zeros(found.shape, bool)
    expected[0, :, 7:, :2] = True
    assert np.array_equal(np.isnan(found), expected)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("stride", [1, 2])
def test_what_is_not_finite_keeps_to_its_group_and_its_taps(native, poison, stride):
    slides, places = [(stride, 0, 1)] * 2, 6 // stride + 1
    images, weight = np.ones((2, 5, 9, 9), np.float32), np.ones((5, 1, 3, 3), np.float32)
    responses = np.ones((2, 5, places, places), np.float32)
    images[1, 3, 0, 0] = weight[2, 0, 0, 0] = poison

    expected = np.full(weight.shape, 2.0 * places**2)
    expected[3, 0, 0, 0] = poison
    assert_close(kernels.convolution_weight(weight.shape, responses, images, slides), expected)

    reached = np.zeros(images.shape, bool)
    reached[:, 2, :7:stride, :7:stride] = True
    found = kernels.convolution_images(images.shape, responses, weight, slides)
    assert np.array_equal(~np.isfinite(found), reached)


@pytest.mark.parametrize("channels", [32, 1])
@pytest.mark.parametrize("kernel", [kernels.convolution_images, kernels.convolution_weight])
def test_the_number_of_threads_changes_no_bit(native, rng, kernel, channels):
    images, weight = normal(rng, 16, 32, 16, 16), normal(rng, 32, channels, 3, 3)
    made, given = (images, weight) if kernel is kernels.convolution_images else (weight, images)
    results = []
    for threads in (1, 2, 5):
        kernels.set_num_threads(threads)
        results.append(kernel(made.shape, images, given, [(1, 1, 1)] * 2).tobytes())
    assert len(set(results)) == 1
