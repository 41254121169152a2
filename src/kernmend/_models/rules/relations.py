"""Linear relations that hold up to rounding: parts and their total, shares, converted units."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernmend._models.rules.evidence import is_beyond_chance

_SPARE_ROWS = 6
_MOST_COLUMNS, _MOST_RELATED, _MOST_BLOCKS = 32, 8, 64
_SEARCHED_ROWS, _WEIGHED_ROWS = 600, 2000
# Rounding leaves a variance of 1/12 in units of the last place.
_ROUNDING = 0.15
# A column that varies by fewer steps than this is a count, and has to fit exactly.
_COARSE = 3.0


@dataclass(frozen=True)
class Relation:
    """`cells[columns] @ weights` is `total`, but for rounding errors of deviation `noise`.

    A plain sum that is exact to some `decimals` keeps its fills to those, so a file keeps it.
    """

    columns: np.ndarray
    weights: np.ndarray
    total: float
    noise: float
    decimals: int | None


def find_relations(
    values: np.ndarray, sample: np.ndarray, columns: np.ndarray, steps: np.ndarray
) -> list[Relation]:
    """`sample` has some rows of `columns`. Look in blocks so small that some are complete."""
    cells = sample[:: len(sample) // _SEARCHED_ROWS + 1]
    seen = ~np.isnan(cells)
    counts = np.maximum(seen.sum(axis=0), 1)
    cells = np.where(seen, cells - np.nansum(cells, axis=0) / counts, 0)
    sizes = np.abs(cells).max(axis=0) + 1e-300
    spreads = sizes * np.sqrt(np.square(cells / sizes).sum(axis=0) / counts) + 1e-300
    slack = np.where(spreads < _COARSE * steps[columns], 0, steps[columns]).clip(1e-6 * spreads)
    cells /= slack
    found: list[Relation] = []
    basis, tried = np.empty((0, len(columns))), set()
    for block in _suspect_blocks(cells, seen):
        for places in _dependent_sets(cells[seen[:, block].all(axis=1)][:, block]):
            if (key := (at := np.sort(block[places])).tobytes()) in tried:
                continue
            tried.add(key)
            if relation := _verified(
                values, columns[at], slack[at], steps[columns[at]], len(columns)
            ):
                direction = np.zeros(len(columns))
                direction[at] = relation.weights * spreads[at]
                rest = direction - (basis @ direction) @ basis
                if (size := np.linalg.norm(rest)) > 0.02 * np.linalg.norm(direction):
                    found, basis = [*found, relation], np.vstack([basis, rest / size])
    return found


def _blocks(cells: np.ndarray, seen: np.ndarray) -> Iterator[np.ndarray]:
    """Yield blocks, one a row: all columns if possible, else neighbours and correlated ones."""
    n, p = cells.shape
    if p <= _MOST_COLUMNS and seen.all(axis=1).sum() >= p + _SPARE_ROWS:
        yield np.arange(p)[None]
        return
    widths = np.arange(2, min(p, _MOST_COLUMNS) + 1)
    widths = widths[n * seen.mean() ** widths >= 1.5 * (widths + _SPARE_ROWS)]
    if not len(widths):
        return
    width = widths[-1]
    starts = np.unique(np.append(np.arange(0, p - width, max(width // 4, 1)), p - width))
    yield starts[:_MOST_BLOCKS, None] + np.arange(width)
    directions = cells / (np.linalg.norm(cells, axis=0) + 1e-300)
    strength = np.abs(directions[:, :_MOST_BLOCKS].T @ directions)
    related = np.argpartition(-strength, (size := min(width, _MOST_RELATED)) - 1, axis=1)
    yield np.sort(related[:, :size], axis=1)


def _suspect_blocks(cells: np.ndarray, seen: np.ndarray) -> Iterator[np.ndarray]:
    for blocks in _blocks(cells, seen):
        complete = seen.T[blocks].all(axis=1)
        counts, width = complete.sum(axis=1), blocks.shape[1]
        # A few more rows than columns are enough to clear a block.
        rows = np.argsort(~complete, axis=1, kind="stable")[:, : 2 * width + 24]
        used = np.take_along_axis(complete, rows, axis=1)[:, :, None]
        parts = cells[rows[:, :, None], blocks[:, None]] * used
        sizes = np.maximum(used.sum(axis=1, keepdims=True), 1)
        parts = (parts - parts.sum(axis=1, keepdims=True) / sizes) * used
        grams = parts.transpose(0, 2, 1) @ parts / sizes
        grams += np.eye(width) * (grams < 1e-9)  # a constant column is no relation
        least = np.linalg.eigvalsh(grams)[:, 0]
        yield from blocks[(least < _ROUNDING) & (counts >= width + _SPARE_ROWS // 2)]


def _dependent_sets(cells: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the least sets of columns of which some sum is constant but for rounding."""
    gram = np.cov(cells, rowvar=False) * (len(cells) - 1) / (len(cells) - cells.shape[1])

    def are_dependent(places: list[int]) -> bool:
        return len(places) > 1 and np.linalg.eigvalsh(gram[np.ix_(places, places)])[0] < _ROUNDING

    free: list[int] = []
    for j in np.flatnonzero(gram.diagonal() > 1).tolist():
        if not are_dependent(places := [*free, j]):
            free.append(j)
            continue
        for k in free:
            if are_dependent(fewer := [each for each in places if each != k]):
                places = fewer
        yield np.array(places)


