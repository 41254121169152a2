"""Completion, few factors, shrinking, stacks and distances, each beside its fastest peer."""

import warnings

import numpy as np
from scipy import linalg
from scipy.spatial.distance import pdist, squareform

import kernmend as km
import workloads

from .common import slow, timed, unit_e


def scattered(n, share):
    upper = np.triu(np.random.default_rng(1).random((n, n)) < share, 1)
    return upper | upper.T


class Stacks:
    """E is `numpy.linalg.eigh` of the whole stack."""

    params = [10, 30]
    param_names = ["n"]

    def setup(self, n):
        self.stack = workloads.invalid_stack(2000, n)

    def _in_e(self, job):
        return timed(job, 2)[0] / timed(lambda: np.linalg.eigh(self.stack), 2)[0]

    def time_stack(self, n):
        km.nearest_correlation(self.stack)

    @slow
    def track_stack(self, n):
        return self._in_e(lambda: km.nearest_correlation(self.stack))

    @slow
    def track_loop(self, n):
        return 10 * self._in_e(lambda: [km.nearest_correlation(A) for A in self.stack[::10]])

    track_stack.unit = track_loop.unit = "E"


class Completion:
    params = ["block", "principal block", "30% scattered", "2% of an invalid matrix"]
    param_names = ["unknown"]

    @slow
    def track_500_variables(self, unknown):
        full = workloads.factor_correlation(500, np.random.default_rng(0))
        first, last = np.arange(500) < 200, np.arange(500) >= 300
        hidden = {
            "block": np.outer(first, last) | np.outer(last, first),
            "principal block": np.outer(first, first) & ~np.eye(500, dtype=bool),
            "30% scattered": scattered(500, 0.3),
            "2% of an invalid matrix": scattered(500, 0.02),
        }[unknown]
        if "invalid" in unknown:
            full = workloads.repair_case("nearly valid", 500)[0]
        A = np.where(hidden, np.nan, full)
        return timed(lambda: km.nearest_correlation(A), 2)[0] / unit_e(full)

    track_500_variables.unit = "E"


class CompletionAgainstCvxpy:
    params = ["kernmend", "cvxpy"]
    param_names = ["library"]

    def setup(self, library):
        full = workloads.factor_correlation(40, np.random.default_rng(0))
        self.A = np.where(scattered(40, 0.3), np.nan, full)

    @slow
    def time_40_variables(self, library):
        if library == "kernmend":
            km.nearest_correlation(self.A, unknown="maxdet")
            return
        import cvxpy

        X, known = cvxpy.Variable(self.A.shape, symmetric=True), ~np.isnan(self.A)
        goal = cvxpy.Maximize(cvxpy.log_det(X))
        cvxpy.Problem(goal, [X[known] == self.A[known]]).solve("SCS", eps=1e-6)


class Factors:
    """Five factors, or rank 5, for 200 variables."""

    params = ["n_factors", "statsmodels", "rank", "rescaled PCA"]
    param_names = ["method"]

    def setup(self, method):
        self.A = A = workloads.repair_case("nearly valid", 200)[0]
        self.repair = lambda: km.nearest_correlation(A, **{method: 5})
        if method == "statsmodels":
            from statsmodels.stats.correlation_tools import corr_nearest_factor

            warnings.simplefilter("ignore")  # it reaches its limit of iterations
            self.repair = lambda: corr_nearest_factor(A, 5).corr.to_matrix()
        elif method == "rescaled PCA":
            self.repair = self._rescaled_pca

    def _rescaled_pca(self):
        values, vectors = linalg.eigh(self.A, subset_by_index=(195, 199))
        factor = vectors * np.sqrt(values)
        factor /= np.linalg.norm(factor, axis=1, keepdims=True)
        return factor @ factor.T

    @slow
    def time_repair(self, method):
        self.repair()

    @slow
    def track_distance(self, method):
        return float(np.linalg.norm(self.repair() - self.A))

    track_distance.unit = "Frobenius"


class Shrinking:
    params = ["kernmend", "bisection"]
    param_names = ["method"]

    @slow
    def track_1000_variables(self, method):
        A = workloads.repair_case("nearly valid", 1000)[0]
        job = km.shrink_to_valid if method == "kernmend" else self._bisection
        return timed(lambda: job(A), 2)[0] / unit_e(A)

    track_1000_variables.unit = "E"

    @staticmethod
    def _bisection(A):
        low, high = 0.0, 1.0
        while high - low > 1e-8:
            share = (low + high) / 2
            failed = linalg.lapack.dpotrf((1 - share) * A + share * np.eye(len(A)))[1]
            low, high = (share, high) if failed else (low, share)
        return high


class Distances:
    params = [0.0, 0.2]
    param_names = ["unknown"]

    @slow
    def track_bray_curtis_of_500_rows(self, unknown):
        D = squareform(pdist(np.random.default_rng(0).random((500, 10)) ** 3, "braycurtis"))
        given = np.where(scattered(500, unknown), np.nan, D)
        return timed(lambda: km.nearest_distances(given))[0] / unit_e(D)

    track_bray_curtis_of_500_rows.unit = "E"
