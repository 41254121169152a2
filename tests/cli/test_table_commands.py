"""impute, cocluster, multiscale, cluster and compare give what the library gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import kernmend as km


def test_impute_keeps_text_columns(run, table):
    found = run("impute table.csv --method knn --n-neighbors 3 --no-standardize").frame()
    assert list(found.pop("kind")) == ["x"] * 12 + ["y"] * 12
    expected = km.impute(table, "knn", n_neighbors=3, standardize=False)
    assert_frame_equal(found, expected, check_names=False)


@pytest.mark.long
def test_impute_mice_with_no_options(run, workloads):
    path = workloads.path("mice")
    found, given = run(f"impute {path}").frame(), pd.read_csv(path, index_col=0)
    assert not found.isna().any(axis=None)
    assert_frame_equal(found.where(given.notna()), given)


def test_impute_on_a_graph_from_a_file(run, table):
    graph = pd.DataFrame(np.eye(8, k=1) + np.eye(8, k=-1), table.columns, table.columns)
    graph.to_csv("graph.csv")
    found = run("impute table.csv --method graph --column-graph graph.csv --full-precision").frame()
    assert_allclose(found.drop(columns="kind"), km.impute(table, "graph", column_graph=graph))


def test_impute_ratings(run, tmp_path):
    (tmp_path / "a.svm").write_text("1 1:2 2:4\n0 1:4\n")
    assert run("impute a.svm --method mean --implicit missing").out == "1,2,4\n0,4,4\n"


def test_cocluster(run, table):
    command = "cocluster table.csv --gamma-rows 3 --gamma-columns 0.5"
    expected = km.cocluster(table, 3, 0.5)
    assert_allclose(run(command).frame().drop(columns="kind"), expected.smooth)
    assert_allclose(run(f"{command} --result filled").frame().drop(columns="kind"), expected.filled)
    labels = run(f"{command} --result labels").frame()
    assert_array_equal(labels.loc["row", "cluster"], expected.row_labels)
    assert list(labels.loc["column", "label"]) == list(table.columns)
    assert run(f"{command} --max-iter 1").status == 3
    run(f"{command} --convex").assert_refused("missing")
    run("cocluster table.csv").assert_refused("--gamma-rows")


def test_convex_biclustering(run, table):
    table.fillna(0).to_csv("full.csv")
    found = run("cocluster full.csv --convex --gamma-rows 1 --gamma-columns 1").frame()
    assert_allclose(found, km.convex_bicluster(table.fillna(0), 1, 1).smooth)


def test_multiscale(run, table):
    expected = km.multiscale(table)
    assert_allclose(run("multiscale table.csv").frame(), expected.row_distances)
    found = run("multiscale table.csv --between columns --result affinity").frame()
    assert_frame_equal(found, expected.column_affinity())
    scales = run("multiscale table.csv --result scales").frame()
    assert list(scales["n_row_clusters"]) == [scale.n_row_clusters for scale in expected.scales]
    graph = run("multiscale table.csv --result graph --neighbors 2").frame()
    assert len(graph) == expected.row_graph(2).nnz


@pytest.mark.parametrize("result", ["distances", "affinity"])
def test_multiscale_neighbors(run, table, result):
    sweep = km.multiscale(table)
    far = sweep.row_distances if result == "distances" else -sweep.row_affinity()
    edges = run(f"multiscale table.csv --result {result} --neighbors 1").frame()
    assert list(edges["target"]) == list(far.mask(np.eye(24, dtype=bool)).idxmin(axis=1))


def test_cluster(run, table):
    found = run("cluster table.csv -k 2").frame()
    assert list(found.columns) == ["kind", "cluster"]
    assert list(found["cluster"]) == [0] * 12 + [1] * 12
    found = run("cluster table.csv --n-clusters 3 --between columns").frame()
    assert found["cluster"].to_dict() == km.cluster(table, 3, between="columns").to_dict()


def test_compare(run, table):
    found = run("compare table.csv --task impute --methods mean,em --n-repeats 2").frame()
    mixed = table.assign(kind=np.repeat(["x", "y"], 12))
    expected = km.compare(mixed, "impute", methods=["mean", "em"], n_repeats=2).to_frame()
    assert list(found.index) == list(expected.index)
    assert_allclose(found["error"], expected["error"])


@pytest.mark.parametrize("classes", [["x", "y"], [0, 100]])
def test_compare_takes_classes_out_of_the_data(run, table, classes):
    labels = np.repeat(classes, 12)
    table.assign(kind=labels).to_csv("classes.csv")
    found = run("compare classes.csv --labels kind --methods pairwise,calibrated").frame()
    expected = km.compare(table, labels=labels, methods=["pairwise", "calibrated"]).to_frame()
    assert_allclose(found[["error", "accuracy"]], expected[["error", "accuracy"]])
