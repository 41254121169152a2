"""What is almost surely a mistake is refused with the right call, and sound data is taken."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets

import kernmend as km
import workloads
from kernmend._tables.missing_codes import column_ends
from kernmend._tables.table import as_table
from kernmend.io import read_table
from kernmend.sklearn import ConvexBiclustering, MultiscaleImputer

pytestmark = pytest.mark.filterwarnings("error::kernmend.DataWarning")

DISTANCES = np.array([[0, 0.3, 0.7], [0.3, 0, 0.5], [0.7, 0.5, 0]])
COVARIANCE = np.array([[1e4, 90, 0.09], [90, 1, 5e-5], [0.09, 5e-5, 1e-6]])
CORRELATION = np.array([[1, 0.6, 0.3], [0.6, 1, 0.5], [0.3, 0.5, 1]])
COLUMNS = {
    "returns": lambda rng, n: rng.normal(size=n).round(2),
    "volatile returns": lambda rng, n: np.append(rng.normal(1, 8, n - 2), [-55, 80]).round(2),
    "answers": lambda rng, n: rng.integers(1, 6, n),
    "mostly no": lambda rng, n: np.arange(n) % 5 == 0,
    "ages": lambda rng, n: rng.integers(18, 90, n),
    "heights": lambda rng, n: rng.uniform(0, 3000, n),
}


def coded(kind, code, n=60, count=3, p=7):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    X[:, p // 2] = COLUMNS[kind](rng, n)
    X[rng.choice(n, count, replace=False), p // 2] = code
    X[0, 0] = np.nan
    return X


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("kind", "code", "count"),
    [
        ("returns", -99.99, 3),
        ("returns", -999, 2),
        ("returns", 1e30, 2),
        ("returns", -555, 4),
        ("returns", -9999, 50),
        ("volatile returns", -99.99, 3),
        ("answers", 99, 3),
        ("answers", -7, 2),
        ("answers", -8, 2),
        ("answers", 77, 2),
        ("answers", 88, 4),
        ("ages", -9, 6),
        ("answers", -9, 3),
        ("mostly no", 99, 3),
        ("ages", 999, 2),
        ("ages", -99, 2),
        ("heights", -9999, 3),
        ("heights", -32768, 3),
    ],
)
def test_a_code_is_named_with_its_column(kind, code, count, dtype):
    spelled = f"{code:g}".replace("+", r"\+")
    with pytest.raises(ValueError, match=rf"in column 3, .*--missing {spelled}\)"):
        as_table(coded(kind, code, count=count).astype(dtype))


def test_several_codes_in_one_column():
    X = coded("answers", 98)
    X[1:3, 3], X[3:5, 3] = 99, -999
    with pytest.raises(ValueError, match="--missing -999 --missing 98 --missing 99"):
        as_table(X)


@pytest.mark.parametrize(("n", "p", "code"), [(200_001, 7, -555), (30, 9001, -999)])
def test_a_rare_code_is_found_in_a_large_table(n, p, code):
    X = coded("returns", code, n, 2, p)
    assert_array_equal(column_ends(X), [np.nanmin(X, axis=0), np.nanmax(X, axis=0)])
    with pytest.raises(ValueError, match=f"column {p // 2},"):
        as_table(X)


def test_a_code_in_a_sparse_table():
    with pytest.raises(ValueError, match=r"column 3,.*--missing -999"):
        as_table(sparse.csr_array(coded("answers", -999)), keep_sparse=True)


def test_every_column_with_the_code_is_named():
    X = np.random.default_rng(0).integers(1, 6, (40, 30)).astype(float)
    X[0, :20], X[1, 0], X[:, 29] = 99, 99, np.arange(60, 100)
    names = ", ".join(f"column {j}" for j in range(20))
    with pytest.raises(ValueError, match=f"in {names}, far"):
        as_table(X)


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("typo", [-9999, -99.99, -9, 99, 999, 1e30])
def test_one_far_out_cell_is_no_code(kind, typo):
    assert typo in as_table(coded(kind, typo, count=1)).values


@pytest.mark.parametrize(
    "column",
    [
        [4.99, 9.99, 14.99, 19.99, 99, 99.99],
        [5, 10, 15, 20, 99],
        [9, 19, 29, 49, 999],
        [0, 99],
        [-8, -5, 0, 1, 2, 9],
        [-99, -90, -71, -40],
        [0, 0, 0, 0, 0, 0, 2174, 7688, 41310, 99999],
    ],
)
def test_prices_and_levels_are_no_codes(column):
    X = np.tile(column, 10)[:, None].astype(float)
    assert_array_equal(as_table(X).values, X)


@pytest.mark.parametrize(
    "call",
    [
        lambda X, **options: km.affinity_bounds(X, "cosine", **options),
        lambda X, **options: km.cocluster(X, 9, 9, **options),
        lambda X, **options: km.convex_bicluster(X, 9, 9, **options),
        km.multiscale,
        lambda X, **options: ConvexBiclustering(**options).fit(X),
    ],
)
def test_the_check_can_be_turned_off(call):
    X = np.nan_to_num(coded("returns", -99.99, n=12, p=3))
    with pytest.raises(ValueError, match=r"--missing -99\.99.*check_input=False"):
        call(X)
    call(X, check_input=False)


@pytest.mark.parametrize("estimator", [MultiscaleImputer("mean"), ConvexBiclustering()])
def test_one_new_row_is_judged_beside_the_fitted_ones(estimator):
    X = np.random.default_rng(0).normal(size=(20, 3)) * [1, 1, 200]
    estimator.fit(X).transform([[0, 1000, -99.99]])
    with pytest.raises(ValueError, match="in column 1, far"):
        estimator.transform([[0, -99.99, 0]])


def test_a_code_in_a_matrix():
    with pytest.raises(ValueError, match=r"--missing -99.99"):
        km.nearest_correlation(np.where(CORRELATION == 0.3, -99.99, CORRELATION))
    with pytest.raises(ValueError, match="--missing 999"):
        km.nearest_distances(np.where(DISTANCES == 0.7, 999, DISTANCES))


def test_a_long_table_is_refused():
    ratings = {"userId": [1, 1, 2, 2, 3], "movieId": [7, 9, 7, 8, 9], "rating": [5, 1, 1, 4.5, 2]}
    with pytest.raises(ValueError, match=r"from_long.*--long userId,movieId,rating"):
        km.neighbors(pd.DataFrame(ratings), k=1)


@pytest.mark.parametrize("keys", [None, ("x", "y"), ("row", "col"), ("patient_id", "visit_id")])
def test_a_grid_of_measurements_is_no_long_table(keys):
    grid = np.column_stack([*np.indices((20, 20)).reshape(2, -1), np.sin(np.arange(400))])[3:]
    assert_array_equal(as_table(pd.DataFrame(grid, columns=keys and [*keys, "z"])).values, grid)


def test_a_long_table_may_list_a_cell_twice():
    ratings = {"user_id": [1, 1, 2, 2, 3, 1], "item_id": [7, 9, 7, 8, 9, 7], "stars": [*range(6)]}
    with pytest.raises(ValueError, match="--long user_id,item_id,stars"):
        as_table(pd.DataFrame(ratings))


def test_two_ids_alone_make_no_long_table():
    measured = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3)), columns=[*"xyz"])
    counted = np.arange(12)
    as_table(measured[["x"]].assign(patient_id=counted, site_id=counted % 3))
    as_table(measured.assign(subject_id=counted // 3, visit_id=counted % 3))


def test_one_minus_nine_among_a_few_numbers_is_no_code():
    as_table([[3, 1], [-9, 2], [0, -4], [8, 7], [5, 2]])


def test_distances_with_an_empty_diagonal():
    with pytest.raises(ValueError, match="nearest_distances"):
        km.calibrate(np.where(np.eye(3), np.nan, 1000 * DISTANCES))
    assert_allclose(km.nearest_correlation(np.where(np.eye(3), np.nan, CORRELATION)), CORRELATION)


def test_totals_are_refused_unless_they_may_be_a_variable():
    summing = np.vstack([np.eye(3), np.ones(3)])
    totals, names = summing @ CORRELATION @ summing.T, [*"abc", "Total"]
    for given in (totals, pd.DataFrame(totals, names, names)):
        with pytest.raises(ValueError, match="totals of the others"):
            km.calibrate(given)
    assert_allclose(km.nearest_covariance(totals), totals)
    assert_allclose(km.calibrate(totals, check_input=False), totals)


def test_distances_are_sent_to_their_own_function():
    for repair in (km.calibrate, km.nearest_correlation, km.nearest_covariance, km.shrink_to_valid):
        with pytest.raises(ValueError, match="nearest_distances"):
            repair(DISTANCES + 1e-16 * np.eye(3))
    for call, given in ((km.diagnose, DISTANCES), (km.nearest_covariance, DISTANCES[None])):
        with pytest.raises(ValueError, match="nearest_distances"):
            call(given)
    km.calibrate(DISTANCES, diagonal=None)


def test_covariances_are_sent_to_their_own_function():
    with pytest.raises(ValueError, match="nearest_covariance"):
        km.nearest_correlation([[0.04, 0.018], [0.018, 0.01]])
    with pytest.raises(ValueError, match=r"mixed units.*--covariance"):
        km.calibrate(COVARIANCE)
    valid = km.nearest_covariance(COVARIANCE, min_eigenvalue=1e-6)
    assert_array_equal(km.calibrate(valid).matrix, valid)


@pytest.mark.parametrize("method", ["cyclic", "parallel"])
def test_block_methods_refuse_mixed_units_only_if_they_repair(method):
    valid = np.diag([1e10, 1.0])
    assert_allclose(km.calibrate(valid, method=method).matrix, valid)
    with pytest.raises(ValueError, match="mixed units"):
        km.calibrate([[1e4, 300], [300, 1]], method=method)


def test_diagnose_notices_a_code_for_unknown_entries():
    with pytest.raises(ValueError, match="--missing -999"):
        km.diagnose([[1, -999], [-999, 1]])


@pytest.mark.parametrize("symmetrize", [False, True])
@pytest.mark.parametrize("triangle", [np.triu, np.tril])
def test_a_zero_triangle_is_mirrored(triangle, symmetrize):
    given = triangle(CORRELATION)
    result = km.nearest_correlation(given, symmetrize=symmetrize, overwrite=True)
    assert_allclose([result, given], [CORRELATION] * 2)


@pytest.mark.parametrize("repair", [km.nearest_correlation, km.nearest_covariance])
def test_a_zero_triangle_is_mirrored_in_a_stack(repair):
    stack = [CORRELATION, np.triu(CORRELATION), np.tril(CORRELATION)]
    assert_allclose(repair(np.array(stack), symmetrize=True), [CORRELATION] * 3)


def test_a_triangle_of_zeros_and_blanks_is_mirrored():
    result = km.calibrate([[1, 0.6, 0.3], [0, 1, 0.5], [np.nan, 0, 1]])
    assert_allclose(result.matrix, CORRELATION)


def test_one_stray_entry_is_no_triangle():
    with pytest.raises(ValueError, match="not symmetric"):
        km.calibrate([[1, 0.5, 0], [0, 1, 0], [0, 0, 1]])


def test_what_is_no_table_gets_the_call_that_works(tmp_path):
    for second in (CORRELATION, pd.DataFrame(CORRELATION), CORRELATION.tolist()):
        with pytest.raises(ValueError, match=r"reference=Y"):
            km.affinity(CORRELATION, second)
    with pytest.raises(ValueError, match=r"read_table\('a.csv'\)"):
        km.affinity("a.csv")
    km.calibrate(CORRELATION).save(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as archive, pytest.raises(ValueError, match=r"\.load\("):
        km.calibrate(archive)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_an_anndata_gives_its_table_and_labels(form):
    class AnnData:
        X, obs_names, var_names = form(CORRELATION), pd.Index([*"abc"]), pd.Index([*"xyz"])

    result = km.affinity(AnnData())
    assert list(result.labels) == [*"abc"]
    assert_allclose(result.matrix, km.affinity(CORRELATION).matrix)


def test_a_definite_result_says_so():
    assert ", PSD" in repr(km.calibrate(np.eye(8) + 0.1, method="cyclic"))


def assert_taken(X):
    """Also with holes, on a few rows, and on repeated rows."""
    rng = np.random.default_rng(0)
    as_table(X)
    X = np.asarray(X, float)
    as_table(sparse.csr_array(X[:500]), keep_sparse=True)
    for rows in (slice(30), slice(300), rng.integers(len(X), size=min(len(X), 2000))):
        as_table(np.where(rng.random(X[rows].shape) < 0.3, np.nan, X[rows]))


@pytest.mark.parametrize(
    "name", ["iris", "digits", "wine", "breast_cancer", "diabetes", "linnerud"]
)
def test_no_refusal_of_scikit_learns_data(name):
    bunch = getattr(datasets, f"load_{name}")(as_frame=True)
    assert_taken(bunch.data)
    assert_taken(bunch.frame)
    km.nearest_correlation(bunch.data.corr().fillna(0))
    km.nearest_covariance(bunch.data.cov())


@pytest.mark.parametrize(("n", "p"), [(12, 3), (50, 4), (5000, 3), (40, 3000), (500, 1000)])
@pytest.mark.parametrize("zeros", [0.3, 0.7, 0.97])
def test_no_refusal_of_zero_inflated_counts(n, p, zeros):
    rng = np.random.default_rng(0)
    means = rng.lognormal(2, 2, p)
    counts = rng.negative_binomial(0.7, 0.7 / (0.7 + means), (n, p)) * (rng.random((n, p)) > zeros)
    for X in (counts, np.log1p(counts), rng.poisson(means, (n, p)) * (counts > 0)):
        as_table(X)
        as_table(sparse.csr_array(X), keep_sparse=True)


@pytest.mark.parametrize("exponent", [1.2, 1.5, 2, 3])
@pytest.mark.parametrize(("n", "p"), [(12, 5000), (60, 2000), (2000, 30)])
def test_no_refusal_of_heavy_tails(exponent, n, p):
    rng = np.random.default_rng(0)
    counts = rng.zipf(exponent, (n, p))
    for X in (counts, counts - 1, counts * rng.choice([-1, 1], (n, p))):
        as_table(X)
        as_table(sparse.csr_array(X), keep_sparse=True)


@pytest.mark.parametrize("name", sorted(set(workloads.SOURCES) - {"invalid correlations"}))
def test_no_refusal_of_the_projects_data(name):
    path = workloads.path(name)
    if name == "ratings":
        tables = [workloads.ratings()[0]]
    elif path.is_dir():
        tables = [pd.read_csv(file).select_dtypes("number") for file in path.glob("*.csv")]
    elif path.suffix == ".csv":
        tables = [read_table(path).labelled()]
    else:
        with np.load(path) as stored:
            arrays = [stored[key] for key in stored]
        tables = [a[:10_000] for a in arrays if a.ndim == 2 and a.dtype.kind in "biuf"]
    for table in tables:
        assert_taken(table)
    assert tables


def test_no_refusal_of_the_projects_matrices():
    for path in workloads.path("invalid correlations").glob("*.npz"):
        with np.load(path) as stored:
            km.nearest_correlation(stored["A"][:100, :100])
