"""Every function that takes `memory_limit` stays within it, or refuses before it exceeds it."""

import inspect
import json
import os
import subprocess
import sys

import pytest
from limits import peaks
from limits.memory_cases import CASES

import kernmend as km
import kernmend.sklearn

ROWS = 1000
# A cheap case of each function. The others run with --exhaustive.
CHEAP = [
    "calibrate-plain",
    "calibrate-factored-lower",
    "nearest_correlation-frame",
    "nearest_covariance-plain",
    "nearest_covariance-rolling",
    "shrink_to_valid-plain",
    "load-npy",
    "affinity-plain",
    "affinity-jaccard",
    "affinity-auto",
    "fit-new-rows",
    "fit-long",
    "neighbors-calibrated",
    "distances-pairwise",
    "covariance-long",
    "MissingCovariance-long",
    "impute-kriging",
    "MultiscaleImputer-em",
    "cluster-rows",
]
OTHERS = [pytest.param(name, marks=pytest.mark.exhaustive) for name in CASES if name not in CHEAP]


@pytest.fixture(scope="module")
def runs_of():
    if sys.platform != "linux" or "asan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("needs Linux's own account of a process's memory")
    command = [sys.executable, peaks.__file__, str(ROWS), "-"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:

        def ask(name):
            print(name, file=child.stdin, flush=True)
            return [peaks.Run(*run) for run in json.loads(child.stdout.readline())]

        yield ask


@pytest.mark.long
@pytest.mark.parametrize("name", [*CHEAP, *OTHERS])
def test_the_limit_holds_or_refuses_first(runs_of, name):
    runs = runs_of(name)
    assert runs, "the call failed"
    assert not runs[0].refused and not any(run.overran for run in runs), "; ".join(map(str, runs))
    assert len(runs) > 1, f"the case is too small for any limit to bind: {runs[0]}"


def test_every_function_that_takes_the_limit_has_a_case():
    public = [getattr(module, name) for module in (km, kernmend.sklearn) for name in module.__all__]
    limited = {
        thing.__name__
        for thing in public
        if (inspect.isfunction(thing) or hasattr(thing, "fit"))
        and "memory_limit" in inspect.signature(thing).parameters
    }
    assert limited == {name.partition("-")[0] for name in CASES}
