"""Cells so far from the rest of their column, and so unlike their row, that they must be errors.

A tail is no error, however long. An outlier lies beyond a gap that the tail does not explain, and
nothing else in its row points that way. A score is a distance from the median, in robust scales.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from kernmend._tables.cells import row_chunks
from kernmend._tables.holdout import at_most_rows

_SAMPLED_ROWS, _REFERENCE_ROWS = 2048, 512
# With fewer cells off its median, a column has no shape to be judged by.
_FEWEST_CELLS = 8
# The least score of an outlier; in a column without negative cells, also that of its logarithm.
_NEAREST, _NEAREST_IN_LOGS, _SURELY_FAR = 7.0, 3.5, 100.0
# An outlier is at least this many times as far as the other cells. A long tail asks for more.
_LEAST_GAP, _MOST_GAP = 1.8, 40.0
_CLIP = 3.0


@dataclass(frozen=True)
class Outliers:
    """For each of the `columns`: its median, its scale, and its largest ordinary score (`reach`).

    An outlier's score is beyond the `fence`, and `gap` times what its row makes credible.
    `reference` has the clipped scores of some rows, which tell the columns that are related.
    """

    columns: np.ndarray
    median: np.ndarray
    scale: np.ndarray
    reach: np.ndarray
    gap: np.ndarray
    fence: np.ndarray
    reference: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, graded: np.ndarray | None = None) -> "Outliers":
        """`values` has NaN for holes. `graded` marks the columns of quantities: by default all."""
        sample = at_most_rows(values, _SAMPLED_ROWS).astype(float, copy=False)
        median, scale, nearest, n_off = _bulk(sample)
        columns = np.flatnonzero((n_off >= _FEWEST_CELLS) & (True if graded is None else graded))
        median, scale, nearest = median[columns], scale[columns], nearest[columns]
        counts = n_off[columns] * len(values) / len(sample)
        reference = _scores(at_most_rows(sample, _REFERENCE_ROWS)[:, columns], median, scale)
        reference = reference.clip(-_CLIP, _CLIP).astype(np.float32)
        reach, unexplained = _farthest(values, columns, median, scale), np.ones(len(columns))
        for k in np.flatnonzero(reach > nearest):
            # The more cells lie beyond a gap, the likelier they are a group of their own.
            most = int(np.ceil(np.sqrt(counts[k]) / 2))
            sizes = np.abs(_scores(values[:, columns[k]], median[k], scale[k]))
            top = -np.sort(np.partition(-sizes, most)[: most + 1])
            if np.any(top[:-1] > _LEAST_GAP * top[1:]):
                unexplained[k] -= np.max(_correlations(reference, k) ** 2)
                gaps = _gap(top[1:], counts[k], unexplained[k]) * np.arange(1, most + 1) ** 0.25
                is_beyond = top[:-1] > np.maximum(gaps * top[1:], nearest[k])
                reach[k] = top[1:][is_beyond].min(initial=top[0])
        gap = _gap(reach, counts, unexplained)
        return cls(columns, median, scale, reach, gap, np.maximum(gap * reach, nearest), reference)

    def mask(self, values: np.ndarray) -> np.ndarray:
        """Mark the outliers of the fitted table or of new rows. Each row is judged on its own."""
        marked = np.zeros(values.shape, bool)
        farthest = _farthest(values, self.columns, self.median, self.scale)
        for k in np.flatnonzero(farthest > self.fence):
            own = _scores(values[:, self.columns[k]], self.median[k], self.scale[k])
            suspects = np.flatnonzero(np.abs(own) > self.fence[k])
            related = _correlations(self.reference, k)
            for chunk in row_chunks(len(suspects), len(self.columns)):
                rows = suspects[chunk]
                others = _scores(values[np.ix_(rows, self.columns)], self.median, self.scale)
                others[:, k] = np.nan
                implied = np.sign(own[rows]) * _implied_score(others, related)
                credible = np.maximum(self.reach[k] * _row_size(others), implied)
                credible = np.maximum(credible, _runner_up(others))
                marked[rows, self.columns[k]] = np.abs(own[rows]) > self.gap[k] * credible
        return marked


def _scores(values: np.ndarray, median: np.ndarray, scale: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return ((values - median) / scale).clip(-1e100, 1e100)


def _farthest(
    values: np.ndarray, columns: np.ndarray, median: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    ends = [end.reduce(values, axis=0, initial=np.nan)[columns] for end in (np.fmin, np.fmax)]
    return np.abs(_scores(np.array(ends), median, scale)).max(axis=0)


def _bulk(sample: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each column's median, scale, least score of an outlier, and cells off the median.

    Only those cells set the scale, so a column of mostly zeros has that of its other values.
    """
    cells, each = np.array(sample.T, order="C"), np.arange(sample.shape[1])
    cells.sort()
    counts = len(sample) - np.isnan(cells).sum(axis=1)
    median = cells[each, (counts - 1) // 2] / 2 + cells[each, counts // 2] / 2
    with np.errstate(all="ignore"):
        sizes = np.sort(np.abs(cells - median[:, None]))
        n_off = np.sum(sizes > 0, axis=1)
        # Of a normal, three quarters lie within 1.15 deviations, and a sixth above one deviation.
        scale = sizes[each, counts - 1 - n_off // 4] / 1.15
        ratio = cells[each, counts - 1 - counts // 6] / median
        in_logs = median / scale * (ratio**_NEAREST_IN_LOGS - 1)
    in_logs = in_logs.clip(max=_SURELY_FAR)
    nearest = np.fmax(np.where((cells[:, 0] >= 0) & (median > 0), in_logs, 0), _NEAREST)
    return median, scale, nearest, n_off * np.isfinite(scale)


def _gap(reach: np.ndarray, counts: np.ndarray, unexplained: np.ndarray) -> np.ndarray:
    """The further a column reaches beyond a normal one, the wider the gaps in its tail.

    Less is asked of a column that another one follows closely, as that would show a real extreme.
    """
    heaviness = np.maximum(reach / -ndtri(0.5 / counts), 1)
    return _LEAST_GAP * np.minimum(heaviness**1.5, _MOST_GAP / _LEAST_GAP) ** unexplained


def _correlations(reference: np.ndarray, k: int | np.integer) -> np.ndarray:
    """Return those of one column with the others, and zero for any that chance could give."""
    rows = reference[~np.isnan(reference[:, k])].astype(float)
    seen = ~np.isnan(rows)
    rows[~seen] = 0
    rows -= seen * rows.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    own = rows[:, k]
    found = own @ rows / np.sqrt(own**2 @ seen * np.sum(rows**2, axis=0) + 1e-300)
    found[k] = 0
    return found * (found**2 * seen.sum(axis=0) > 4 + 2 * np.log(len(found)))


def _row_size(scores: np.ndarray) -> np.ndarray:
    """Return the median magnitude of each row, and at least 1."""
    sizes, counts = np.sort(np.abs(scores)), np.sum(~np.isnan(scores), axis=1)
    return np.fmax(sizes[np.arange(len(sizes)), (counts - 1) // 2], 1)


def _runner_up(scores: np.ndarray) -> np.ndarray:
    """Return each row's second largest magnitude: errors fall singly, real extremes together."""
    sizes = np.pad(np.nan_to_num(np.abs(scores)), ((0, 0), (0, 1)))
    return np.partition(sizes, -2)[:, -2]


def _implied_score(scores: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """Return the score that would move the related columns as they have moved."""
    seen = ~np.isnan(scores)
    weights = correlations / (1.01 - correlations**2)
    return np.where(seen, scores, 0) @ weights / (seen @ (weights * correlations) + 0.1)
