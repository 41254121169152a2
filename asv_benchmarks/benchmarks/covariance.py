"""The covariance of tables with holes, beside pandas and Ledoit-Wolf."""

import warnings

import numpy as np
import pandas as pd
from sklearn.covariance import ledoit_wolf

import kernmend as km
import workloads
from workloads.covariance import heavy_tails

from .common import reads, slow, timed, unit_e


def after_mean_fill(X):
    return ledoit_wolf(np.where(np.isnan(X), np.nanmean(X, axis=0), X))[0]


def standardised(X):
    spread = np.nanstd(X, axis=0)
    return after_mean_fill(X / spread) * np.outer(spread, spread)


def repaired(X):
    """The pairwise covariances of pandas, made positive definite."""
    return km.nearest_covariance(pd.DataFrame(X).cov().to_numpy(), min_eigenvalue=1e-8)


ESTIMATORS = {
    "kernmend": lambda X: km.covariance(X).matrix,
    "pandas": lambda X: pd.DataFrame(X).cov().to_numpy(),
    "pandas, repaired": repaired,
    "Ledoit-Wolf": after_mean_fill,
    "Ledoit-Wolf, standardised": standardised,
}


def quietly(name):
    def estimate(X):
        with warnings.catch_warnings(action="ignore", category=km.DataWarning):
            return ESTIMATORS[name](X)

    return estimate


def correlation_error(name, X, truth):
    """An unknown pair counts as uncorrelated."""
    if name == "pandas":
        found = pd.DataFrame(X).corr().fillna(0).to_numpy()
    else:
        S = quietly(name)(X)
        found = S / np.sqrt(np.outer(S.diagonal(), S.diagonal()))
    return float(np.sqrt(np.mean((found - truth) ** 2)))


class Small:
    def setup(self):
        self.X = workloads.staggered(250, 40)[0]

    def time_covariance(self):
        km.covariance(self.X)


@reads("stocks")
class Portfolio:
    params = list(ESTIMATORS), ["realised", "predicted"]
    param_names = ["estimator", "volatility"]

    def setup_cache(self):
        return {name: workloads.portfolio_risk(quietly(name)) for name in ESTIMATORS}

    @slow
    def track_risk(self, risks, estimator, volatility):
        return float(risks[estimator][self.params[1].index(volatility)])

    track_risk.unit = "% a year"


@reads("moods")
class Correlations:
    params = ["moods, two forms", "moods, 25% observed", "cancer, raw units"], list(ESTIMATORS)
    param_names = ["case", "estimator"]

    @slow
    def track_rmse(self, case, estimator):
        X, full = next(tables for name, *tables in workloads.correlation_cases() if name == case)
        return correlation_error(estimator, X, np.corrcoef(full.T))

    track_rmse.unit = "RMSE"


class HeavyTails:
    params, param_names = list(ESTIMATORS), ["estimator"]

    def track_rmse(self, estimator):
        return correlation_error(estimator, *heavy_tails())

    track_rmse.unit = "RMSE"


class Typo:
    """The error of the other columns' correlations, with one cell this many deviations out."""

    params, param_names = [0, 10, 1000], ["size"]

    def track_rmse(self, size):
        X, truth = workloads.staggered(400, 12)
        X[-1, 0] += size
        return float(np.sqrt(np.mean((km.covariance(X).correlation - truth)[1:, 1:] ** 2)))

    track_rmse.unit = "RMSE"


class LateColumns:
    """2,500 rows of 1,000 columns, 40% of which start late."""

    params = ["kernmend", "pandas", "Ledoit-Wolf"], ["seconds", "time in E", "RMSE"]
    param_names = ["estimator", "figure"]

    def setup_cache(self):
        (X, truth), figures = workloads.staggered(2500, 1000), {}
        for name in self.params[0]:
            seconds, S = timed(lambda name=name: ESTIMATORS[name](X))
            found = S / np.sqrt(np.outer(S.diagonal(), S.diagonal()))
            figures[name] = seconds, seconds / unit_e(S), np.sqrt(np.mean((found - truth) ** 2))
        return figures

    @slow
    def track_figure(self, figures, estimator, figure):
        return float(figures[estimator][self.params[1].index(figure)])

    track_figure.unit = "see figure"


class Shapes:
    """Holes scattered at random, which share no pattern."""

    CASES = {
        "500 x 200, 5% missing": (500, 200, 0.05),
        "2,000 x 200, 30% missing": (2000, 200, 0.3),
        "100,000 x 30, 30% missing": (100_000, 30, 0.3),
        "100 x 1,000, 10% missing": (100, 1000, 0.1),
    }
    params, param_names = list(CASES), ["case"]

    @slow
    def track_seconds(self, case):
        (n, p, missing), rng = self.CASES[case], np.random.default_rng(0)
        full = (
            rng.standard_normal((n, p)) @ np.linalg.cholesky(workloads.factor_correlation(p, rng)).T
        )
        X = workloads.hide(full, 1 - missing, rng)
        return timed(lambda: km.covariance(X))[0]

    track_seconds.unit = "seconds"
