import numpy as np
import pandas as pd
import polars as pl
import pytest
from calibration_cases import METRICS, binary_table, relative_error
from scipy import sparse
from sklearn.decomposition import KernelPCA
from sklearn.metrics.pairwise import cosine_similarity

import kernmend as km

pytestmark = pytest.mark.filterwarnings("ignore::kernmend.DataWarning")


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kernel_pca_accepts_the_result(metric, dtype):
    result = km.affinity(binary_table(450, p=120, dtype=dtype)[0], metric, estimator="calibrated")
    assert result.converged and result.is_psd and result.matrix.dtype == dtype
    assert np.isfinite(KernelPCA(kernel="precomputed").fit_transform(result.matrix)).all()
    assert km.diagnose(result.matrix).is_psd


def test_complete_data_gives_the_ordinary_affinity():
    X = np.random.default_rng(0).standard_normal((30, 4))
    np.testing.assert_allclose(km.affinity(X), cosine_similarity(X), atol=1e-14)
    np.testing.assert_allclose(km.affinity(X, "pearson", between="columns"), np.corrcoef(X.T))
    assert km.affinity(X, bounds=(0, None)).matrix.min() == 0
    assert km.affinity(X, min_eigenvalue=0.1).min_eigenvalue > 0.0999


def test_a_complete_table_has_no_unknown_entry_to_leave_free():
    X = np.random.default_rng(0).standard_normal((3000, 4))
    result = km.affinity(X, unknown="free", memory_limit="50MB")  # too little for a solver
    assert result.converged and result.n_iter == 0


@pytest.mark.parametrize("metric", METRICS)
def test_undefined_pairs_are_counted_and_named_in_one_warning(metric):
    X = pd.DataFrame(binary_table(12, observed=0.9)[0], index=list("abcdefghijkl"))
    X.loc["c"] = X[7] = np.nan
    for estimator in ("pairwise", "calibrated"):
        with pytest.warns(km.DataWarning, match=r"11 pairs.*'a', 'c'.*row 'c', column 7") as caught:
            result = km.affinity(X, metric, estimator=estimator)
        assert len(caught) == 1 and result.n_undefined == 11
        assert np.isnan(result.matrix[0]).sum() == (estimator == "pairwise")
    assert np.isfinite(result.matrix).all()


def test_a_row_of_zeros_is_named():
    X = binary_table(6, observed=0.9)[0]
    X[4] = 0
    with pytest.warns(km.DataWarning, match="No pair is defined for row 4"):
        assert km.affinity(X, estimator="calibrated").is_psd
    with pytest.warns(km.DataWarning, match="row 4 is all zero"):
        assert km.diagnose(km.affinity(X).matrix).is_psd


def test_trivial_tables():
    np.testing.assert_array_equal(km.affinity([[1, 2]]), [[1]])
    np.testing.assert_array_equal(km.affinity([[1], [-2]]), [[1, -1], [-1, 1]])
    empty = np.full((3, 2), np.nan)
    with pytest.warns(km.DataWarning, match="Nothing is observed"):
        np.testing.assert_array_equal(km.affinity(empty, estimator="calibrated"), np.eye(3))
    with pytest.raises(ValueError, match="no observed cell"):
        km.affinity(empty)


@pytest.mark.parametrize("metric", ["cosine", "jaccard"])
@pytest.mark.parametrize("limit", ["9MB", "14MB"])
def test_a_memory_limit_changes_the_storage_but_not_the_answer(metric, limit):
    X = binary_table(700, p=100, observed=0.4)[0]
    result = km.affinity(X, metric, memory_limit=limit, unknown=0)
    assert result.method == "factored" and result.converged and result.matrix.dtype == np.float64
    expected = km.affinity(X, metric, method="newton", unknown=0)
    assert relative_error(result, expected.matrix) < 3e-4 and km.diagnose(result.matrix).is_psd
    assert result.distance == pytest.approx(expected.distance, rel=1e-3)


def test_tight_bounds_are_met():
    X = binary_table(40, observed=0.9)[0]
    lower, upper = km.affinity_bounds(X, "jaccard")
    result = km.affinity(X, "jaccard", bounds="tight").matrix
    assert (lower <= result).all() and (result <= upper).all()


def test_sparse_input_and_labels():
    X = binary_table(20, observed=0.8)[0]
    np.testing.assert_allclose(km.affinity(sparse.csr_array(X)), km.affinity(X), atol=1e-8)
    names = [f"f{j}" for j in range(60)]
    for frame in (pd.DataFrame(X, columns=names), pl.DataFrame(X, schema=names)):
        result = km.affinity(frame, "inner", between="columns")
        assert list(result.labels) == list(result.to_frame().columns) == names


def test_pairwise_neighbours_put_undefined_pairs_last():
    with pytest.warns(km.DataWarning):
        result = km.affinity([[1, None], [None, 1], [-1, 1]], estimator="pairwise")
    indices, values = result.neighbors(2)
    np.testing.assert_array_equal(indices[0], [2, 1])
    np.testing.assert_array_equal(values[0], [-1, np.nan])
    assert not result.is_psd


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "hamming"}, "metric must be one of"),
        ({"estimator": "pairwise", "min_eigenvalue": 0.1}, "needs estimator='calibrated'"),
        ({"bounds": (0, 1), "lower": 0}, "not both"),
        ({"bounds": 3}, "bounds must be"),
        ({"tolerance": 1}, "unexpected keyword argument 'tolerance'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        km.affinity(np.eye(3), **options)


@pytest.mark.long
def test_mnist_error_falls_to_a_third(workloads):
    X, full, _ = workloads.mnist(2000, 0.3)
    truth = workloads.shared_feature_affinity(full, "cosine")
    assert workloads.msd(km.affinity(X, estimator="calibrated"), truth) < 6.3e-3


def test_tight_bounds_keep_to_the_memory_limit():
    X = np.random.default_rng(0).random((2000, 5)) < 0.5
    with pytest.raises(MemoryError, match=r"2,000 x 2,000 pairs.*only 30 MB.*bounds='range'"):
        km.affinity(X, "jaccard", bounds="tight", memory_limit="30MB")


def test_empty_rows_beyond_those_named_are_counted_with_the_rows():
    X = np.random.default_rng(0).random((20, 4))
    X[:7], X[:, 3] = np.nan, np.nan
    with pytest.warns(km.DataWarning, match=r"row 4 and 2 more, column 3\."):
        km.affinity(X)
