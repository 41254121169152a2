"""Covariances and correlations of tables with holes."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from .affinities import hide
from .repair import factor_correlation
from .sources import load


def portfolio_risk(estimate: Callable[[np.ndarray], ArrayLike]) -> np.ndarray:
    """Median (realised, predicted) yearly volatility in % of the minimum-variance portfolio.

    `estimate(returns)` gives a covariance from 500 days with holes; it is held for 250 days.
    """
    returns, risks = load("stocks")["returns"].astype(float), []
    for day in range(750, len(returns) - 250, 250):
        past, future = returns[day - 500 : day], returns[day : day + 250]
        days_past, days_future = (np.isfinite(R).sum(axis=0) for R in (past, future))
        traded = (days_past >= 60) & (days_future >= 200)
        traded &= (past == 0).sum(axis=0) < days_past / 2
        S = np.asarray(estimate(past[:, traded]))
        w = np.linalg.solve(S, np.ones(len(S)))
        w /= w.sum()
        risks.append([np.std(np.nan_to_num(future[:, traded]) @ w), np.sqrt(max(w @ S @ w, 0))])
    return 100 * np.sqrt(260) * np.median(risks, axis=0)


def correlation_cases() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield (name, incomplete, complete). Score: RMSE from the complete table's correlations."""
    from sklearn.datasets import load_breast_cancer

    rng = np.random.default_rng(0)
    moods = load("moods")["answers"].astype(float)
    part, left_out = rng.permutation(moods.shape[1]) % 4, rng.integers(1, 3, (len(moods), 1))
    yield "moods, two forms", np.where(part == left_out, np.nan, moods), moods
    yield "moods, 25% observed", hide(moods, 0.25, rng), moods
    cancer = load_breast_cancer().data
    yield "cancer, raw units", hide(cancer, 0.7, rng), cancer


def staggered(n: int, p: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return (incomplete, true correlation): 40% of the columns start late, each at its own row."""
    rng = np.random.default_rng(seed)
    truth = factor_correlation(p, rng)
    X = rng.standard_normal((n, p)) @ np.linalg.cholesky(truth).T
    for j in rng.permutation(p)[: int(0.4 * p)]:
        X[: rng.integers(1, int(0.9 * n)), j] = np.nan
    return X, truth


def heavy_tails(n: int = 500, columns: int = 20) -> tuple[np.ndarray, np.ndarray]:
    """Return (incomplete, true correlations): Student's t with three degrees of freedom."""
    rng = np.random.default_rng(0)
    B = rng.standard_normal((3, columns))
    S = B.T @ B + 2 * np.eye(columns)
    full = rng.multivariate_normal(np.zeros(columns), S, n) / np.sqrt(rng.chisquare(3, (n, 1)) / 3)
    return hide(full, 0.8, rng), S / np.sqrt(np.outer(np.diag(S), np.diag(S)))
