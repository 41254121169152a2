"""affinity, calibrate and diagnose give what the library gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernmend as km
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend.io import arrays, read_matrix


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--metric pearson --between columns", {"metric": "pearson", "between": "columns"}),
        ("--metric rbf --gamma 0.1 --tol 1e-8", {"metric": "rbf", "gamma": 0.1, "tol": 1e-8}),
        ("--estimator pairwise --min_overlap 2", {"estimator": "pairwise", "min_overlap": 2}),
        ("--estimator model --dtype float32", {"estimator": "model", "dtype": "float32"}),
        ("--bounds -0.5 1", {"bounds": (-0.5, 1)}),
        ("--bounds tight --value-range -2e1 20", {"bounds": "tight", "value_range": (-20, 20)}),
        (
            "--method parallel --n-blocks 4 --random-state 3 --method-options extrapolate=False",
            {
                "method": "parallel",
                "n_blocks": 4,
                "random_state": 3,
                "method_options": {"extrapolate": False},
            },
        ),
    ],
)
def test_affinity(run, table, flags, options):
    found, expected = run(f"affinity table.csv {flags}").frame(), km.affinity(table, **options)
    assert_allclose(found, expected.matrix, atol=1e-14)
    assert list(found.index) == list(found.columns) == list(expected.labels)


def test_summary_is_on_standard_error(run, table):
    read, result = run("affinity table.csv --estimator calibrated").err.splitlines()
    assert "24 x 8" in read
    assert "not used as data: 'kind'" in read
    assert "converged" in result
    assert run("affinity table.csv --quiet").err == ""
    assert "residual" in run("affinity table.csv --estimator calibrated --progress").err


def test_neighbors(run, table):
    edges = run("affinity table.csv --neighbors 3").frame()
    indices, values = km.affinity(table).neighbors(3)
    assert list(edges.index) == list(table.index.repeat(3))
    assert list(edges["target"]) == list(table.index[indices.ravel()])
    assert_allclose(edges["affinity"], values.ravel())
    run("affinity table.csv --neighbors 3 -o edges.npy")
    assert_array_equal(np.load("edges.npy")[:, 1], indices.ravel())


@pytest.mark.parametrize("method", ["factored", "dykstra"])
@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.xlsx", "a.parquet", "a.tsv.gz"])
def test_output_formats_read_back(run, table, name, method):
    assert run(f"affinity table.csv --method {method} -o {name}").out == ""
    written = read_matrix(name)
    assert_allclose(written.values, km.affinity(table, method=method).matrix, atol=1e-14)
    assert written.row_names == (None if name == "a.npy" else list(table.index))


def test_a_factor_is_written_without_its_matrix(run, table, monkeypatch):
    monkeypatch.setattr(km.Affinity, "matrix", None)
    monkeypatch.setattr(ComputedMatrix, "to_dense", None)
    assert run("affinity table.csv --estimator model").frame().shape == (24, 24)


def test_sparse_input(run, tmp_path):
    (tmp_path / "a.libsvm").write_text("1 1:1 16000000:1\n0 1:1\n1 2:1\n")
    found = run("affinity a.libsvm --metric jaccard").frame(header=None, index_col=None)
    assert_allclose(found, [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]])


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--lower -3e-1 --upper inf", {"lower": -0.3}),
        ("--diagonal free", {"diagonal": None}),
        ("--diagonal 2 --method newton", {"diagonal": 2, "method": "newton"}),
    ],
)
def test_calibrate(run, matrix, flags, options):
    expected = km.calibrate(matrix, **options).matrix
    assert_allclose(run(f"calibrate matrix.csv {flags}").frame(), expected, atol=1e-14)


def test_constraints_from_files_are_aligned_by_label(run, matrix, tmp_path):
    (tmp_path / "fixed.csv").write_text(",z,y,x,w\nz,,,,\ny,,,,\nx,,,,\nw,,,TRUE,\n")
    (tmp_path / "lower.csv").write_text(",w,x,y,z\nw,-inf,,,\nx,,,,\ny,,,,\nz,0.25,,,\n")
    weights = 1 + matrix.abs()
    weights.iloc[::-1, ::-1].to_excel("weights.xlsx")
    flags = "--fixed fixed.csv --lower lower.csv --weights weights.xlsx"
    found = run(f"calibrate matrix.csv {flags}").frame()
    fixed, lower = np.zeros((4, 4), bool), np.full((4, 4), -np.inf)
    fixed[0, 1] = fixed[1, 0] = True
    lower[0, 3] = lower[3, 0] = 0.25
    assert_allclose(found, km.calibrate(matrix, fixed=fixed, lower=lower, weights=weights).matrix)
    assert found.loc["w", "x"] == 0.9
    assert found.loc["w", "z"] >= 0.25
    run("calibrate matrix.csv --fixed matrix.csv").assert_refused("0 and 1")


def test_one_npz_holds_the_matrix_and_its_mask(run, matrix):
    np.savez("both.npz", A=matrix, fixed=matrix == 0.7)
    found = run("calibrate both.npz --fixed both.npz").frame(header=None, index_col=None)
    assert found.iloc[0, 2] == 0.7


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_cholesky_succeeds_from_the_written_file(run, matrix, name):
    run(f"calibrate matrix.csv --min-eigenvalue 1e-12 -o {name}")
    written = read_matrix(name).values
    assert_array_equal(written, km.calibrate(matrix, min_eigenvalue=1e-12).matrix)
    np.linalg.cholesky(written)


def test_a_mapped_input_can_be_replaced_by_its_result(run, matrix, monkeypatch):
    monkeypatch.setattr(arrays, "_MAPPED_FROM", 0)
    np.save("a.npy", matrix)
    assert run("calibrate a.npy -o a.npy").status == 0
    assert_allclose(np.load("a.npy"), km.calibrate(matrix).matrix)


def test_not_converged_still_writes_a_result(run, matrix):
    outcome = run("calibrate matrix.csv --method dykstra --max-iter 1 -q")
    assert outcome.status == 3
    assert len(outcome.out.splitlines()) == 5
    assert outcome.err.startswith("kernmend: warning:")


def test_checkpoint(run, matrix, tmp_path):
    command = "calibrate matrix.csv --method dykstra --checkpoint state.npz"
    assert run(f"{command} --max-iter 2").status == 3
    assert (tmp_path / "state.npz").exists()
    assert_allclose(run(command).frame(), km.calibrate(matrix).matrix, atol=1e-5)
    (tmp_path / "state.npz").write_text("my notes")
    run(command).assert_refused("state.npz")


def test_errors_speak_of_flags(run, tmp_path):
    (tmp_path / "a.csv").write_text("1,0.5\n0.3,1\n")
    run("calibrate a.csv").assert_refused("not symmetric", "--symmetrize ")
    assert run("calibrate a.csv --symmetrize").out == "1,0.4\n0.4,1\n"


def test_diagnose(run, matrix):
    found = run("diagnose matrix.csv").frame(index_col=None).iloc[0]
    assert found.to_dict() == pytest.approx(vars(km.diagnose(matrix)))
    run("calibrate matrix.csv -o repaired.csv")
    assert pd.Series(run("diagnose repaired.csv").frame(index_col=None)["is_psd"]).all()