def _verified(
    values: np.ndarray, columns: np.ndarray, slack: np.ndarray, steps: np.ndarray, width: int
) -> Relation | None:
    """Fit the weights to all rows, in the roundest numbers that serve, and weigh the evidence."""
    cells = values[:, columns].astype(float)
    cells = cells[~np.isnan(cells).any(axis=1)]
    means = cells.mean(axis=0)
    scaled = (cells - means) / slack
    fitted = np.linalg.svd(np.linalg.qr(scaled, mode="r"))[2][-1] / slack
    if np.abs((cells - means) @ fitted).max() > np.abs(fitted) @ slack:
        return None
    for weights in _roundings(fitted):
        sums, limit = cells @ weights, 0.5001 * np.abs(weights) @ slack
        if np.ptp(sums) <= 2 * limit * (1.3 if weights is fitted else 1):
            break
    else:
        return None
    total = _roundest(sums, limit)
    limit = np.abs(sums - total).max() + 1e-6 * limit
    if _is_shown(cells[:_WEIGHED_ROWS] * weights, np.abs(weights) * steps, limit, width):
        return Relation(
            columns, weights, total, float(sums.std()), _decimals(cells, weights, limit)
        )
    return None


def _decimals(cells: np.ndarray, weights: np.ndarray, limit: float) -> int | None:
    for decimals in range(7) if (np.abs(weights) == 1).all() else ():
        if limit < 0.01 * 10.0**-decimals and (np.round(cells, decimals) == cells).all():
            return decimals or None
    return None


def _roundest(sums: np.ndarray, limit: float) -> float:
    """Return the number with the fewest digits that the sums may be."""
    mean, error = sums.mean(), 3 * sums.std() / np.sqrt(len(sums)) + 1e-3 * limit
    totals = (np.round(mean, digits) for digits in range(-3, 12))
    return float(next((total for total in totals if abs(total - mean) <= error), mean)) + 0.0


def _is_shown(terms: np.ndarray, steps: np.ndarray, limit: float, width: int) -> bool:
    """How often would a row keep the relation with one term taken from another row?"""
    spreads = terms.std(axis=0) + 1e-300
    if (spreads > _COARSE * steps).any():  # Unless rows often agree by chance, these are copies.
        terms = np.unique(terms, axis=0)
    terms = np.random.default_rng(0).permutation(terms)
    kept = (np.abs(terms - np.roll(terms, 1, axis=0)) <= limit).mean(axis=0)
    kept = np.maximum(kept, (limit + steps / 2) / (2 * spreads)).clip(max=1)
    # Two terms must matter. A further one, such as a rare fee, need only fit.
    evidence = -(len(terms) - len(steps)) * np.log(np.sort(kept)[1])
    return bool(limit < spreads.max() / 4 and is_beyond_chance(evidence / 2, float(width) ** 2))


def _roundings(weights: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the weights with one of them 1 and the others to ever more digits, then as they are."""
    pivots = np.argsort(np.abs(weights))[[0, -1]]
    for digits in range(1, 7) if weights.all() else ():
        for pivot in pivots:
            yield np.array([float(f"{w:.{digits}g}") for w in weights / weights[pivot]])
    yield weights
