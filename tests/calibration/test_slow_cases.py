"""Problems on which a solver once crawled or stalled. The `cliffs` benchmarks time them."""

from itertools import islice

import numpy as np
import pandas as pd
import pytest
from calibration_cases import relative_error

import kernmend as km
import workloads
from kernmend._core.progress import Step
from kernmend._repair.dense.dual import DualProblem
from kernmend._repair.dense.dykstra import accelerated_dykstra, plain_dykstra
from kernmend._repair.dense.newton import newton
from kernmend._repair.solving import choice
from kernmend._repair.solving.costs import Costs, Patience
from kernmend._repair.statement.box import Box

pytestmark = pytest.mark.filterwarnings("ignore::kernmend.DataWarning")


def moved(A, size=1e-3):
    return A + size * workloads.mirrored(np.random.default_rng(1).standard_normal(A.shape))


def assert_optimal(A, X, weights, tol):
    """With only the diagonal pinned, the slack W (X - A) - diag(y) is PSD and annihilates X."""
    slack = weights * (X - A)
    np.fill_diagonal(slack, 0)
    np.fill_diagonal(slack, -(slack * X).sum(axis=1) / X.diagonal())
    size = np.linalg.norm(slack, 2)
    assert np.linalg.eigvalsh(slack)[0] > -tol * size
    assert np.linalg.norm(slack @ X) < tol * size * np.linalg.norm(X)
    assert np.linalg.eigvalsh(X)[0] > -1e-12


def test_a_nearly_valid_matrix_has_a_certified_gain():
    A = workloads.repair_case("nearly valid", 320)[0]
    result = km.calibrate(A)
    assert result.converged and result.gain_certified
    assert result.gain == pytest.approx(result.distance**2, rel=1e-2)
    assert relative_error(result, km.calibrate(A, method="dykstra", tol=1e-9).matrix) < 1e-7


def test_uniform_noise():
    A = workloads.repair_case("uniform", 420)[0]
    result = km.calibrate(A)
    assert result.converged
    assert_optimal(A, result.matrix, 1, 1e-6)


@pytest.fixture(scope="module")
def stress():
    A, options = workloads.repair_case("stress", 240)
    return A, options, km.calibrate(A, **options)


def test_a_stress_test(stress):
    A, options, result = stress
    assert result.converged and result.min_eigenvalue > -1e-12
    assert (result.matrix == A)[options["fixed"]].all()
    assert relative_error(result, km.calibrate(A, **options, method="admm", tol=1e-8).matrix) < 1e-6


@pytest.mark.parametrize("method", ["auto", "dykstra"])
def test_a_fixed_block_in_float32(method):
    A, options = workloads.repair_case("stress", 140)
    A = A.astype(np.float32)
    result = km.calibrate(A, fixed=options["fixed"], method=method)
    assert result.converged and result.dtype == np.float32 and result.is_psd
    assert (
        relative_error(result, km.calibrate(A.astype(float), fixed=options["fixed"]).matrix) < 1e-4
    )


@pytest.mark.parametrize("method", ["auto", "newton"])
@pytest.mark.parametrize(
    ("X", "metric"), [(workloads.dropouts(200), "rbf"), (workloads.rare_ones(200, 0.05), "jaccard")]
)
def test_many_binding_bounds(X, metric, method):
    result = km.affinity(X, metric, estimator="calibrated", method=method)
    assert result.converged and result.matrix.min() >= 0 and result.matrix.max() <= 1
    assert result.min_eigenvalue > -1e-4 * (X.dtype == np.float32) - 1e-12
    exact = km.affinity(X, metric, method="newton", tol=1e-7, dtype=float)
    assert relative_error(result, exact.matrix) < 1e-4


def test_wide_weights():
    A, options = workloads.repair_case("wide weights", 140)
    result = km.calibrate(A, **options)
    assert result.converged
    assert_optimal(A, result.matrix, options["weights"], 1e-5)


