"""Each instruction set gives what the plain one gives. Sizes leave partial vectors and blocks."""

import warnings
from functools import cache

import numpy as np
import pytest
from scipy import sparse

import kernmend as km
from kernmend._coclustering.blocks import Blocks
from kernmend._coclustering.penalties import Linear
from kernmend._ext import dual, factors, forest, fusion, runtime, tile_passes, tiles
from kernmend._search.graphs import Graph


def values(shape, dtype, holes=0.0, seed=0):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(shape) < holes, np.nan, rng.normal(size=shape)).astype(dtype)


def graph(n):
    rng = np.random.default_rng(n)
    return Graph.from_edges(n, *rng.integers(n, size=(2, 3 * n)), rng.random(3 * n))


def pairwise(X, metrics):
    with warnings.catch_warnings(action="ignore", category=km.DataWarning):
        return [km.affinity(X, metric, estimator="pairwise").matrix for metric in metrics.split()]


def dense_pairs(dtype):
    X = values((21, 83), dtype, holes=0.2)
    X[:2] = X[2] + 1e-3 * X[:2]  # close rows are summed again
    return pairwise(X, "cosine inner pearson rbf gower spearman")


def sparse_pairs(dtype):
    return pairwise(sparse.csr_array(values((21, 40), dtype, holes=0.1).clip(0)), "cosine rbf")


def binary_pairs(dtype):
    return pairwise(np.sign(values((21, 83), dtype, holes=0.2).clip(0)), "jaccard pearson")


def row_summaries(dtype):
    tile, out, unknown = values((3, 150), dtype, 0.1), np.empty((3, 5)), np.zeros((1, 150), "i4")
    tile_passes.summarise_rows(tile, out, unknown)
    tile_passes.replace_nan(tile, 7)
    return out, unknown, tile


def summed_distances(dtype):
    stack, out = values((2, 37, 5), dtype), np.zeros((37, 37))
    tiles.add_distances(stack, stack, out, False, True, 1)
    return [out]


def placed_rows(dtype):
    rows, shifts, scratch = values((9, 37), dtype), np.empty(9), np.empty((1, 74), dtype)
    factors.place_rows(
        rows, np.arange(1, 38, dtype=dtype), np.linspace(-0.2, 1, 9), shifts, scratch
    )
    return rows, shifts


def fused_blocks(dtype):
    graphs, X = (graph(45), graph(27)), values((45, 27), float, holes=0.3)
    cells = Blocks.of_cells(X, values(X.shape, float, seed=1), graphs, 1, dtype)
    blocks = cells.merged(graphs[0].weights < 0.05, graphs[1].weights < 0.1)
    sides = blocks.rows.graph, blocks.columns.graph
    relaxed = blocks.values.copy()
    conductances = [side.weights[side.edge_ids].astype(dtype) for side in sides]
    fusion.relax(relaxed, blocks, *conductances, fusion.workspace(relaxed), 3, 1)
    return relaxed, blocks.objective((2, 3), Linear(), blocks.lengths())


def dual_steps(dtype):
    flows = []
    for side, width in (graph(21), 13), (graph(13), 21):
        flows.append(dual.Flows(side, np.full(len(side.weights), 0.03), width, 2))
        flows[-1].radii = side.weights
    ascent = dual.DualAscent(*flows, 1)
    ascent.restart(values((21, 13), dtype))
    ascent.run(4)
    return [ascent.shift]


def tree(dtype):
    features, sums = values((60, forest.FEATURE_MULTIPLE), dtype).round(), np.zeros((2, 9, 1))
    forest.Forest(features, values((60, 1), dtype), features[:9], sums, 5, 0.0).add_tree(1)
    return [sums]


CASES = [
    (case, dtype)
    for dtype in (np.float32, np.float64)
    for case in (
        dense_pairs,
        sparse_pairs,
        binary_pairs,
        row_summaries,
        summed_distances,
        placed_rows,
        fused_blocks,
        dual_steps,
    )
] + [(tree, np.float32)]


@cache
def plain_result(case, dtype):
    before = runtime.current_path()
    runtime.use_path("plain")
    try:
        return case(dtype)
    finally:
        runtime.use_path(before)


@pytest.mark.parametrize(("case", "dtype"), CASES)
@pytest.mark.parametrize("each_path", runtime.PATHS[1:], indirect=True)
def test_agrees_with_the_plain_path(each_path, case, dtype):
    for got, expected in zip(case(dtype), plain_result(case, dtype), strict=True):
        tolerance = 1000 * np.finfo(dtype).eps * np.nanmax(np.abs(expected))
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance)


def test_show_config_names_the_path(each_path, capsys):
    km.show_config()
    assert f"Instruction set: {each_path} " in capsys.readouterr().out


def test_the_environment_chooses_a_path(each_path, monkeypatch):
    monkeypatch.setenv("KERNMEND_SIMD", each_path.upper())
    assert runtime.path_from_environment() == each_path
    monkeypatch.setenv("KERNMEND_SIMD", "")
    assert runtime.path_from_environment() == runtime.PATHS[-1]


def test_an_unknown_path_is_refused(monkeypatch):
    monkeypatch.setenv("KERNMEND_SIMD", "sse9")
    with pytest.raises(ValueError, match=r"KERNMEND_SIMD is 'sse9'.*plain"):
        runtime.path_from_environment()
