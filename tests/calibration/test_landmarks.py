"""Passes on a surrogate, with so few landmarks that small inputs show what large ones would."""

import contextlib
import functools
import tracemalloc
import warnings

import numpy as np
import pytest
from calibration_cases import relative_error, stop_at

import kernmend as km
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.rounded import rounded_product
from kernmend._core.progress import Monitor
from kernmend._repair.factored import landmarks
from kernmend._repair.factored.rounded_surrogate import RoundedSurrogate
from kernmend._repair.factored.search import FactorSearch
from kernmend._repair.factored.surrogate import Surrogate
from kernmend._repair.solving import choice
from kernmend._repair.solving.costs import Costs
from kernmend._repair.solving.glance import glance
from kernmend._repair.solving.run import SolverRun
from kernmend._repair.statement.box import Box

pytestmark = pytest.mark.filterwarnings("ignore::kernmend.DataWarning")
N = 2000


@pytest.fixture(autouse=True)
def few_landmarks(monkeypatch):
    monkeypatch.setattr(landmarks, "SMALLEST", 500)
    monkeypatch.setattr(landmarks, "MOST_LANDMARKS", 256)
    monkeypatch.setattr(Costs, "by_passes", lambda *_: 0)


@pytest.fixture
def products(monkeypatch):
    """The widths of the passes, less the thin ones with which `auto` looks around."""
    widths, glancing = [], []

    def unseen(*arguments):
        glancing.append(True)
        try:
            return glance(*arguments)
        finally:
            glancing.clear()

    def rounded(matrix, factor):
        widths.append(factor.shape[1])
        return rounded_product(matrix, factor)

    monkeypatch.setattr(choice, "glance", unseen)
    monkeypatch.setattr("kernmend._repair.factored.surrogate.rounded_product", rounded)
    for kind in (ComputedMatrix, DenseMatrix):

        def counted(self, factor, multiply=kind.multiply):
            widths.extend([factor.shape[1]] * (not glancing))
            return multiply(self, factor)

        monkeypatch.setattr(kind, "multiply", counted)
    return widths


