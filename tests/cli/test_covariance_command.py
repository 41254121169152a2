import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernmend as km
from kernmend.cli import flags


@pytest.mark.parametrize("which", ["matrix", "correlation", "precision"])
def test_the_matrix_is_the_librarys(run, table, which):
    found = run("covariance table.csv" + f" --{which}" * (which != "matrix")).frame()
    assert list(found.index) == list(found.columns) == list(table.columns)
    assert_allclose(found, km.covariance(table).to_frame(which), rtol=1e-9)


def test_weights_come_from_a_column_and_from_age(run, table):
    weights = np.arange(1, 25) % 3
    table.assign(w=weights).to_csv("weighted.csv")
    line = "covariance weighted.csv --sample-weight w --half-life 30 --shrinkage 0.2 -o out.npy"
    assert run(line).status == 0
    weights = weights * 0.5 ** (np.arange(23, -1, -1) / 30)
    assert_allclose(np.load("out.npy"), km.covariance(table, sample_weight=weights, shrinkage=0.2))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--correlation --precision", "does not go with"),
        ("--shrinkage 2", "from 0 to 1"),
        ("--half-life 0", "above 0"),
        ("--sample-weight kind", "holds text"),
        ("--sample-weight weight", "no column"),
    ],
)
def test_bad_options(run, table, options, words):
    run(f"covariance table.csv {options}").assert_refused(words)


def test_not_converging_is_status_3(run, table):
    outcome = run("covariance table.csv --max-iter 1")
    assert outcome.status == 3 and "NOT converged" in outcome.err and outcome.out


def test_flags_are_the_library_options():
    options = set(inspect.signature(km.covariance).parameters)
    assert (options - set(flags.READING)) ^ set(flags.COVARIANCE) == {
        "X",
        "correlation",
        "precision",
        "half_life",
    }


def test_the_weights_need_not_be_among_the_chosen_columns(run, table):
    weights = np.arange(1, 25) % 3
    table.assign(w=weights).to_csv("weighted.csv")
    found = run("covariance weighted.csv --sample-weight w --columns a,b,c,d").frame()
    assert_allclose(found, km.covariance(table[[*"abcd"]], sample_weight=weights))
