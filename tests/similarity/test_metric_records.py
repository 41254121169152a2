"""A metric is defined in one place, and an option without effect says so."""

import warnings
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from model_cases import hide, structured
from scipy import sparse
from scipy.spatial.distance import cdist

import kernmend as km
from kernmend._api.affinity import ESTIMATORS
from kernmend._similarity import METRICS, pairwise_estimate
from kernmend._similarity.metrics import MetricName
from kernmend._tables.table import as_table
from kernmend.cli import main
from kernmend.sklearn import AffinityKernel

FULL = structured(40, binary=True)
HOLES = hide(FULL, 0.8)
DICE = 1 - cdist(FULL > 0, FULL > 0, "dice")


@pytest.fixture
def dice(monkeypatch):
    monkeypatch.setitem(
        METRICS, "dice", replace(METRICS["jaccard"], finish=lambda j: 2 * j / (1 + j))
    )


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_new_metric_works_with_every_estimator(dice, estimator):
    np.testing.assert_allclose(km.affinity(FULL, "dice", estimator=estimator), DICE, atol=1e-12)
    assert np.mean((km.affinity(HOLES, "dice", estimator=estimator).matrix - DICE) ** 2) < 0.01
    kernel = AffinityKernel("dice", estimator=estimator).fit(FULL[:30])
    np.testing.assert_allclose(kernel.transform(FULL[30:]), DICE[30:, :30], atol=1e-12)


def test_a_new_metric_has_bounds_and_can_be_compared(dice):
    lower, upper = km.affinity_bounds(HOLES, "dice")
    assert (lower <= DICE + 1e-12).all()
    assert (upper >= DICE - 1e-12).all()
    assert np.mean(upper - lower) < 0.5
    assert "dice affinity" in str(km.compare(HOLES, metric="dice", n_repeats=1))


def test_a_new_metric_reaches_the_command_line(dice, tmp_path):
    source, target = tmp_path / "in.csv", tmp_path / "out.npy"
    pd.DataFrame(FULL).add_prefix("x").to_csv(source, index=False)
    assert main(["affinity", str(source), "--metric", "dice", "-o", str(target)]) == 0
    np.testing.assert_allclose(np.load(target), DICE, atol=1e-12)


def test_the_annotations_list_the_records():
    assert set(get_args(MetricName)) == set(METRICS)


@pytest.mark.parametrize("form", ["bits", "dense", "sparse"])
def test_an_unknown_code_raises_in_every_kernel(form):
    X = {"bits": FULL, "dense": FULL + 0.5, "sparse": sparse.csr_array(FULL / 2)}[form]
    estimate = pairwise_estimate(as_table(X, keep_sparse=True), "cosine", n_threads=1)
    estimate.kernel.rule["metric"] = 99
    with pytest.raises(ValueError, match="No kernel has the code 99"):
        estimate.fill(slice(None), slice(None), np.empty((40, 40)), 1)


@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 2.0},
        {"value_range": (0, 1)},
        {"tol": 1e-3, "estimator": "model"},
        {"method": "newton", "estimator": "pairwise"},
    ],
)
def test_an_option_without_effect_warns(options):
    name, *kept = options
    with pytest.warns(UserWarning, match=f"{name} has no effect"):
        result = km.affinity(HOLES, **options)
    with warnings.catch_warnings(action="error"):
        expected = km.affinity(HOLES, **{key: options[key] for key in kept})
    np.testing.assert_array_equal(result, expected)
