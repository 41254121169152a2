"""Notice columns whose units drown all others."""

from dataclasses import replace

import numpy as np

from kernmend._core.errors import DataWarning, warn
from kernmend._tables.cells import dense_rows
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.scaling import Units
from kernmend._tables.table import Table

_SAMPLED_CELLS = 2**17
_FEWEST_ROWS = 10
# A few columns swamp the rest if they hold this share of the variance and spread this much wider.
_MOST_NAMED, _SHARE, _RATIO = 5, 0.95, 20
# Columns in one unit differ in size by less than this factor.
_ALIKE = 4


def have_one_unit(values: np.ndarray, among: np.ndarray) -> bool:
    """Whether the columns that hold the variance are about as wide as the narrowest quarter.

    Ranges are alike for pixels, however rarely one is lit. A column may also be wide only because
    it holds clusters far apart; then the width of one cluster counts.
    """
    sample = at_most_rows(values, max(_SAMPLED_CELLS // values.shape[1], 2000))[:, among]
    spreads = Units.of(sample, by_column=True).spread if sample.size else np.zeros(0)
    if np.count_nonzero(spreads) < 2:
        return True
    cells, spreads = np.sort(sample[:, spreads > 0], axis=0) / spreads.max(), spreads[spreads > 0]
    places = np.linspace(0, 1, 11)[:, None] * (np.sum(~np.isnan(cells), axis=0) - 1)
    gaps = np.diff(np.take_along_axis(cells, places.round().astype(np.intp), axis=0), axis=0)
    weights = (spreads / spreads.max()) ** 2
    # With k clusters, the usual gap between deciles grows as k, and the span faster still.
    one_cluster = np.median(gaps, axis=0) ** 2 / np.maximum(gaps[1:-1].sum(axis=0), 1e-300)
    return any(
        np.average(sizes, weights=weights) < _ALIKE * np.quantile(sizes, 0.25, method="lower")
        for sizes in (gaps.sum(axis=0), one_cluster * one_cluster.all())
    )


def warn_of_units(table: Table, among: np.ndarray | bool = True) -> None:
    """Warn if a few of the columns `among` hold nearly all their variance."""
    n, p = table.shape
    if p < 2 or n < _FEWEST_ROWS or (table.is_sparse and p * _FEWEST_ROWS > _SAMPLED_CELLS):
        return
    step = max(1, n // max(_SAMPLED_CELLS // p, _FEWEST_ROWS))
    sample = dense_rows(replace(table, values=table.values[::step]), slice(None))
    spreads = Units.of(sample, by_column=True).spread * among
    order = np.argsort(-spreads, kind="stable")[: np.count_nonzero(spreads)]
    if len(order) < 2:
        return
    variances = (spreads[order] / spreads[order[0]]) ** 2
    shares = np.cumsum(variances) / variances.sum()
    count = int(np.searchsorted(shares, _SHARE)) + 1
    if count > min(_MOST_NAMED, len(order) // 2):
        return
    if variances[count - 1] > _RATIO**2 * np.median(variances[count:]):
        share = min(shares[count - 1], 0.999)
        names = ", ".join(map(table.name_column, order[:count]))
        warn(
            f"{names} hold{'s' * (count == 1)} {share:.1%} of the variance, "
            f"so the other {np.broadcast_to(among, p).sum() - count:,} hardly count. "
            "If the columns have different units, pass standardize=True",
            DataWarning,
        )
