"""A file that is too large to hold, read in blocks of a fixed number of rows.

A sample from the whole file decides what each column holds. So that it can, it includes the first
row with each shape of cell in each column: a hole, a fraction, a word.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from kernmend._models import sampling
from kernmend.io.dataset import Dataset
from kernmend.io.numbers import EXACT_INTEGERS, Kind

FEWEST_CELLS = 1 << 23  # of a large file
_BLOCK_CELLS = 1 << 20
_FIRST_WORDS = 10  # of a column, as one or two among numbers would pass for slips


def most_rows_held(n_columns: int) -> int:
    """Return how many rows a file may have and still be read whole."""
    return max(2 * sampling.sample_size(n_columns), FEWEST_CELLS // max(n_columns, 1))


class LargeFile(ABC):
    """Rows are counted from 0, without titles and remarks. Each method reads the file anew."""

    n_rows: int

    def __init__(self, n_columns: int) -> None:
        self.n_columns, self.height = n_columns, max(_BLOCK_CELLS // n_columns, 1)
        self._shapes, self._n_words = np.zeros((2, n_columns), np.uint64)
        self._witnesses: set[int] = set()

    def sample(self, rows: np.ndarray, like: Dataset | None = None) -> tuple[Dataset, np.ndarray]:
        """Return these rows and the few that show a further shape, and where all of them stand."""
        rows = np.union1d(rows, list(self._witnesses)).astype(np.intp)
        return self._take(rows, like), rows

    @abstractmethod
    def blocks(self, like: Dataset) -> Iterator[Dataset]:
        """Yield all rows, `height` at a time, with the columns that a sample has."""

    @abstractmethod
    def _take(self, rows: np.ndarray, like: Dataset | None) -> Dataset: ...

    def _witness(self, start: int, kinds: np.ndarray, values: np.ndarray, odd: np.ndarray) -> None:
        """Note the new shapes among the rows from `start`. `odd` marks codes and units."""
        with np.errstate(invalid="ignore"):
            is_fraction, is_flag = values > np.floor(values), (values == 0) | (values == 1)
        odd = odd | (np.abs(values) >= EXACT_INTEGERS)
        shapes = kinds + np.uint8(8) * is_fraction + np.uint8(16) * is_flag + np.uint8(32) * odd
        found = np.bitwise_or.reduce(np.uint64(1) << shapes, axis=0)
        for j in np.flatnonzero(found & ~self._shapes):
            each, firsts = np.unique(shapes[:, j], return_index=True)
            self._witnesses.update((start + firsts[(self._shapes[j] >> each) % 2 == 0]).tolist())
        self._shapes |= found
        is_word = kinds == Kind.WORD
        for j in np.flatnonzero(is_word.any(axis=0) & (self._n_words < _FIRST_WORDS)):
            firsts = np.flatnonzero(is_word[:, j])[:_FIRST_WORDS]
            self._witnesses.update((start + firsts).tolist())
            self._n_words[j] += np.uint64(len(firsts))
