"""Tables and scores for multiple imputation."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import expit, ndtr

from .sources import load

_MICE = """
for (name in c("mice", "rpart")) loadNamespace(name)
X <- read.csv("in.csv")
seconds <- system.time(found <- mice::mice(X, m = 5, method = "cart", printFlag = FALSE, seed = 1,
                                           remove.collinear = FALSE))
write.csv(mice::complete(found, "long")[names(X)], "out.csv", row.names = FALSE)
cat(seconds[["user.self"]] + seconds[["sys.self"]])
"""


def draw_cases() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield (name, incomplete, complete), both standardised, with 30% of the cells hidden."""
    for name, table in load("uci").items():
        if (full := table[:1000]).shape[1] <= 16:
            full = (full - full.mean(axis=0)) / full.std(axis=0)
            hidden = np.random.default_rng(0).random(full.shape) < 0.3
            yield name, np.where(hidden, np.nan, full), full


def draw_scores(draws: list[np.ndarray], X: np.ndarray, full: np.ndarray) -> tuple[float, float]:
    """Energy statistic between a completed table and the true one, and the draws' fair CRPS."""
    within = cdist(full, full).mean()
    energy = np.mean([2 * cdist(D, full).mean() - cdist(D, D).mean() - within for D in draws])
    cells, m = np.array([D[np.isnan(X)] for D in draws]), len(draws)
    spread = np.abs(cells[:, None] - cells).sum(axis=(0, 1)) / (2 * m * (m - 1))
    crps = np.mean(np.abs(cells - full[np.isnan(X)]).mean(axis=0) - spread)
    return float(len(full) * energy / 2), float(crps)


def mice_draws(X: np.ndarray) -> tuple[list[np.ndarray], float]:
    """Return five draws by the trees of R's mice, and the processor seconds that they took."""
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(X).add_prefix("x").to_csv(Path(folder, "in.csv"), index=False)
        Path(folder, "draw.R").write_text(_MICE, "utf-8")
        run = subprocess.run(["Rscript", "draw.R"], cwd=folder, capture_output=True, check=True)
        return np.split(pd.read_csv(Path(folder, "out.csv")).to_numpy(), 5), float(run.stdout)


def _hidden(cells: np.ndarray, log_odds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.random(len(cells)) < expit(log_odds), np.nan, cells)


def regression_case(seed: int, n: int = 400) -> pd.DataFrame:
    """Return a frame whose true slope of y on x is 0.5. Both have holes that depend on z."""
    rng = np.random.default_rng(seed)
    z, noise = rng.standard_normal((2, n))
    x = 0.6 * z + 0.8 * rng.standard_normal(n)
    y = 0.5 * x + 0.5 * (z - 0.6 * x) + 0.8 * noise
    x, y = _hidden(x, -z - 0.5, rng), _hidden(y, 1.5 * z - 0.5, rng)
    return pd.DataFrame({"x": x, "y": y, "z": z})


def share_case(seed: int, n: int = 400) -> pd.DataFrame:
    """One of three levels goes with a high z, where the holes are too."""
    rng = np.random.default_rng(seed)
    z, noise = rng.standard_normal((2, n))
    codes = _hidden(np.digitize(z + noise, [-0.5, 0.8]), 1.2 * z - 0.6, rng)
    return pd.DataFrame({"y": pd.Series(codes).map({0: "a", 1: "b", 2: "c"}), "z": z})


def skewed_case(seed: int, n: int = 400) -> pd.DataFrame:
    """A log-normal column, with holes where it tends to be high."""
    rng = np.random.default_rng(seed)
    z, noise = rng.standard_normal((2, n))
    return pd.DataFrame({"y": _hidden(np.exp(0.6 * (z + noise)), z - 0.7, rng), "z": z})


def interaction_case(seed: int, n: int = 400) -> pd.DataFrame:
    """The slope of y on x grows by 0.5 with z. y has holes where z is high, x where it is low."""
    rng = np.random.default_rng(seed)
    x, z, noise = rng.standard_normal((3, n))
    y = 0.5 * (x + z + x * z) + noise
    return pd.DataFrame({"y": _hidden(y, z - 1.3, rng), "x": _hidden(x, -z - 1.3, rng), "z": z})


def _last_coefficient(y: Any, *terms: Any) -> tuple[float, float]:
    """Return it and its variance, by least squares. With no terms it is the mean."""
    y, design = np.asarray(y, float), np.column_stack([np.ones(len(y)), *terms])
    inverse = np.linalg.inv(design.T @ design)
    slopes = inverse @ design.T @ y
    return slopes[-1], inverse[-1, -1] * np.sum((y - design @ slopes) ** 2) / (len(y) - len(slopes))


# A table for each seed, an estimate with its variance for a completed one, and the truth.
ANALYSES: dict[str, tuple[Callable[[int], pd.DataFrame], Callable[[Any], Any], float]] = {
    "slope": (regression_case, lambda t: _last_coefficient(t.y, t.x), 0.5),
    "share": (share_case, lambda t: _last_coefficient(t.y == "c"), ndtr(-0.8 / 2**0.5)),
    "skewed mean": (skewed_case, lambda t: _last_coefficient(t.y), np.exp(0.36)),
    "interaction": (interaction_case, lambda t: _last_coefficient(t.y, t.x, t.z, t.x * t.z), 0.5),
}
