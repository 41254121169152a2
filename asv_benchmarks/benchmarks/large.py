"""Calibration of 20,000 to a million rows, which landmarks do, in units of G."""

import resource
import warnings

import numpy as np

import kernmend as km
import workloads

from .affinity import factored_msd
from .common import huge, reads, timed, unit_g

FIGURES = ["seconds", "time in G", "peak GB", "rank", "converged", "error"]


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def sampled_error(result, reference, n_rows=500):
    ours, theirs = (r.factor[:n_rows] @ r.factor.T for r in (result, reference))
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def measure(n, observed, metric, tol):
    """The error is the distance from a second run, with other landmarks and a far tighter tol."""
    warnings.simplefilter("ignore", km.DataWarning)
    X, full, _ = workloads.mnist(n, observed)
    g = unit_g(n)
    seconds, result = timed(lambda: km.affinity(X, metric, tol=tol))
    values = [seconds, seconds / g, peak_gigabytes(), result.factor.shape[1], result.converged]
    reference = km.affinity(X, metric, tol=min(max(tol / 10, 2e-5), 1e-3), random_state=1)
    figures = dict(
        zip(FIGURES, map(float, [*values, sampled_error(result, reference)]), strict=True)
    )
    if metric == "cosine":
        figures["MSD x 1000"] = 1000 * factored_msd(result.factor, full)
    return figures


class _Case:
    """Each case is a class, so that it has a process, and a peak, of its own."""

    params, param_names = [*FIGURES, "MSD x 1000"], ["figure"]
    timeout = 3600

    @huge
    def track_figure(self, figures, figure):
        return figures.get(figure, np.nan)

    track_figure.unit = "see figure"


@reads("mnist")
class AllOfMnist(_Case):
    def setup_cache(self):
        return measure(70_000, 0.3, "cosine", 1e-4)


@reads("mnist")
class AllOfMnistToThreeDigits(_Case):
    def setup_cache(self):
        return measure(70_000, 0.3, "cosine", 1e-3)


@reads("mnist")
class AllOfMnistWithoutAPass(_Case):
    def setup_cache(self):
        return measure(70_000, 0.3, "cosine", 5e-2)


@reads("mnist")
class LittleMissing(_Case):
    def setup_cache(self):
        return measure(20_000, 0.9, "cosine", 1e-4)


@reads("mnist")
class Jaccard(_Case):
    def setup_cache(self):
        return measure(20_000, 0.3, "jaccard", 1e-4)


@reads("mnist")
class Million(_Case):
    """G is that of 70,000 rows, and the peak is counted from the input's size."""

    params = [*FIGURES[:-1], "MSD x 1000", "MSD over that of the exact result"]

    def setup_cache(self):
        warnings.simplefilter("ignore", km.DataWarning)
        X, full = workloads.many_digits(1_000_000)
        held, g = peak_gigabytes(), unit_g(70_000)
        seconds, result = timed(lambda: km.affinity(X, tol=5e-2))
        peak, part = peak_gigabytes() - held, slice(20_000)
        ours = factored_msd(result.factor[part], full[part])
        exact = factored_msd(km.affinity(X[part], estimator="calibrated").factor, full[part])
        values = seconds, seconds / g, peak, result.factor.shape[1], result.converged
        return dict(zip(self.params, map(float, (*values, 1000 * ours, ours / exact)), strict=True))
