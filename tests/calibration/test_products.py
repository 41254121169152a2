"""`Affinity.operator` and `Affinity.eigenpairs`, against the dense matrix."""

import numpy as np
import pytest
from calibration_cases import noisy
from scipy import linalg
from scipy.sparse.linalg import cg

import kernmend as km
from kernmend._core.matrices.base import SymmetricMatrix
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.sources import ArraySource, FactorSource

N = 120
A = noisy(N)[0]
RNG = np.random.default_rng(0)
TABLE = RNG.standard_normal((N, 3)) @ RNG.standard_normal((3, 9))
HOLES = np.where(RNG.random(TABLE.shape) < 0.1, np.nan, TABLE)


def tiled(matrix, budget=0, n_threads=1):
    source = ArraySource(matrix, matrix.dtype, symmetric=True)
    store = ComputedMatrix(source, n_threads, tile_size=64, budget=budget)
    return km.Affinity(store, method="loaded")


def factored(factor, extra, lower=-np.inf):
    diagonal = (factor**2).sum(axis=1) + extra
    store = ComputedMatrix(FactorSource(factor, diagonal, np.array(lower), np.array(np.inf)), 1)
    return km.Affinity(store, method="factored", factor=factor, extra_diagonal=extra)


RESULTS = {
    "dense": lambda: km.Affinity(DenseMatrix(A, 1), method="loaded"),
    "indefinite tiles": lambda: tiled(A),
    "half": lambda: tiled(A, budget=10**6),
    "huge units": lambda: tiled(A * 1e200),
    "repeated values": lambda: tiled(np.kron(np.eye(4), np.ones((30, 30)))),
    "zero": lambda: tiled(np.zeros((N, N))),
    "single factor": lambda: km.calibrate(A.astype(np.float32), method="factored"),
    "bounded factor": lambda: km.calibrate(A, method="factored", lower=-0.2, tol=0.03),
    "clipped factor": lambda: factored(TABLE, np.ones(N), lower=0.0),
    "beyond the rank": lambda: factored(TABLE[:, :2], np.linspace(0, 1, N)),
    "rbf": lambda: km.affinity(TABLE, "rbf", estimator="model"),
    "pairwise": lambda: km.affinity(HOLES, estimator="pairwise"),
}


@pytest.mark.parametrize("name", RESULTS)
def test_products_and_eigenpairs_are_those_of_the_matrix(name, monkeypatch):
    result = RESULTS[name]()
    with monkeypatch.context() as patch:
        patch.setattr(SymmetricMatrix, "to_dense", lambda self: pytest.fail("it was built"))
        product, (values, vectors) = result.operator() @ TABLE, result.eigenpairs(5)
    matrix = result.matrix.astype(float)
    spectrum = linalg.eigvalsh(matrix)[::-1]
    slack = np.abs(spectrum).max() * (1e-5 if result.dtype == np.float32 else 1e-9)
    np.testing.assert_allclose(product, matrix @ TABLE, rtol=0, atol=slack)
    np.testing.assert_allclose(values, spectrum[:5], rtol=0, atol=slack)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, rtol=0, atol=slack)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(5), atol=1e-5)
    assert values.dtype == vectors.dtype == result.dtype


def test_a_factor_computes_no_entries(monkeypatch):
    monkeypatch.setattr(FactorSource, "fill", lambda *_: pytest.fail("a tile was computed"))
    operator = factored(TABLE, np.ones(N)).operator()
    solution, status = cg(operator, np.ones(N), rtol=1e-10)
    assert status == 0
    np.testing.assert_allclose(TABLE @ (TABLE.T @ solution) + solution, 1)


@pytest.mark.parametrize(
    "x", [np.arange(N), np.arange(N) > 5, TABLE[:, 0] * 1e300, TABLE[:, :2] * 1j, TABLE[:, :0]]
)
def test_any_vector_can_be_multiplied_from_either_side(x):
    operator, expected = tiled(A.astype(np.float32)).operator(), A @ x
    slack = 1e-5 * np.abs(expected).max(initial=0)
    for product in (operator @ x, operator.T @ x, operator.H @ x):
        np.testing.assert_allclose(product, expected, rtol=0, atol=slack)


def test_threads_change_neither_the_vectors_nor_their_signs():
    one, three = (tiled(A, n_threads=n).eigenpairs(3)[1] for n in (1, 3))
    np.testing.assert_allclose(one, three, atol=1e-8)


@pytest.mark.parametrize("n", [1, 2, 30])
def test_all_eigenpairs_rebuild_the_matrix(n):
    values, vectors = tiled(A[:n, :n]).eigenpairs(n)
    np.testing.assert_allclose(vectors * values @ vectors.T, A[:n, :n], atol=1e-12)


def test_undefined_pairs_and_a_wrong_count_are_refused():
    with pytest.raises(ValueError, match=r"undefined.*calibrate"):
        tiled(np.where(np.eye(N), 1, np.nan)).operator()
    for k in (0, N + 1):
        with pytest.raises(ValueError, match="k must"):
            tiled(A).eigenpairs(k)
