"""The model estimator as users reach it."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from model_cases import KINDS, assert_valid, dense, fit, hide, msd, ordinary, structured
from scipy import sparse
from sklearn.decomposition import KernelPCA

import kernmend as km
from kernmend._similarity.model import layout
from kernmend._tables.cells import sparse_rows


def model(X, metric="cosine", **options):
    return km.affinity(X, metric, estimator="model", **options)


@pytest.mark.parametrize(("metric", "binary"), KINDS)
def test_kernel_pca_accepts_it_and_it_beats_calibration_on_structured_data(metric, binary):
    full = structured(120, binary=binary)
    X = hide(full, 0.5)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result = model(X, metric)
    assert (result.method, result.is_psd, result.gain) == ("model", True, None)
    assert_valid(result.matrix, metric)
    KernelPCA(kernel="precomputed").fit(result.matrix)
    calibrated, truth = (
        km.affinity(X, metric, estimator="calibrated"),
        ordinary(full, metric, result.gamma),
    )
    assert result.gamma == calibrated.gamma
    assert msd(result.matrix, truth) < msd(calibrated.matrix, truth)


def test_labels_nulls_and_columns():
    X = hide(structured(30, 60), 0.7)
    frame = pd.DataFrame(X, columns=[f"c{j}" for j in range(60)]).astype("Float64")
    result = model(frame, "pearson", between="columns", random_state=5).to_frame()
    assert list(result.index) == list(result.columns) == list(frame.columns)
    np.testing.assert_allclose(result, dense(fit(X.T, "pearson", random_state=5)), atol=1e-12)


def test_one_warning_names_what_was_assumed():
    frame = pd.DataFrame(hide(structured(30, 8), 0.8), columns=list("abcdefgh")).rename(
        "r{}".format
    )
    frame.iloc[4], frame.iloc[9], frame["c"] = np.nan, 0.0, np.nan
    with pytest.warns(km.DataWarning, match="row 'r4', column 'c'.*29 pairs.*row 'r9'") as caught:
        result = model(frame)
    assert len(caught) == 1
    assert result.n_undefined == 29
    assert_valid(result.matrix, "cosine")


def test_only_two_empty_sets_are_undefined_for_jaccard():
    with pytest.warns(km.DataWarning, match="row 0, row 2 are all zero"):
        assert model([[0, 0], [1, 0], [0, 0]], "jaccard").n_undefined == 1


def test_holes_outside_the_dense_block_follow_their_rows(monkeypatch):
    monkeypatch.setattr(layout, "_SMALL_BLOCK_CELLS", 0)
    monkeypatch.setattr(layout, "_MOST_BLOCK_COLUMNS", 4)
    rng = np.random.default_rng(0)
    full = rng.poisson(rng.gamma(0.2, 2, (3, 400))[rng.integers(3, size=200)]).astype(float)
    X, truth = hide(full, 0.7), ordinary(full, "cosine")
    by_means = ordinary(np.where(np.isnan(X), np.nanmean(X, axis=0), X), "cosine")
    assert msd(model(sparse_rows(X, "zero")).matrix, truth) < 0.7 * msd(by_means, truth)


@pytest.mark.long
def test_no_square_matrix_is_built_until_it_is_asked_for():
    X = hide(structured(30_000, 3), 0.999).astype(np.float32)
    tracemalloc.start()
    result = model(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.03 * 4 * 30_000**2
    assert result.factor.shape == (30_000, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_overlap": 2}, "min_overlap"),
        ({"bounds": "tight"}, "bounds needs"),
        ({"metric": "jaccard"}, "row 0, column 0"),
        ({"metric": "rbf", "gamma": -1}, "gamma"),
    ],
)
def test_options_that_cannot_apply_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        model(sparse.csr_array(structured(20, 5)), **options)


def test_a_job_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match="The model estimate needs"):
        model(structured(5000, 100), memory_limit="4MB")
