"""Every way of keeping a matrix gives the same products, tiles and scans."""

import numpy as np
import pytest
from calibration_cases import noisy, relative_error

import kernmend as km
from kernmend._core.matrices import spectrum
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.sources import ArraySource
from kernmend._core.matrices.survey import survey

N = 530


class CountingSource(ArraySource):
    fills = 0

    def fill(self, *arguments):
        self.fills += 1
        super().fill(*arguments)


def stored(A, kind, folder):
    if kind == "dense":
        return DenseMatrix(A.copy(), 2)
    if kind == "file":
        np.save(folder / "A.npy", A)
        A = np.load(folder / "A.npy", mmap_mode="r")
    budget = {"half": A.nbytes, "partial": A.nbytes // 4}.get(kind, 0)
    return ComputedMatrix(ArraySource(A, A.dtype), 2, tile_size=128, budget=budget)


def double_in_place(rows, columns, tile):
    tile *= 2


@pytest.mark.parametrize("kind", ["dense", "half", "partial", "recomputed", "file"])
def test_products_bands_and_edits(kind, tmp_path):
    A = noisy(N)[0]
    matrix, V = stored(A, kind, tmp_path), np.random.default_rng(0).random((N, 9))
    np.testing.assert_allclose(matrix.multiply(V), A @ V, atol=1e-11)
    np.testing.assert_array_equal(
        matrix.columns(np.array([0, 127, 128, 529])), A[:, [0, 127, 128, 529]]
    )
    np.testing.assert_array_equal(matrix.band(slice(512, N)), A[512:])
    doubled = matrix.edited(double_in_place)
    np.testing.assert_allclose(doubled.multiply(V), 2 * A @ V, atol=1e-11)
    np.testing.assert_array_equal(doubled.to_dense(), 2 * A)


@pytest.mark.parametrize("kind", ["dense", "recomputed"])
def test_survey(kind, tmp_path):
    A = noisy(N)[0]
    A[3, 520] = A[520, 3] = A[7, 9] = A[9, 7] = A[11, 11] = np.nan
    found = survey(stored(A, kind, tmp_path))
    assert (found.n_unknown_pairs, found.n_unknown, found.examples) == (2, 3, [(3, 520), (7, 9)])
    assert (found.least, found.greatest) == (np.nanmin(A), np.nanmax(A))
    assert found.squares == pytest.approx(np.nansum(A**2))
    assert found.off_diagonal_mean() == pytest.approx(np.nanmean(A[~np.eye(N, dtype=bool)]))
    assert list(np.flatnonzero(found.unknown_per_row)) == [3, 7, 9, 520]


def test_tiles_are_kept_within_the_budget():
    A, V = noisy(512)[0], np.ones((512, 1))
    source = CountingSource(A, A.dtype)
    matrix = ComputedMatrix(source, 1, tile_size=128, budget=10 * 128 * 128 * 8)
    for _ in range(2):
        matrix.multiply(V)
    assert source.fills == 10
    matrix.reserve(3 * 128 * 128 * 8)
    matrix.multiply(V)
    assert source.fills == 13


@pytest.mark.long
def test_a_file_is_calibrated_in_less_memory_than_it_takes(tmp_path):
    A = noisy(2500, noise=3)[0].astype(np.float32)  # rank about 105, and 156 columns fit
    np.save(tmp_path / "A.npy", A)
    result = km.calibrate(tmp_path / "A.npy", memory_limit=0.95 * A.nbytes, tol=5e-3)
    assert result.method == "factored" and result.converged
    assert relative_error(result, km.calibrate(A, tol=1e-4).matrix) < 2 * 5e-3


def test_lanczos_finds_the_lowest_eigenvalue_of_a_large_matrix(monkeypatch):
    monkeypatch.setattr(spectrum, "_LARGEST_DIRECT", 100)
    A = noisy(N)[0]
    lowest = spectrum.lowest_eigenvalue(DenseMatrix(A, 1))
    assert lowest == pytest.approx(np.linalg.eigvalsh(A)[0], rel=1e-4)
