"""One value per column: zero, the mean or the mode."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernmend._models.imputation.job import Imputer
from kernmend._tables.scaling import Units


@dataclass(frozen=True)
class Constants:
    row: np.ndarray

    def fill(self, values: np.ndarray, n_threads: int) -> np.ndarray:
        return self.row


def by_column(rule: Callable[[np.ndarray], np.ndarray], compared: bool = False) -> Imputer:
    """Make an imputer of a function that gives a value for each column of a table."""
    return Imputer(
        lambda job: rule(job.values),
        lambda job: Constants(rule(job.values)),
        compared=compared,
        bytes_per_cell=45,
        reads_rows=False,
        takes_logs=False,
    )


def zeros(values: np.ndarray) -> np.ndarray:
    return np.zeros(values.shape[1])


def means(values: np.ndarray) -> np.ndarray:
    return Units.of(values, by_column=True).centre


def modes(values: np.ndarray) -> np.ndarray:
    return np.array([_mode(values if np.isnan(cells).all() else cells) for cells in values.T])


def _mode(cells: np.ndarray) -> float:
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    return float(values[counts.argmax()])
