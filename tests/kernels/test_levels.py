"""Matrices of 8 and 4 bits, as levels and scales."""

import ml_dtypes
import numpy as np
import pytest

from dimtensor import kernels
from tests.kernels.arrays import rearranged, sizes

pytestmark = [pytest.mark.usefixtures("native"), pytest.mark.parametrize("bits", [8, 4])]

LEVELS = {8: (-127, 128), 4: (-8, 8)}


def test_levels_come_back_as_they_were_written(rng, bits):
    for outputs, inputs in [(0, 3), (3, 0), (128, 96), *(sizes(rng, 2) for _ in range(10))]:
        levels = rng.integers(*LEVELS[bits], (outputs, inputs), np.int8)
        scales = rng.integers(1 << 16, size=(outputs, -(-inputs // 32)), dtype=np.uint16)
        packed, cut = kernels.packed_levels((outputs, inputs), bits), outputs // 3
        packed.write_levels(0, np.ones_like(levels), np.ones_like(scales))
        for rows in slice(cut, None), slice(0, cut):
            packed.write_levels(rows.start, *(rearranged(rng, x[rows]) for x in (levels, scales)))
        np.testing.assert_equal(packed.read_levels(0, outputs), (levels, scales))
        np.testing.assert_equal(
            packed.read_levels(cut, cut), (levels[cut:][:cut], scales[cut:][:cut])
        )
        wide = scales.view(ml_dtypes.bfloat16).astype(np.float32).repeat(32, 1)[:, :inputs]
        np.testing.assert_array_equal(packed.unpack(), levels * wide)
        ids = rng.permutation(outputs)[:5]
        np.testing.assert_array_equal(packed.gather(ids), (levels * wide)[ids])
        assert outputs % 64 or inputs % 32 or packed.nbytes * 8 == (bits + 0.5) * levels.size


def test_bad_levels_are_refused_and_nothing_is_written(bits):
    packed = kernels.packed_levels((2, 40), bits)
    levels, scales = np.ones((2, 40), np.int8), np.full((2, 2), 0x3F80, np.uint16)
    with pytest.raises(ValueError, match="has no level"):
        packed.write_levels(0, np.full_like(levels, LEVELS[bits][0] - 1), scales)
    with pytest.raises(ValueError, match="does not fit"):
        packed.write_levels(1, levels, scales)
    with pytest.raises(ValueError, match="a scale for each group"):
        packed.write_levels(0, levels, scales[:, :1])
    with pytest.raises(TypeError, match="float32 scales"):
        packed.write_levels(0, levels, scales.astype(np.float32))
    with pytest.raises(TypeError, match="takes `write_levels`"):
        packed.write(0, np.ones((2, 40), np.float32))
    with pytest.raises(ValueError, match="outside"):
        packed.read_levels(1, 2)
    assert not packed.unpack().any()
