"""Calibration of 10,000 rows of real values at the default tolerance, in units of G."""

import warnings
from functools import partial

import numpy as np

import kernmend as km
import workloads

from .common import huge, reads, slow, timed, unit_g

CASES = ["grey cosine", "factors rbf", "grey inner", "grey rbf"]


def job_for(X, metric, **options):
    warnings.simplefilter("ignore", km.DataWarning)
    return partial(km.affinity, X, metric, estimator="calibrated", **options)


def duration_in_g(X, metric, **options):
    """NaN if the run does not converge."""
    before = unit_g(len(X))
    seconds, result = timed(job_for(X, metric, **options))
    return 2 * seconds / (before + unit_g(len(X))) if result.converged else np.nan


@reads("mnist")
class TenThousandRealRows:
    params, param_names = CASES, ["case"]
    timeout = 1800

    @slow
    def track_time(self, case):
        return duration_in_g(*workloads.real_valued_case(case))

    track_time.unit = "G"

    @huge
    def track_error(self, case):
        """On 500 rows, against a run from another seed to a fifth of the tolerance."""
        job = job_for(*workloads.real_valued_case(case))
        ours, finer = job().rows(0, 500), job(tol=2e-5, random_state=1).rows(0, 500)
        return float(np.linalg.norm(ours - finer) / np.linalg.norm(finer))

    track_error.unit = "relative error"


class AroundFactorsRbf:
    """Other shares of holes and kernel widths, on 4,000 rows. They change the answer's rank."""

    params = [[0.5, 0.9, 0.995], [0.25, 1, 4]]
    param_names = ["observed", "gamma over its default"]
    timeout = 1800

    @huge
    def track_time(self, observed, narrowness):
        X = workloads.factor_table(4000, observed=observed)[0]
        gamma = narrowness * km.affinity(X[:500], "rbf", estimator="pairwise").gamma
        return duration_in_g(X, "rbf", gamma=gamma)

    track_time.unit = "G"