@functools.cache
def table(case, n=N):
    rng = np.random.default_rng(0)
    classes = rng.integers(6, size=n)
    centres = rng.standard_normal((6, 24)) + 1
    X = centres[np.sort(classes) if case == "sorted" else classes]
    X = X + 0.4 * rng.standard_normal(X.shape)
    observed = rng.uniform(0.2, 0.95, (n, 1)) if case == "uneven" else 0.6
    observed = 0.12 if case == "sparse" else observed
    if case == "odd group":  # on features of its own, where all other rows are zero
        X = np.hstack([X, np.zeros((n, 8))])
        X[-n // 1000 :] = np.arange(32) >= 24
    if case == "no structure":
        X = rng.standard_normal((n // 3, 1500))
    if case == "binary":
        X = X > 1.1
    return np.where(rng.random(X.shape) < observed, X, np.nan).astype(np.float32)


@functools.cache
def exact(case, metric="cosine", n=N):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(landmarks, "SMALLEST", np.inf)
        return km.affinity(table(case, n), metric, tol=5e-5)


@pytest.mark.parametrize("tol", [5e-2, 1e-2, 3e-4])
@pytest.mark.parametrize("case", ["sorted", "odd group", "uneven", "no structure"])
def test_converged_means_within_twice_the_tolerance(case, tol):
    result = km.affinity(table(case), tol=tol)
    assert result.converged and result.is_psd
    assert relative_error(result, exact(case).matrix) < 2 * tol
    np.testing.assert_array_equal(result.matrix.diagonal(), 1)


@pytest.mark.parametrize(
    ("case", "metric"),
    [("plain", "pearson"), ("plain", "rbf"), ("plain", "spearman"), ("binary", "jaccard")],
)
def test_other_metrics_keep_their_bounds_with_few_products(case, metric, products):
    reference = exact(case, metric, 900).matrix
    for tol in (5e-2, 1e-3):
        products.clear()
        result = km.affinity(table(case, 900), metric, tol=tol)
        assert result.converged and relative_error(result, reference) < 2 * tol
        assert len(products) <= 12  # exact steps take over 30
    unclipped = result.factor @ result.factor.T + np.diag(result.extra_diagonal)
    np.testing.assert_allclose(unclipped, result.matrix, atol=1e-5)  # so it is PSD


def test_an_inner_product_is_not_cut_short():
    X = table("plain", 600)
    reference = km.affinity(X, "inner", method="newton")
    result = km.affinity(X, "inner", method="factored", tol=2e-2)
    assert result.converged and relative_error(result, reference.matrix) < 4e-2


def test_tol_decides_how_many_passes_run(products):
    counts = []
    for tol in (0.1, 1e-2, 1e-4):
        products.clear()
        result = km.affinity(table("plain"), tol=tol)
        counts.append(len(products))
        assert 0.5 * exact("plain").gain < result.gain < 1.01 * exact("plain").gain or tol == 0.1
        assert result.gain > 0 and not result.gain_certified and "gain about" in repr(result)
    assert 0 == counts[0] < counts[1] < counts[2] <= 7


def test_a_loose_tolerance_reads_no_tile_and_says_that_it_estimates(monkeypatch):
    X = table("uneven")
    monkeypatch.setattr(ComputedMatrix, "tile", None)
    with pytest.warns(km.DataWarning, match=r"About [\d,]+ pairs of the estimate are undefined"):
        result = km.affinity(X, tol=0.2)
    assert result.converged and result.n_iter == 1
    assert result.n_undefined == pytest.approx(exact("uneven").n_undefined, rel=0.3)


@pytest.mark.parametrize(("tol", "seed"), [(1e-2, 0), (1e-2, 1), (0.1, 0)])
@pytest.mark.long
def test_the_mean_at_which_many_undefined_pairs_start_is_within_the_tolerance(tol, seed):
    result = km.affinity(table("sparse"), tol=tol, random_state=seed)
    assert result.converged and relative_error(result, exact("sparse").matrix) < 2 * tol
    assert (result.n_undefined == exact("sparse").n_undefined) == (tol < 0.1)


def test_a_row_with_nothing_observed_is_counted_and_named_from_a_sample():
    X = np.where(np.isnan(table("plain")), 1, table("plain"))
    X[1234] = np.nan
    with pytest.warns(km.DataWarning, match="1,999 pairs.*1234"):
        assert np.isfinite(km.affinity(X, tol=0.1).factor).all()


@pytest.mark.parametrize("kind", ["array", "file", "float64 in little memory"])
def test_a_given_matrix_takes_the_same_path(kind, products, tmp_path):
    A, options = km.affinity(table("plain"), estimator="pairwise").matrix, {"tol": 3e-4}
    options["unknown"] = "mean"
    if kind == "file":
        np.save(tmp_path / "A.npy", A)
        A, options["memory_limit"] = tmp_path / "A.npy", A.nbytes
    elif kind != "array":
        A, options["memory_limit"] = A.astype(float), 2 * A.nbytes
    reference = exact("plain").matrix
    products.clear()
    result = km.calibrate(A, **options)
    assert result.converged and relative_error(result, reference) < 6e-4 and len(products) <= 7


@pytest.mark.parametrize(("case", "metric"), [("plain", "cosine"), ("binary", "jaccard")])
@pytest.mark.parametrize("stop", [1, 3])
def test_a_stopped_run_is_valid_and_resumes(case, metric, stop, tmp_path):
    X, options = table(case, 900), {"tol": 3e-4, "checkpoint": tmp_path / "run.npz"}
    early = km.affinity(X, metric, callback=stop_at(stop), **options)
    assert not early.converged and early.n_iter == stop
    unclipped = early.factor @ early.factor.T + np.diag(early.extra_diagonal)
    np.testing.assert_allclose(unclipped, early.matrix, atol=1e-5)
    result = km.affinity(X, metric, **options)
    assert result.converged and result.history[:stop] == early.history
    assert relative_error(result, exact(case, metric, 900).matrix) < 6e-4


def test_a_checkpoint_of_exact_steps_resumes_at_a_size_for_landmarks(monkeypatch, tmp_path):
    options = {"checkpoint": tmp_path / "run.npz", "tol": 3e-4}
    with monkeypatch.context() as patch:
        patch.setattr(landmarks, "SMALLEST", np.inf)
        km.affinity(table("plain"), callback=stop_at(5), **options)
    result = km.affinity(table("plain"), **options)
    assert result.converged and relative_error(result, exact("plain").matrix) < 6e-4


def test_exact_steps_take_over_from_passes_that_do_not_help(monkeypatch):
    monkeypatch.setattr(Surrogate, "correct", lambda *_: None)
    result = km.affinity(table("plain"), tol=3e-4)
    assert result.converged and relative_error(result, exact("plain").matrix) < 6e-4


def test_float64_reaches_its_tighter_default():
    A = km.affinity(table("plain", 900), estimator="pairwise").matrix.astype(float)
    A[np.isnan(A)] = 0.5
    result = km.calibrate(A, method="factored")
    assert result.converged
    assert relative_error(result, km.calibrate(A, method="newton", tol=1e-8).matrix) < 2e-6


def test_an_earlier_result_saves_passes(products):
    earlier = km.affinity(table("plain"), tol=3e-4)
    cold = len(products)
    result = km.affinity(table("plain"), tol=3e-4, start=earlier)
    assert result.converged and len(products) - cold < cold
    assert relative_error(result, exact("plain").matrix) < 6e-4


def test_a_first_rank_that_is_too_low_grows():
    result = km.affinity(table("plain"), tol=3e-4, method_options={"rank": 8})
    assert result.converged and relative_error(result, exact("plain").matrix) < 6e-4


def test_threads_change_the_result_by_far_less_than_tol():
    one, two = (km.affinity(table("plain"), tol=1e-2, n_threads=k) for k in (1, 2))
    assert relative_error(one, two.matrix) < 1e-4


@pytest.mark.parametrize(
    ("case", "metric", "tol"),
    [("plain", "cosine", 0.1), ("plain", "cosine", 1e-3), ("binary", "jaccard", 5e-2)],
)
@pytest.mark.parametrize("limit", [16e6, 30e6])
@pytest.mark.long
def test_the_memory_limit_holds(case, metric, tol, limit):
    X = table(case, 3000)
    tracemalloc.start()
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(MemoryError):
        km.affinity(X, metric, tol=tol, memory_limit=limit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= limit


def test_a_surrogate_stays_symmetric_and_exact_on_what_the_last_pass_covered():
    rng = np.random.default_rng(0)
    A = rng.standard_normal((60, 60))
    A += A.T
    surrogate = Surrogate(DenseMatrix(A, 1), rng.random((60, 5)), rng.random(5), rng.random(60))
    for _ in range(5):  # from the fourth correction on it has to forget
        block = rng.standard_normal((60, 4))
        surrogate.correct(block.copy(), 4, 0.0, 12)
        whole = surrogate.columns(np.arange(60))
        np.testing.assert_allclose(whole, whole.T, atol=1e-10)
        np.testing.assert_allclose(whole @ block, A @ block, atol=1e-10)
        assert surrogate.n_covered <= 12


@pytest.mark.parametrize("seed", [0, 4])
def test_rows_of_very_unequal_size_are_as_accurate_as_claimed(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((480, 3)) @ rng.standard_normal((3, 20)) / 3**0.5
    X = (X + 0.5 * rng.standard_normal(X.shape)) * 10 ** rng.uniform(-2, 2, (480, 1))
    X[rng.random(X.shape) < 0.4] = np.nan
    result = km.affinity(X.astype(np.float32), "inner", method="factored")
    reference = km.affinity(X, "inner", method="newton", tol=1e-8).matrix
    assert result.converged and relative_error(result, reference) < 2e-4


@pytest.mark.parametrize("n_odd", [1, 6])
def test_odd_rows_get_the_columns_that_they_lack(n_odd):
    rng, n = np.random.default_rng(0), 120
    factor = np.hstack([rng.standard_normal((n, 3)), np.zeros((n, 13))])
    factor /= np.linalg.norm(factor, axis=1, keepdims=True)
    A = 1.2 * factor @ factor.T
    A[:n_odd], A[:, :n_odd], A[:n_odd, :n_odd] = 0, 0, 1
    np.fill_diagonal(A, 1)
    box = Box(np.array(-np.inf), np.array(np.inf), np.ones((n, 2)))
    run = SolverRun(1e-5, None, Monitor("test"))
    search = FactorSearch(DenseMatrix(A, 1), np.square(A).sum(), box, None, run)
    # With three columns the odd rows end in a local minimum, as they cannot have their own.
    search.begin(factor[:, :3].copy())
    for _ in range(80):
        search.descent.step()
    search.begin(np.hstack([search.descent.point.factor, 1e-5 * rng.standard_normal((n, 13))]))
    assert search.confirm(0.0, run.tol) > run.tol
    search.relax(run.tol, 60)
    factor = search.descent.point.factor
    np.testing.assert_allclose(factor @ factor.T, km.calibrate(A).matrix, atol=1e-3)


@pytest.mark.parametrize("case", ["plain", "odd group", "uneven"])
def test_rounded_steps_on_the_surrogate_are_as_exact(case, monkeypatch):
    reference, calls, multiply = exact(case).matrix, [], RoundedSurrogate.multiply
    monkeypatch.setattr(Costs, "rounding_pays", lambda costs: costs.may_round)
    monkeypatch.setattr(RoundedSurrogate, "multiply", lambda *a: calls.append(1) or multiply(*a))
    result = km.affinity(table(case), tol=3e-4)
    assert calls and result.converged and relative_error(result, reference) < 2 * 3e-4
