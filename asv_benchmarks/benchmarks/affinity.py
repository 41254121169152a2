"""From incomplete MNIST to a calibrated cosine affinity, in units of G."""

import resource
import warnings

import numpy as np

import kernmend as km
import workloads

from .common import reads, slow, timed, unit_g

FIGURES = ["seconds", "time in G", "MSD x 1000", "peak GB", "rank", "converged"]


def factored_msd(factor, full):
    """The MSD of V V' from the true cosine U U', without either n x n matrix."""
    V = factor.astype(float)
    U = full / np.linalg.norm(full, axis=1, keepdims=True).astype(float)
    squares = [np.square(a.T @ b).sum() for a, b in ((V, V), (V, U), (U, U))]
    return (squares[0] - 2 * squares[1] + squares[2]) / len(V) ** 2


def measure(n, **options):
    warnings.simplefilter("ignore", km.DataWarning)
    X, full, _ = workloads.mnist(n, 0.3)
    before = unit_g(n)
    seconds, result = timed(lambda: km.affinity(X, estimator="calibrated", **options))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    g = (before + unit_g(n)) / 2
    msd = 1000 * factored_msd(result.factor, full)
    values = seconds, seconds / g, msd, peak, result.factor.shape[1], float(result.converged)
    return dict(zip(FIGURES, values, strict=True))


@reads("mnist")
class TenThousand:
    params, param_names = FIGURES, ["figure"]

    def setup_cache(self):
        return measure(10_000)

    @slow
    def track_figure(self, figures, figure):
        return figures[figure]

    track_figure.unit = "see figure"


@reads("mnist")
class Growth:
    @slow
    def track_exponent_from_2000_to_20000(self):
        return float(np.log10(measure(20_000)["seconds"] / measure(2000)["seconds"]))

    track_exponent_from_2000_to_20000.unit = "exponent of n"
