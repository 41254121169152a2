import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import kernmend as km

ROWS, COLUMNS = np.arange(60) % 4, np.arange(45) % 3
BLOCKS = np.array([[0, 4, 8], [8, 0, 4], [4, 8, 0], [8, 8, 8]])[ROWS][:, COLUMNS]


def noisy_blocks():
    rng = np.random.default_rng(0)
    X = 100 + BLOCKS + rng.normal(scale=0.5, size=BLOCKS.shape)
    return np.where(rng.random(X.shape) < 0.2, np.nan, X)


@pytest.mark.parametrize("standardize", [False, True])
def test_planted_blocks_are_found_in_the_tables_units(standardize):
    frame = pd.DataFrame(noisy_blocks()).add_prefix("c").add_prefix("r", axis=0)
    found = km.multiscale(frame, standardize=standardize).coclustering(4, 3)
    assert found.row_labels.equals(pd.Series(ROWS, frame.index))
    assert found.column_labels.equals(pd.Series(COLUMNS, frame.columns))
    assert found.filled.where(frame.notna()).equals(frame)
    assert np.abs(found.smooth.to_numpy() - 100 - BLOCKS).mean() < 0.6
    assert found.converged


@pytest.mark.parametrize("wanted", [(1, 1), (2, 45), (9, 7), (60, 45)])
def test_blocks_are_as_many_as_asked_for_and_hold_their_means(wanted):
    X = noisy_blocks()
    found = km.multiscale(X).coclustering(*wanted)
    assert (found.n_row_clusters, found.n_column_clusters) == wanted
    i, j = np.argwhere(np.isfinite(X))[0]
    block = np.ix_(
        found.row_labels == found.row_labels[i], found.column_labels == found.column_labels[j]
    )
    np.testing.assert_allclose(found.smooth[block], np.nanmean(X[block]))
    error = np.nansum((X - found.smooth) ** 2) / np.nanvar(X) / 2
    assert found.objective == pytest.approx(error, abs=1e-9)


def test_blocks_are_found_under_noise_as_large_as_their_differences():
    rng = np.random.default_rng(0)
    X = np.where(rng.random(BLOCKS.shape) < 0.3, np.nan, rng.normal(BLOCKS, 4))
    found = km.multiscale(X).coclustering(4, 3)
    assert adjusted_rand_score(ROWS, found.row_labels) > 0.85
    assert adjusted_rand_score(COLUMNS, found.column_labels) > 0.85


def test_it_outlasts_a_change_of_the_table_and_a_pickle():
    X = noisy_blocks()
    sweep = km.multiscale(X)
    X[:] = 0
    filled = pickle.loads(pickle.dumps(sweep)).coclustering(4, 3).filled
    assert np.abs(filled - 100 - BLOCKS).max() < 3
    with pytest.raises(ValueError, match="n_row_clusters must be from 1 to 60"):
        sweep.coclustering(61, 3)
