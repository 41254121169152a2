"""The detours around OpenBLAS's threaded syrk, tried at a size that a test can afford."""

import numpy as np
import pytest
from scipy.linalg import get_lapack_funcs

from kernmend._core.linalg import potrf
from kernmend._core.matrices.spectrum import has_cholesky
from kernmend._ext import projections

each_precision = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@each_precision
@pytest.mark.parametrize("widest", [1, 7, 10, 30, 31])
def test_a_gram_matrix_by_bands_is_the_whole_one(dtype, widest):
    rng = np.random.default_rng(0)
    rows, before = rng.random((5, 30), dtype), rng.random((30, 30), dtype)
    out = before.copy()
    projections.add_gram(rows, widest, 0.5, out)
    np.testing.assert_allclose(np.triu(out), np.triu(before / 2 + rows.T @ rows), rtol=1e-5)
    np.testing.assert_array_equal(np.tril(out, -1), np.tril(before, -1))


@each_precision
@pytest.mark.parametrize("n", [36, 37])
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("clean", [False, True])
def test_cholesky_by_panels_is_lapacks(monkeypatch, dtype, n, lower, clean):
    monkeypatch.setattr(projections, "WIDEST_SYRK", 32)
    # Each triangle stands for another matrix, so reading the wrong one shows.
    A = np.random.default_rng(0).random((n, n), dtype) + 9 * np.eye(n, dtype=dtype)
    lapacks = get_lapack_funcs("potrf", (A,))
    for overwrite in (False, True):
        given = A.copy()
        factor, status = potrf(given, lower, clean, overwrite)
        assert status == 0 and (overwrite or (given == A).all())
        np.testing.assert_allclose(factor, lapacks(A, lower, clean)[0], atol=1e-5)
    A[21, 21] = -1
    assert potrf(A, lower, clean)[1] == lapacks(A, lower, clean)[1] == 22
    assert not has_cholesky(A)
