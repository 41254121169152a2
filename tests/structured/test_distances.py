import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from calibration_cases import symmetric_mask
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

import kernmend as km


def between_points(n, metric="euclidean"):
    return squareform(pdist(np.random.default_rng(0).random((n, 3)), metric))


def hide(D, share):
    return np.where(symmetric_mask(len(D), share, np.random.default_rng(1)), np.nan, D)


def lowest_in_pcoa(D):
    centring = np.eye(len(D)) - 1 / len(D)
    values = np.linalg.eigvalsh(-centring @ np.square(D, dtype=float) @ centring / 2)
    return values[0] / values[-1]


def oracle(D, weights):
    gram = cp.Variable(D.shape, PSD=True)
    lengths = cp.outer(cp.diag(gram), np.ones(len(D)))
    squares = lengths + lengths.T - 2 * gram
    misfit = cp.multiply(np.sqrt(weights) * ~np.isnan(D), squares - np.nan_to_num(D**2))
    cp.Problem(cp.Minimize(cp.sum_squares(misfit))).solve("SCS", eps=1e-10)
    return squares.value


@pytest.mark.parametrize("spread", [0, 2])
@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize("metric", ["cityblock", "braycurtis"])
def test_it_agrees_with_cvxpy(metric, share, spread):
    D = hide(between_points(14, metric), share)
    weights = 10 ** squareform(np.random.default_rng(2).uniform(0, spread, 91))
    found = km.nearest_distances(D, weights=weights)
    known = ~np.isnan(D)
    np.testing.assert_allclose(found[known] ** 2, oracle(D, weights)[known], atol=1e-5)
    np.testing.assert_array_equal(found, found.T)
    assert not found.diagonal().any()
    assert lowest_in_pcoa(found) > -1e-14


def test_hidden_distances_between_real_points_are_recovered():
    truth = between_points(50)
    np.testing.assert_allclose(km.nearest_distances(hide(truth, 0.3)), truth, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_euclidean_distances_are_unchanged_and_so_is_a_result(dtype):
    once = km.nearest_distances(between_points(40, "cityblock").astype(dtype))
    assert once.dtype == dtype
    for valid in (once, between_points(40).astype(dtype), np.zeros((3, 3)), np.zeros((1, 1))):
        np.testing.assert_array_equal(km.nearest_distances(valid), valid)


def test_every_form_gives_the_same():
    D = hide(between_points(12, "cityblock"), 0.2)
    expected, names = km.nearest_distances(D), list("abcdefghijkl")
    frame = km.nearest_distances(pd.DataFrame(D, names, names).iloc[:, ::-1])
    assert list(frame.columns) == names[::-1]
    for found in (
        frame[names],
        squareform(km.nearest_distances(squareform(D, checks=False))),
        np.sqrt(km.nearest_distances(D**2, squared=True)),
        km.nearest_distances(np.ma.masked_invalid(D)),
        km.nearest_distances(sparse.csr_array(np.nan_to_num(D))),
        km.nearest_distances(np.where(np.tri(12, k=-1), D, np.nan)),
        km.nearest_distances(D * 1e200) / 1e200,
        km.nearest_distances(D * 1e-200) / 1e-200,
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_row_with_nothing_known_is_named_and_spoils_no_other():
    D = between_points(8, "cityblock")
    expected = km.nearest_distances(D[1:, 1:])
    D[0] = D[:, 0] = np.nan
    with pytest.warns(km.DataWarning, match="No known distance.* 0"):
        found = km.nearest_distances(D)
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[1:, 1:], expected, atol=1e-5)


def test_running_out_of_iterations_leaves_euclidean_distances():
    with pytest.warns(km.ConvergenceWarning, match="raise max_iter"):
        found = km.nearest_distances(between_points(20, "cityblock"), max_iter=2)
    assert lowest_in_pcoa(found) > -1e-14


@pytest.mark.parametrize(
    ("D", "options", "words"),
    [
        ([[1, 0.5], [0.5, 1]], {}, "use calibrate"),
        ([[0, -1], [-1, 0]], {}, r"entry \(0, 1\) is -1"),
        ([[0, np.inf], [np.inf, 0]], {}, r"entry \(0, 1\) is inf"),
        ([[0, 1], [2, 0]], {}, "D is not symmetric"),
        (np.full((3, 3), np.nan), {}, "every distance"),
        ([1, 2], {}, "got 2 numbers"),
        (np.zeros((2, 3)), {}, "D must be square"),
        (np.zeros((50, 50)), {"memory_limit": "100kB"}, "needs .* of memory"),
    ],
)
def test_errors_name_the_cause(D, options, words):
    with pytest.raises(ValueError, match=words):
        km.nearest_distances(D, **options)
