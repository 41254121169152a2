"""Ordinary problems on which a solver could be far slower than on their neighbours, in E."""

import warnings

import numpy as np

import kernmend as km
import workloads
from kernmend._repair.solving.solvers import standing_for

from .common import huge, slow, timed, unit_e

N_PROBLEMS = 60
NEAR_BEST = 1.5


def job_for(values, metric, options):
    """Return the call, and the time of one decomposition of its matrix."""
    warnings.simplefilter("ignore", km.DataWarning)
    matrix = km.affinity(values, metric, estimator="pairwise").matrix if metric else values

    def job(**more):
        if metric:
            return km.affinity(values, metric, estimator="calibrated", **more)
        return km.calibrate(values, **options, **more)

    return job, unit_e(np.nan_to_num(matrix), 2 if len(matrix) < 1500 else 1)


def repair(name, n):
    A, options = workloads.repair_case(name, n)
    return A, None, options


def weight_vector(n):
    A, options = workloads.repair_case("variable weights", n)
    return A, None, {"weights": np.sqrt(options["weights"].diagonal())}


KNOWN = {
    "nearly valid 2000": lambda: repair("nearly valid", 2000),
    "uniform 1000": lambda: repair("uniform", 1000),
    "stress 1000": lambda: repair("stress", 1000),
    "stress 1500": lambda: repair("stress", 1500),
    "variable weights 500": lambda: repair("variable weights", 500),
    "weight vector 500": lambda: weight_vector(500),
    "wide weights 500": lambda: repair("wide weights", 500),
    "sparse jaccard 1500": lambda: (workloads.rare_ones(1500, 0.05), "jaccard", {}),
    "rbf dropouts 420": lambda: (workloads.dropouts(), "rbf", {}),
}


class KnownCases:
    params = list(KNOWN)
    param_names = ["case"]

    @slow
    def track_time(self, case):
        job, e = job_for(*KNOWN[case]())
        seconds, result = timed(job, 2 if e < 0.2 else 1)
        return seconds / e if result.converged else np.nan

    track_time.unit = "E"


class FixedBlockInFloat32:
    params = [129, 300, 1000]
    param_names = ["n"]

    @slow
    def track_time_over_float64(self, n):
        A, options = workloads.repair_case("stress", n)
        double, single = (
            timed(lambda B=B: km.calibrate(B, fixed=options["fixed"]), 3 if n < 500 else 1)
            for B in (A, A.astype(np.float32))
        )
        return single[0] / double[0] if single[1].converged else np.nan

    track_time_over_float64.unit = "ratio"


class Start:
    params = ["stress", "variable weights", "uniform"]
    param_names = ["case"]

    @slow
    def track_time_over_cold(self, case):
        """Every entry is moved by noise of size 1e-3."""
        A, options = workloads.repair_case(case, 1000)
        earlier = km.calibrate(A, **options)
        A = A + 1e-3 * workloads.mirrored(np.random.default_rng(1).standard_normal(A.shape))
        warm = timed(lambda: km.calibrate(A, **options, start=earlier))[0]
        return warm / timed(lambda: km.calibrate(A, **options))[0]

    track_time_over_cold.unit = "ratio"


def measure(problem):
    """Return the time of `auto` in E, its ratio to the best method's, and whether it converged.

    Another method is cut off once it has taken as long as `auto`, for then it has lost.
    """
    job, e = job_for(problem.values, problem.metric, problem.options)
    repeat = 2 if len(problem.values) < 400 else 1
    own, result = timed(job, repeat)
    best = own
    for method in standing_for("auto"):
        try:
            seconds, other = timed(
                lambda method=method: job(method=method, callback=lambda step: step.seconds > own)
            )
        except ValueError:  # it does not take these constraints
            continue
        best = min(best, seconds) if other.converged else best
    return own / e, own / best, result.converged


class Cliffs:
    """Sixty problems drawn at random. Run with --show-stderr to see the worst three."""

    params = ["median E", "worst E", "share converged", "share near best", "worst over best"]
    param_names = ["figure"]
    timeout = 1800

    def setup_cache(self):
        rows = {}
        for problem in map(workloads.varied_problem, range(N_PROBLEMS)):
            rows[problem.name] = measure(problem)
        for name in sorted(rows, key=rows.get, reverse=True)[:3]:
            print(f"{rows[name][0]:.1f} E: {name}")
        times, ratios, converged = np.transpose(list(rows.values()))
        figures = np.median(times), times.max(), converged.mean(), (ratios <= NEAR_BEST).mean()
        return dict(zip(self.params, map(float, (*figures, ratios.max())), strict=True))

    @huge
    def track_figure(self, figures, figure):
        return figures[figure]

    track_figure.unit = "see figure"
