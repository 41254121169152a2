"""The searches agree with a full sort."""

import numpy as np
import pytest

from kernmend._core.matrices.dense import DenseMatrix
from kernmend._search import ranking, tree

N = 30


def by_sorting(matrix, k, last):
    demoted = np.broadcast_to(np.isin(np.arange(N), last), matrix.shape)
    return np.lexsort((-matrix, demoted, np.eye(N)))[:, :k]


@pytest.mark.parametrize("k", [1, 12, N - 3, N - 1])
@pytest.mark.parametrize("last", [[], [0, 7, 8]])
@pytest.mark.parametrize("tiled", [False, True])
def test_numbers_come_first_then_undefined_pairs_then_the_last_rows(k, last, tiled):
    rng, last = np.random.default_rng(0), np.array(last, np.intp)
    matrix = np.where(rng.random((N, N)) < 0.4, np.nan, rng.random((N, N)))
    matrix += matrix.T
    if tiled:
        found = ranking.largest_in_tiles(
            lambda i, j: matrix[i, j], range(N), N, k, (7, 9), last=last
        )
    else:
        found = ranking.largest_per_row(DenseMatrix(matrix, 1), k, last)
    expected = by_sorting(matrix, k, last)
    np.testing.assert_array_equal(found[0], expected)
    np.testing.assert_array_equal(found[1], np.take_along_axis(matrix, expected, 1))


@pytest.mark.parametrize("queries", [range(200), range(150, 200)])
@pytest.mark.parametrize("crowded_share", [0, 1])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_the_tree_counts_each_row_s_variance(queries, crowded_share, offset, monkeypatch):
    monkeypatch.setattr(tree, "_CROWDED_SHARE", crowded_share)
    monkeypatch.setattr(tree, "_MOST_HITS_PER_NEIGHBOUR", 10)
    rng = np.random.default_rng(0)
    points, variances, candidates = (
        rng.random((200, 3)) + offset,
        rng.random(200) / 20,
        np.arange(5, 150),
    )
    squares = np.sum((points[:, None] - points) ** 2, axis=2) + np.add.outer(variances, variances)
    np.fill_diagonal(squares, np.inf)
    squares = squares[queries][:, candidates]
    indices, found = tree.Tree(points, variances, queries, candidates, 4).nearest(1)
    np.testing.assert_array_equal(indices, candidates[squares.argsort()[:, :4]])
    np.testing.assert_allclose(found, np.sort(squares)[:, :4])
