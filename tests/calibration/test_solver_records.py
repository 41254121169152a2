import inspect
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

import kernmend as km
from kernmend._repair.solving.solvers import SOLVERS, ExactMethod, Method, method_names

INVALID = np.eye(4) + np.eye(4, k=1) + np.eye(4, k=-1)
WEIGHTS = 1.0 + 8 * np.eye(4)[::-1]


def test_the_signatures_offer_what_the_records_hold():
    assert set(get_args(Method)) == {"auto", *method_names()}
    assert set(get_args(ExactMethod)) == {
        "auto",
        *(n for n in method_names() if SOLVERS[n].is_exact),
    }
    general = inspect.signature(km.calibrate).parameters
    for function in (km.nearest_correlation, km.nearest_covariance):
        own = inspect.signature(function).parameters
        assert all(
            own[name].default == general[name].default for name in general.keys() - {"diagonal"}
        )


def test_a_new_solver_takes_one_row(monkeypatch):
    tasks = []
    admm = SOLVERS["admm"]
    toy = replace(admm, solve=lambda task: tasks.append(task) or admm.solve(task), takes=())
    monkeypatch.setitem(SOLVERS, "toy", toy)
    result = km.calibrate(INVALID, method="toy")
    assert (result.method, len(tasks)) == ("toy", 1)
    np.testing.assert_allclose(result.matrix, km.nearest_correlation(INVALID), atol=1e-6)
    with pytest.raises(ValueError, match="'toy' cannot take min_eigenvalue; use method='factored'"):
        km.calibrate(INVALID, method="toy", min_eigenvalue=0.1)


@pytest.mark.parametrize("method", ["auto", "dykstra", "admm"])
def test_admm_goes_by_its_own_name(method):
    assert km.calibrate(INVALID, weights=WEIGHTS, method=method).method == "admm"


@pytest.mark.parametrize(
    "options",
    [
        {"n_blocks": 4},
        {"method_options": {"accelerate": False}},
        {"method": "dykstra", "weights": WEIGHTS, "method_options": {"accelerate": False}},
    ],
)
def test_an_option_without_effect_warns(options):
    with pytest.warns(UserWarning, match="no effect"):
        km.nearest_correlation(INVALID, **options)
