"""Tables that follow groups through time, the error of their fills, and a baseline."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .sources import path

KEYS = {
    "gapminder": ("country", "year"),
    "pbcseq": ("id", "day"),
    "weather": ("origin", "time_hour"),
    "produc": ("state", "year"),
}


def panel(name: str) -> tuple[Any, str, str]:
    """Return (complete frame, group column, time column)."""
    import pandas as pd

    dates = ["time_hour"] if name == "weather" else None
    return pd.read_csv(path("panels") / f"{name}.csv", parse_dates=dates), *KEYS[name]


def panels() -> Iterator[tuple[str, Any, str, str]]:
    """Yield (name, complete frame, group column, time column). Score: `panel_error`."""
    for name in KEYS:
        yield name, *panel(name)


def panel_case(full: Any, group: str, time: str, holes: str = "cells") -> tuple[Any, list[str]]:
    """Return (incomplete frame, names of the measurements).

    The `holes` are a fifth of the "cells", as many in "gaps" of five steps, or each group's "last".
    """
    measured = [name for name in full.select_dtypes("number") if name not in (group, time)]
    X = full.astype(dict.fromkeys(measured, float))
    hidden = np.random.default_rng(0).random(X[measured].shape) < 0.2
    steps = X.groupby(group)[time].rank(method="first").to_numpy(int) - 1
    if holes == "gaps":
        blocks = X.groupby([X[group], (steps + 2) // 5]).ngroup().to_numpy()
        hidden = hidden[blocks]
    elif holes == "last":
        hidden[:] = (steps == X.groupby(group)[time].transform("size").to_numpy() - 1)[:, None]
    X[measured] = X[measured].mask(hidden)
    return X, measured


def panel_error(filled: Any, X: Any, full: Any, measured: list[str]) -> float:
    """Mean absolute error over the hidden cells, in standard deviations of each column."""
    errors = (filled[measured] - full[measured]).abs() / full[measured].std()
    return float(np.mean(errors.to_numpy()[X[measured].isna().to_numpy()]))


def interpolated(X: Any, group: str, time: str, measured: list[str]) -> Any:
    """The baseline: straight lines in time within each group, and level beyond its ends."""
    import pandas as pd

    when, cells = pd.to_numeric(X[time]).to_numpy(float), X[measured].to_numpy(float, copy=True)
    means = np.nanmean(cells, axis=0)
    for rows in X.groupby(group).indices.values():
        rows = rows[np.argsort(when[rows], kind="stable")]
        for j, mean in enumerate(means):
            seen = rows[~np.isnan(cells[rows, j])]
            cells[rows, j] = (
                np.interp(when[rows], when[seen], cells[seen, j]) if len(seen) else mean
            )
    return X.assign(**dict(zip(measured, cells.T, strict=True)))


def drifting(n_groups: int, n_steps: int, n_columns: int = 3, seed: int = 0) -> Any:
    """Return a complete frame of related random walks, with noise, by "unit" and "day"."""
    import pandas as pd

    rng, shape = np.random.default_rng(seed), (n_groups, n_steps, n_columns)
    moves = rng.standard_normal(shape) + rng.standard_normal((*shape[:2], 1))
    cells = 10 * rng.standard_normal((n_groups, 1, n_columns)) + moves.cumsum(axis=1)
    cells += 0.3 * rng.standard_normal(shape)
    units, days = np.divmod(np.arange(n_groups * n_steps), n_steps)
    measured = {f"x{j}": column for j, column in enumerate(cells.reshape(-1, n_columns).T)}
    return pd.DataFrame({"unit": [f"u{k}" for k in units], "day": days, **measured})
