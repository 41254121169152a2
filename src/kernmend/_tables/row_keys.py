"""Recognise the rows of a table among further ones."""

import numpy as np

from kernmend._tables.cells import row_chunks


class KnownRows:
    """All NaNs count as equal, and so do both zeros."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = values
        self._keys, self._firsts = np.unique(_keys(values), return_index=True)

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Return where each row first stands in the table, or -1."""
        places = np.searchsorted(self._keys, _keys(rows)).clip(max=len(self._keys) - 1)
        known = self._values[positions := self._firsts[places]]
        is_same = (known == rows) | (np.isnan(known) & np.isnan(rows))
        return np.where(is_same.all(axis=1), positions, -1)


def _keys(values: np.ndarray) -> np.ndarray:
    factors = np.random.default_rng(0).integers(2**63, size=values.shape[1], dtype=np.uint64) | 1
    keys = np.empty(len(values), np.uint64)
    for rows in row_chunks(*values.shape):
        part = values[rows].astype(float) + 0.0
        bits = np.where(np.isnan(part), np.inf, part).view(np.uint64)
        # Whole numbers differ only in their high bits, which a product would push out.
        keys[rows] = np.sum((bits ^ bits >> np.uint64(32)) * factors, axis=1)
    return keys