@pytest.mark.parametrize("decades", [1, 5])
def test_a_weight_vector_stands_for_its_outer_product(decades):
    A = workloads.repair_case("variable weights", 60)[0]
    w = 10 ** np.random.default_rng(0).uniform(0, decades, 60)
    result, by_matrix = km.calibrate(A, weights=w), km.calibrate(A, weights=np.outer(w, w))
    assert_optimal(A, result.matrix, np.outer(w, w), 1e-6)
    assert relative_error(by_matrix, result.matrix) < 1e-7
    assert result.gain == pytest.approx((np.outer(w, w) * (result.matrix - A) ** 2).sum(), rel=1e-3)


@pytest.mark.parametrize("method", ["newton", "dykstra"])
@pytest.mark.parametrize("more", [{}, {"min_eigenvalue": 0.05}, {"diagonal": None}])
def test_a_weight_vector_with_constraints(method, more):
    A, options = workloads.repair_case("stress", 40)
    options |= {"weights": np.linspace(1, 9, 40), **more}
    expected = km.calibrate(A, **options, method="admm", tol=1e-8).matrix
    assert relative_error(km.calibrate(A, **options, method=method), expected) < 2e-6


def test_a_weight_vector_is_aligned_and_checked():
    names = list("abc")
    A = pd.DataFrame([[1.0, 1, 0], [1, 1, 1], [0, 1, 1]], names, names)
    w = pd.Series([1.0, 2, 30], names)
    expected = km.nearest_correlation(A, weights=np.outer(w, w))
    np.testing.assert_allclose(km.nearest_correlation(A, weights=w[::-1]), expected, atol=1e-7)
    assert km.nearest_correlation(A, weights=[1, 1, 0]).loc["a", "b"] == pytest.approx(1)
    for bad, message in [
        ([1, -1, 1], "of 'b' is -1"),
        ([1, 1], "3 numbers"),
        ([1, np.nan, 1], "finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            km.calibrate(A, weights=bad)


def test_start_saves_steps(stress):
    A, options, earlier = stress
    cold = km.calibrate(moved(A), **options)
    for start in (earlier, earlier.matrix):
        warm = km.calibrate(moved(A), **options, start=start)
        assert warm.n_iter <= 0.7 * cold.n_iter and relative_error(warm, cold.matrix) < 1e-6


@pytest.mark.parametrize("method", ["newton", "dykstra", "admm", "factored"])
@pytest.mark.parametrize("options", [{}, {"lower": -0.3, "min_eigenvalue": 0.01}])
def test_no_start_changes_the_answer(method, options):
    A = 1e-5 * workloads.repair_case("uniform", 30)[0]
    options = {name: 1e-5 * value for name, value in options.items()} | {"method": method}
    cold = km.calibrate(A, **options)
    for start in (
        cold,
        km.calibrate(np.eye(30) * 2 - 1e5 * A, method="factored"),
        np.eye(30),
        np.ones((30, 30)),
        A,
        np.zeros((30, 30)),
    ):
        assert relative_error(km.calibrate(A, **options, start=start), cold.matrix) < 2e-6


def test_a_start_may_have_more_columns_than_rows():
    """Mending a lower bound adds a column, even to a full factor."""
    options, widths = {"lower": 0, "method": "factored", "tol": 1e-3}, []
    for seed in range(4):
        noise = workloads.mirrored(np.random.default_rng(seed).standard_normal((150, 150)))
        A = np.kron(np.eye(75), [[1, 0.5], [0.5, 1]]) + 1e-4 * noise
        A[:3, :3] = [[1, 1, 0], [1, 1, 0.3], [0, 0.3, 1]]
        cold = km.calibrate(A, **options)
        widths.append(cold.factor.shape[1])
        assert relative_error(km.calibrate(A, **options, start=cold), cold.matrix) < 4e-3
    assert max(widths) > 150


@pytest.mark.parametrize("method", ["factored", "auto"])
def test_a_flat_tail_of_small_eigenvalues_counts_against_the_tolerance(method, monkeypatch):
    """Each is a fifth of the tolerance, and together they are five times it."""
    for name in ("_ADVANTAGE", "_GLANCE_STEPS"):  # so that "auto" begins with a factor too
        monkeypatch.setattr(choice, name, 0)
    values = np.concatenate([np.full(4, 500.0), np.full(700, 0.2), -np.geomspace(1, 30, 196)])
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((900, 900)))[0]
    A, exact, start = ((axes * values * (values > cut)) @ axes.T for cut in (-np.inf, 0, 1))
    result = km.calibrate(A, diagonal=None, method=method, tol=1e-3, start=start)
    assert result.converged and relative_error(result, exact) < 2e-3


def test_start_is_aligned_and_rescaled():
    names, sizes = [f"v{i}" for i in range(50)], np.geomspace(1e-3, 1e3, 50)
    A = pd.DataFrame(workloads.repair_case("uniform", 50)[0] * np.outer(sizes, sizes), names, names)
    earlier, steps = km.nearest_covariance(A), []
    again = km.nearest_covariance(A, start=earlier.iloc[::-1, ::-1], callback=steps.append)
    np.testing.assert_allclose((again - earlier) / np.outer(sizes, sizes), 0, atol=1e-7)
    assert steps[0].residual < 1e-4


def test_a_bad_or_idle_start():
    A = workloads.repair_case("uniform", 10)[0]
    for start, message in [(np.eye(9), "9 rows"), (np.full((10, 10), np.nan), "not finite")]:
        with pytest.raises(ValueError, match=message):
            km.calibrate(A, start=start)
    with pytest.warns(km.DataWarning, match="start has no effect"):
        km.calibrate(A, start=np.eye(10), method="cyclic")


@pytest.mark.parametrize(("share", "value"), [(0.075, 0), (0.3, 0), (0.075, -0.1)])
def test_many_entries_at_or_beyond_a_bound(share, value):
    rng = np.random.default_rng(0)
    A = workloads.mirrored(rng.uniform(0.05, 0.6, (200, 200)))
    A[workloads.mirrored(rng.random(A.shape)) > 1 - share] = value
    np.fill_diagonal(A, 1)
    result = km.calibrate(A, lower=0)
    assert result.converged and result.matrix.min() >= 0 and result.min_eigenvalue > -1e-12


@pytest.mark.parametrize(("first_residual", "hands_over"), [(1.0, False), (4e-4, True)])
def test_a_pause_after_quick_progress_is_no_stall(first_residual, hands_over):
    residuals = [*np.geomspace(first_residual, 2e-4, 25), *[2e-4] * 20]
    history = [Step(i, 0.0, residual) for i, residual in enumerate(residuals)]
    assert (
        Patience(Costs(1000, 200, binding=0.001, may_round=False), tol=1e-4, first=0)(history)
        == hands_over
    )


def test_a_change_below_tol_does_not_spoil_the_estimate():
    full = np.random.default_rng(0).standard_normal((700, 40))
    X = full.copy()
    X[0, 0] = np.nan
    truth, result = km.affinity(full).matrix, km.affinity(X, tol=1e-3)
    before = np.linalg.norm(km.affinity(X, estimator="pairwise").matrix - truth)
    after = np.linalg.norm(result.matrix - truth)
    assert after < before and result.gain <= before**2 - after**2


@pytest.mark.parametrize("number", range(18))
def test_varied_problems_converge(number):
    problem = workloads.varied_problem(number, largest=130)
    if problem.metric:
        result = km.affinity(problem.values, problem.metric, estimator="calibrated")
    else:
        result = km.calibrate(problem.values, **problem.options)
    size = float(np.linalg.norm(result.matrix))
    assert result.converged
    assert result.min_eigenvalue > -16 * np.finfo(result.dtype).eps * size


@pytest.mark.parametrize(
    "method", [plain_dykstra, accelerated_dykstra, lambda *both: newton(*both, 1e-9)]
)
@pytest.mark.parametrize("before", [1, 2])
def test_a_bound_that_joins_between_two_steps(method, before):
    """Rebuilding X to hand it out rounds differently, and can break a bound that is not listed."""
    A = workloads.repair_case("uniform", 12)[0]
    problem = DualProblem(A, Box(np.array(-0.5), np.array(np.inf), np.ones((12, 2))))
    iterates = method(problem, problem.evaluate(np.zeros(12)))
    point = [next(iterates) for _ in range(before)][-1][0]
    problem.include(np.ones((12, 12), bool))
    assert len(problem.describe(point.multipliers, point.norm, point.norm).values) > len(
        point.values
    )
    for point, _ in islice(iterates, 2000):
        if point.residual_norm < 1e-8:
            break
    assert relative_error(km.calibrate(A, lower=-0.5), problem.matrix) < 1e-6
