import numpy as np
import pytest
from calibration_cases import noisy, psd_part

import kernmend as km
from kernmend._core.linalg import orthonormal_columns, team_matmul
from kernmend._ext import factors, projections
from kernmend._repair.dense.dual import DualProblem
from kernmend._repair.dense.jacobian import Jacobian
from kernmend._repair.statement.box import Box
from kernmend._repair.statement.entries import Entries

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def assert_close(actual, expected, dtype):
    np.testing.assert_allclose(actual, expected, atol=300 * np.finfo(dtype).eps, rtol=1e-5)


def random(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(), (7,), (5, 1), (5, 7)])
def test_box_projection(dtype, shape, order):
    A = np.array(random((5, 7), dtype), order=order)
    A[0, 0] = np.nan
    lower = -np.abs(random(shape, dtype, 1))
    expected = np.clip(A, lower, 0.5)
    assert km.project_box(A, lower, 0.5, n_threads=2) is A
    np.testing.assert_array_equal(A, expected)


@pytest.mark.parametrize("shift", [-20, -1, 0, 20])
def test_psd_projection(dtype, shift):
    A = (noisy(37)[0] + shift * np.eye(37)).astype(dtype)
    expected = psd_part(A.astype(float))
    assert km.project_psd(A) is A
    np.testing.assert_allclose(A, expected, atol=3000 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(A, A.T)


def test_projections_refuse_before_writing(dtype):
    A = np.array([[1, 2], [2, np.nan]], dtype)
    with pytest.raises(ValueError, match=r"NaN at entry \(1, 1\)"):
        km.project_psd(A)
    with pytest.raises(ValueError, match=r"entry \(0, 1\)"):
        km.project_box(A, [0, 3], 1)
    with pytest.raises(ValueError, match="not symmetric"):
        km.project_psd(np.array([[1, 2], [0, 1]], dtype))
    with pytest.raises(ValueError, match="contiguous"):
        km.project_box(np.zeros((4, 4), dtype)[::2, ::2], 0, 1)
    with pytest.raises(TypeError, match="float32 or float64"):
        km.project_box([[1.0]], 0, 1)
    np.testing.assert_array_equal(A, [[1, 2], [2, np.nan]])


def test_gather_scatter_and_increment(dtype):
    A, index = random((9, 9), dtype), np.array([7, 1, 4], np.intp)
    block, after, expected = np.empty((3, 3), dtype), random((3, 3), dtype, 1), A.copy()
    assert projections.gather(A, index, block) == 0
    np.testing.assert_array_equal(block, A[np.ix_(index, index)])
    increment = np.ones((3, 3), dtype)
    assert_close(
        projections.update_increment(increment, block, after), np.sum((after - block) ** 2), dtype
    )
    assert_close(increment, 1 + after - block, dtype)
    expected[np.ix_(index, index)] = after
    assert projections.scatter(A, index, after) == 0
    assert projections.scatter(A, index + 2, block) != 0
    np.testing.assert_array_equal(A, expected)


@pytest.mark.parametrize("flip_a", [False, True])
@pytest.mark.parametrize("flip_b", [False, True])
@pytest.mark.parametrize("shape", [(131, 120, 90), (1, 5, 3), (5, 1, 1), (3, 0, 2)])
def test_team_product(dtype, flip_a, flip_b, shape):
    m, k, n = shape
    a, b = random((m, k + 2), dtype)[:, :k], random((k, n), dtype, 1)
    a, b = np.asfortranarray(a) if flip_a else a, np.asfortranarray(b) if flip_b else b
    out = np.ones((m, n), dtype)
    team_matmul(a, b, 3, out, alpha=0.1, beta=-1.0)
    assert_close(out, 0.1 * a @ b - 1, dtype)


def test_orthonormal_columns_drop_dependent_ones(dtype):
    block = random((50, 4), dtype) @ random((4, 7), dtype, 1)
    basis = orthonormal_columns(block, 1)
    assert_close(basis.T @ basis, np.eye(4), dtype)
    assert_close(basis @ (basis.T @ block), block, dtype)


def test_sphere_kernels(dtype):
    V, G, radius = (
        random((6, 19), dtype),
        random((6, 19), dtype, 1),
        np.array([1, 2, -1, 0, 1, 1.0]),
    )
    moved, sums, pinned = V.copy(), np.empty(6), radius > 0
    factors.retract(moved, radius, 2)
    unit = V / np.linalg.norm(V, axis=1, keepdims=True)
    assert_close(moved, np.where(radius[:, None] < 0, V, unit * radius[:, None]), dtype)
    tangent, equal, scratch = G.copy(), np.ones(19, dtype), np.empty((2, 19), dtype)
    factors.split_gradient(moved, radius, equal, 0.7, np.ones(6), tangent, sums, scratch)
    assert_close((tangent * moved).sum(axis=1)[pinned], 0, dtype)
    assert_close(tangent + sums[:, None] * moved, G, dtype)
    factors.add_and_dot(V, 2.0, G, moved, tangent, sums, 2)
    assert_close(tangent, V + 2 * G, dtype)
    assert_close(sums, ((V + 2 * G) * moved).sum(axis=1), dtype)


def test_an_error_in_a_stiff_column_hardly_moves_a_row_s_multiplier(dtype):
    row, weights = np.array([[0.6, 0.8]], dtype), np.array([25_000, 1], dtype)
    gradient, multiplier = -0.5 * row + np.array([25, 0], dtype), np.empty(1)
    damping = np.array([8.0])
    factors.split_gradient(row, np.ones(1), weights, 0.7, damping, gradient, multiplier, row.copy())
    assert multiplier[0] == pytest.approx(-0.5, abs=0.02)  # least squares would say 14.5


@pytest.mark.parametrize("weak", [0.8, 0.5, 1e-4, 0.0])
def test_a_move_mends_a_row_s_length_without_its_stiff_column(weak, dtype):
    row, step = np.zeros((2, 1, 12), dtype)
    row[0, 0], step[0, -1] = 0.8, weak
    weights, out = np.array([1e4] + [0] * 11, dtype), np.empty_like(row)
    factors.move_rows(row, 1.0, step, np.ones(1), weights, np.ones((1, 2)), out, row.copy())
    assert_close(np.linalg.norm(out), 1, dtype)
    assert out[0, 0] == pytest.approx(0.8, abs=1e-3)


def test_preconditioner_solves_each_rows_system(dtype):
    V, G, weights = random((3, 5), dtype), random((3, 5), dtype, 1), np.arange(1, 6, dtype=dtype)
    out, curvature = np.empty_like(V), np.array([[1.0, 2.0]] * 3)
    factors.precondition(
        V, np.ones(3), weights, curvature, G, out, np.empty((2, 5), dtype), np.empty(3)
    )
    for row, vector, solved in zip(V, G, out, strict=True):
        system = np.block([[np.diag(weights + 2), row[:, None]], [row, 0]])
        assert_close(solved, np.linalg.solve(system, [*vector, 0])[:5], dtype)


def test_sparse_products(dtype):
    V, box = random((8, 20), dtype), Box(np.array(0.0), np.array(1.0), np.ones((8, 2)))
    entries = Entries.of(box, np.array([0, 2, 2, 5]), np.array([7, 2, 3, 6]))
    values, dense, out = np.array([1.0, -2, 3, 0]), np.zeros((8, 8)), np.zeros_like(V)
    entries.add_to(dense, values)
    entries.add_product(values, V, out, 3)
    assert_close(out, dense @ V, dtype)
    assert_close(entries.sample(V, V, 2), (V @ V.T)[entries.rows, entries.columns], dtype)


@pytest.mark.parametrize("shift", [-1.0, 0.5])
def test_jacobian_matches_finite_differences(dtype, shift):
    A = noisy(12)[0] + shift * np.eye(12)
    problem = DualProblem(A, Box(np.array(0.0), np.array(1.0), np.ones((12, 2))), shift_trace=False)
    problem.evaluate(np.zeros(12))
    entries, jacobian, H = problem.entries, Jacobian(problem, dtype), np.zeros((12, 12))
    direction = random(len(entries), float)
    entries.add_to(H, direction)
    slope = (psd_part(A + 1e-6 * H) - psd_part(A - 1e-6 * H))[entries.rows, entries.columns] / 2e-6
    np.testing.assert_allclose(jacobian.apply(entries, direction), slope, atol=1e-5)
    solved = jacobian.solve(entries, slope + 0.1 * direction, 0.1, 1e-6)
    np.testing.assert_allclose(solved, direction, atol=1e-4)
