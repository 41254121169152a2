"""Tables on which a call with no option is compared with `KNNImputer` and a kernel."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist, pdist

from .affinities import dna, hide
from .neighbours import mice, nearest, recall
from .sources import load, table


def factor_table(n: int, columns: int = 50, observed: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
    """Return (incomplete, complete): eight factors and noise."""
    rng = np.random.default_rng(0)
    full = rng.standard_normal((n, 8)) @ rng.standard_normal((8, columns)) / 8**0.5
    full += 0.5 * rng.standard_normal(full.shape)
    return hide(full, observed, rng), full


def real_valued_case(name: str, n: int = 10_000) -> tuple[np.ndarray, str]:
    """Return (incomplete, metric) for timing calibration beyond binary data."""
    if name == "factors rbf":
        return factor_table(n)[0], "rbf"
    metric, observed, dtype = {
        "grey cosine": ("cosine", 0.9, np.float64),
        "grey inner": ("inner", 0.7, np.float32),
        "grey rbf": ("rbf", 0.7, np.float32),
    }[name]
    grey = (load("mnist")["pixels"][:n] / 255).astype(dtype)
    return hide(grey, observed, np.random.default_rng(0)), metric


def board() -> Iterator[tuple[str, np.ndarray, dict[str, Any], np.ndarray]]:
    """Yield (name, incomplete, arguments of `affinity`, true kernel): four cases of ten tables."""
    for name, full in _board_tables().items():
        for options in ({"metric": "cosine"}, median_rbf(full)):
            for observed in (0.9, 0.6):
                X = hide(full, observed, np.random.default_rng(0))
                yield f"{name} {options['metric']} {observed}", X, options, kernel(full, **options)


def median_rbf(full: np.ndarray) -> dict[str, Any]:
    return {"metric": "rbf", "gamma": 1 / np.median(pdist(full, "sqeuclidean"))}


def kernel(full: np.ndarray, metric: str, gamma: float = 1.0) -> np.ndarray:
    if metric == "rbf":
        return np.exp(-gamma * cdist(full, full, "sqeuclidean"))
    return 1 - cdist(full, full, metric)


def kernel_scores(estimate: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """Return the mean square deviation, and the share of the ten true neighbours that is found."""
    return float(np.mean((estimate - truth) ** 2)), recall(nearest(-estimate), nearest(-truth))


def _board_tables() -> dict[str, np.ndarray]:
    from sklearn import datasets

    def standard(X: np.ndarray) -> np.ndarray:
        return (X - X.mean(axis=0)) / X.std(axis=0)

    uci = load("uci")
    return {
        "iris": standard(datasets.load_iris().data),
        "wine": standard(datasets.load_wine().data),
        "cancer": standard(datasets.load_breast_cancer().data),
        "digits": datasets.load_digits().data[:800],
        "mice": mice()[::2],
        "lung": table("lung")[0],
        "voice": standard(table("voice")[0]),
        "dna": dna(1)[1][:800].astype(float),
        "sonar": uci["sonar"],
        "concrete": standard(uci["concrete"][:800]),
    }


def checkerboard(noise: float, seed: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (300 x 100 with 30% missing, five row groups, four column groups)."""
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(5, size=300), rng.integers(4, size=100)
    full = rng.standard_normal((5, 4))[rows][:, columns] + noise * rng.standard_normal((300, 100))
    return hide(full, 0.7, rng), rows, columns
