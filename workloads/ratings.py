"""Tables of ratings, in which few cells are observed."""

import numpy as np

from .sources import load


def ratings() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return 671 users x 9,066 films with NaN, then users, films and stars of a held-out tenth."""
    users, films, stars = (load("ratings")[name] for name in ("users", "films", "stars"))
    test = np.random.default_rng(0).random(len(stars)) < 0.1
    X = np.full((users.max() + 1, films.max() + 1), np.nan)
    X[users[~test], films[~test]] = stars[~test]
    return X, users[test], films[test], stars[test].astype(float)


def ratings_error(
    filled: np.ndarray, users: np.ndarray, films: np.ndarray, stars: np.ndarray
) -> float:
    """Return the RMSE in stars. A film that was left empty counts as the mean rating."""
    return float(np.sqrt(np.mean((np.nan_to_num(filled[users, films], nan=3.54) - stars) ** 2)))


def star_ratings(n: int, p: int, observed: float, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return (incomplete, complete): one to five stars, with busy users and popular films."""
    rng = np.random.default_rng(seed)
    taste = 0.5 * rng.standard_normal((n, 3)) @ rng.standard_normal((3, p))
    biases = 0.4 * (rng.standard_normal((n, 1)) + rng.standard_normal(p))
    full = np.round(3.3 + taste + biases + 0.5 * rng.standard_normal((n, p))).clip(1, 5)
    odds = rng.lognormal(0, 0.8, (n, 1)) * rng.lognormal(0, 1.2, p)
    return np.where(rng.random((n, p)) < observed * odds / odds.mean(), full, np.nan), full
