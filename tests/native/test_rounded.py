"""The product of matrices rounded to bytes."""

import numpy as np
import pytest

from kernmend._ext import rounded


def product(left, right, n_threads=1, start=0):
    frame = np.full((len(left) + 2, right.shape[1] + 2), start, np.float32)
    packed = rounded.pack_left(left, n_threads), rounded.pack_right(right, n_threads)
    rounded.add_product(*packed, frame[1:-1, 1:-1], n_threads)
    assert (frame[[0, -1]] == start).all() and (frame[:, [0, -1]] == start).all()
    return frame[1:-1, 1:-1]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 1, 1), (9, 1030, 17), (133, 39, 83), (530, 6, 530)])
def test_whole_numbers_are_multiplied_exactly(each_path, shape, order):
    m, depth, k = shape
    levels, rng = rounded.precision()[0], np.random.default_rng(0)
    left = rng.integers(-levels, levels + 1, (m, depth))
    right = rng.integers(-levels, levels + 1, (depth, k))
    left[:, :: rounded.DEPTH], right[:: rounded.DEPTH] = levels, -levels  # every scale is 1
    left[0], right[:, 0] = levels, levels  # the sums reach their highest value
    got = product(left.astype(np.float32, order), right.astype(np.float32), start=3)
    np.testing.assert_allclose(got, left @ right + 3, rtol=2e-7)


@pytest.mark.parametrize("order", "CF")
def test_rows_and_columns_have_their_own_scales(each_path, order):
    rng = np.random.default_rng(0)
    left = (rng.normal(size=(140, 600)) * np.logspace(-9, 9, 140)[:, None]).astype("f4", order)
    right = (rng.normal(size=(600, 20)) * np.logspace(-9, 9, 20)).astype("f4")
    left[3] = right[:, 2] = 0
    sizes = np.outer(np.linalg.norm(left.astype(float), axis=1), np.linalg.norm(right, axis=0))
    got = product(left, right)
    assert (abs(got - left.astype(float) @ right) <= 0.4 / rounded.precision()[0] * sizes).all()
    np.testing.assert_array_equal(product(left, right, n_threads=3), got)


def test_write_back_leaves_the_values_that_are_multiplied(each_path):
    original = np.random.default_rng(0).normal(size=(518, 19)).astype(np.float32)
    block, out = original.copy(), np.zeros_like(original)
    right = rounded.pack_right(block, 1, write_back=True)
    rounded.add_product(rounded.pack_left(np.eye(518, dtype=np.float32), 1), right, out, 1)
    np.testing.assert_allclose(out, block, rtol=1e-6)
    assert 0 < abs(block - original).max() < 0.51 * abs(original).max() / rounded.precision()[0]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_shows_in_its_row(each_path, bad):
    left = np.ones((3, 5), np.float32)
    left[1, 2] = bad
    finite = np.isfinite(product(left, np.ones((5, 2), np.float32)))
    assert finite.tolist() == [[True, True], [False, False], [True, True]]


def test_mismatched_operands_are_refused():
    ones = np.ones((4, 4), np.float32)
    left, right = rounded.pack_left(ones, 1), rounded.pack_right(ones, 1)
    with pytest.raises(ValueError, match="shapes"):
        rounded.add_product(left, right, ones[:3], 1)
    with pytest.raises(ValueError, match="sides"):
        rounded.add_product(right, left, ones, 1)
    with pytest.raises(ValueError, match="unit stride"):
        rounded.pack_left(ones[::2, ::2], 1)
