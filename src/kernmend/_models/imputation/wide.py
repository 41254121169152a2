"""Kriging along one axis at a time, for tables that are long both ways.

A Gaussian of the columns would cost each row the cube of its holes. Here one inverse kernel serves
all lines of an axis, and a few conjugate-gradient steps on the holes are matrix products. A factor
model gives the first fill; each round takes its kernels from the last fill.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from kernmend._core.memory import require_memory
from kernmend._core.progress import Monitor
from kernmend._core.tasks import check_cancelled
from kernmend._ext.tiles import product
from kernmend._models.imputation.blend import Blend, with_guesses
from kernmend._models.imputation.holdout import make_folds
from kernmend._models.imputation.job import BYTES_PER_CELL, Imputation
from kernmend._models.imputation.problem import by_median
from kernmend._models.latent.predictor import Predictor, fit_predictor, sample_rows
from kernmend._search.neighbours import similar_groups
from kernmend._search.squares import cross_squares, pairwise_squares, typical_distance
from kernmend._tables.holdout import by_owner, hide_by_chance
from kernmend._tables.scaling import observed_means

# A kernel is exp(-sharpness d^2 / median d^2) + nugget I: local, middling, and nearly linear.
_KERNELS = ((4.0, 0.15), (1.0, 0.03), (0.25, 0.002))
_FIRST_KERNELS = (True, True, False)
_MOST_LINES, _FEWEST_LINES = 2000, 200
_BYTES_PER_PAIR = 28
_STEPS, _STEPS_FROM_COLD = 8, 24
_MOST_ROUNDS = 8
# Rounds go on while they cut the held-out error by this share, with the kernels of this weight.
_WORTHWHILE_GAIN, _WORTHWHILE_WEIGHT = 0.02, 0.01
# A first round that gains this much shows more structure than a few factors hold.
_GAIN_FOR_MORE_FACTORS = 0.1
_TRIAL_ROWS, _HIDDEN_SHARE = 150, 0.1


def _precision(relative_squares: np.ndarray, sharpness: float, nugget: float) -> np.ndarray:
    kernel = np.multiply(relative_squares, -sharpness, dtype=np.float32)
    # The bound keeps subnormal numbers, which are slow, out of the products.
    np.exp(np.maximum(kernel, -12, out=kernel), out=kernel)
    kernel.flat[:: len(kernel) + 1] += nugget
    factor, failed = linalg.lapack.spotrf(kernel.T, overwrite_a=True)
    if failed:  # by rounding, where many lines are nearly equal
        return _precision(relative_squares, sharpness, 4 * nugget)
    upper = linalg.lapack.spotri(factor, overwrite_c=True)[0]
    return np.add(upper, np.triu(upper, 1).T, order="C")


def _kriged(
    precision: np.ndarray, guide: np.ndarray, holes: np.ndarray, n_steps: int, n_threads: int
) -> np.ndarray:
    """Move the holes of each column of `guide` towards their mean given the rest of it."""
    level, scales = guide.mean(axis=0), precision.diagonal()[:, None]
    x, holes = (guide - level).astype(np.float32, order="C"), np.ascontiguousarray(holes)
    residual, direction, energy = -product(precision, x, n_threads) * holes, 0 * x, 1.0
    for _ in range(n_steps):
        check_cancelled()
        gradient, previous = residual / scales, energy
        energy = np.einsum("ij,ij->j", residual, gradient) + np.float32(1e-12)
        direction = gradient + energy / previous * direction
        change = product(precision, direction, n_threads) * holes
        step = energy / (np.einsum("ij,ij->j", direction, change) + np.float32(1e-9))
        x += step * direction
        residual -= step * change
    return x + level


def _groups(
    lines: np.ndarray, size: int, n_threads: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield groups of similar lines, with their squared distances over the median."""
    for group in similar_groups(lines, size, np.random.default_rng(0)):
        yield group, by_median(pairwise_squares(lines[group], n_threads, np.float32))


def _kriged_both_ways(
    guide: np.ndarray, holes: np.ndarray, used: np.ndarray, size: int, n_threads: int
) -> list[np.ndarray]:
    """Return a fill for each kernel that is `used`, among the rows and then among the columns."""
    fills = []
    for axis, (lines, gaps) in enumerate([(guide, holes), (guide.T, holes.T)]):
        kernels = [kernel for kernel, wanted in zip(_KERNELS, used[axis], strict=True) if wanted]
        out = np.empty((len(kernels), *lines.shape), np.float32)
        for group, squares in _groups(lines, size, n_threads) if kernels else ():
            for fill, kernel in zip(out, kernels, strict=True):
                precision = _precision(squares, *kernel)
                fill[group] = _kriged(precision, lines[group], gaps[group], _STEPS, n_threads)
        fills += [fill.T if axis else fill for fill in out]
    return fills


def _factor_model(data: np.ndarray, seed: int, n_threads: int, quick: bool) -> Predictor:
    sample = sample_rows(data.astype(np.float32), seed)
    sample[0, np.isnan(sample).all(axis=0)] = 0
    return fit_predictor(sample, False, seed, n_threads, quick=quick)


def _plain_fills(model: Predictor, data: np.ndarray, n_threads: int) -> list[np.ndarray]:
    data = data.astype(np.float32)
    return [model.complete(data, n_threads)[0], np.nan_to_num(data)]


def _group_size(job: Imputation) -> int:
    base, limit = BYTES_PER_CELL * job.values.size, job.settings.memory_limit
    what, remedy = f"Imputing {job.values.size:,} cells", "method='mean' needs far less"
    require_memory(base + _BYTES_PER_PAIR * _FEWEST_LINES**2, limit, what, remedy)
    return min(_MOST_LINES, int(np.sqrt((limit - base) / _BYTES_PER_PAIR)))


def estimate_wide(job: Imputation) -> np.ndarray:
    size, problem, n_threads = _group_size(job), job.scaled(), job.settings.n_threads
    centre = observed_means(problem.data)
    problem = problem.with_data(problem.data - centre)
    if not (folds := make_folds(problem)[:1]):
        return np.where(problem.observed, np.nan, job.units.restore(centre))
    fold = folds[0]
    training, used = fold.problem, np.array([_FIRST_KERNELS] * 2)
    model = _factor_model(training.data, problem.seed, n_threads, quick=True)
    plain = _plain_fills(model, training.data, n_threads)
    guide, loss = plain[0], fold.loss(plain[0])
    with Monitor("impute", total=_MOST_ROUNDS, progress=job.settings.progress) as monitor:
        for step in range(_MOST_ROUNDS):
            fills = plain + _kriged_both_ways(guide, ~training.observed, used, size, n_threads)
            weights = Blend.fit(folds, [fills], None, by_column=False).weights[:, 0]
            guide, previous = Blend(weights.astype(np.float32))(fills), loss
            kept = weights[len(plain) :] > _WORTHWHILE_WEIGHT
            weights = weights[np.r_[[True] * len(plain), kept]]
            tried, loss = used.copy(), fold.loss(guide)
            tried[used] = kept
            monitor.record(0)
            if not loss < (1 - _WORTHWHILE_GAIN) * previous or step == _MOST_ROUNDS - 1:
                break
            # A kernel that a rough fill does not favour may still gain from a better one.
            used[:] = tried.any(axis=1, keepdims=True)
            if step == 0 and loss < (1 - _GAIN_FOR_MORE_FACTORS) * previous:
                model = _factor_model(training.data, problem.seed, n_threads, quick=False)
                plain = _plain_fills(model, training.data, n_threads)
                guide = min(guide, plain[0], key=fold.loss)
    last = _kriged_both_ways(problem.completed(guide), ~problem.observed, tried, size, n_threads)
    fills = _plain_fills(model, problem.data, n_threads) + last
    estimate = Blend(weights / weights.sum())(fills).astype(float)
    return job.units.restore(with_guesses(estimate, folds, [guide]) + centre)


@dataclass(frozen=True)
class WideRowModel:
    """Fills new rows by the factor model, by kriging along the row, and from similar rows."""

    centre: np.ndarray
    factors: Predictor
    reference: np.ndarray
    width: float
    coefficients: np.ndarray
    precisions: list[list[tuple[np.ndarray, np.ndarray]]]
    weights: np.ndarray | None = None

    @classmethod
    def fit(cls, job: Imputation, data: np.ndarray, filled: np.ndarray) -> "WideRowModel":
        seed, n_threads, size = job.settings.seed, job.settings.n_threads, _group_size(job)
        needed = 4 * len(_KERNELS) * data.shape[1] * min(size, data.shape[1])
        if (spare := job.settings.memory_limit - BYTES_PER_CELL * job.values.size) < 2 * needed:
            size = max(_FEWEST_LINES // 2, int(size * spare / (2 * needed)))
        rng, centre = np.random.default_rng(seed), filled.mean(axis=0)
        data, filled, order = data - centre, filled - centre, rng.permutation(len(data))
        trial, rest = np.split(order, [min(len(data) // 5, _TRIAL_ROWS)])

        def built(rows: np.ndarray, used: np.ndarray) -> "WideRowModel":
            reference = filled[rows[:size]].astype(np.float32)
            squares = pairwise_squares(reference, n_threads, np.float32)
            width = typical_distance(squares)
            coefficients = _precision(squares / width, *_KERNELS[1]) @ reference
            precisions: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in used.nonzero()[0]]
            for group, squares in _groups(filled[rows].T, size, n_threads) if precisions else ():
                for parts, k in zip(precisions, used.nonzero()[0], strict=True):
                    parts.append((group, _precision(squares, *_KERNELS[k])))
            factors = _factor_model(data[rows], seed, n_threads, quick=True)
            return cls(centre, factors, reference, width, coefficients, precisions)

        (held,) = by_owner(
            lambda x: [hide_by_chance(x, _HIDDEN_SHARE, rng)], data[trial], job.owners
        )
        if not len(held.cells):
            return replace(built(order, np.zeros(1, bool)), weights=np.array([1.0, 0, 0]))
        fills = built(rest, np.ones(len(_KERNELS), bool))._candidates(held.training(), n_threads)
        weights = Blend.fit([held], [fills], None, by_column=False).weights[:, 0]
        used = weights[3:] > _WORTHWHILE_WEIGHT
        weights = np.r_[weights[:3], weights[3:][used]]
        return replace(built(order, used), weights=weights / weights.sum())

    def _candidates(self, data: np.ndarray, n_threads: int) -> list[np.ndarray]:
        plain, holes, kriged = _plain_fills(self.factors, data, n_threads), np.isnan(data), []
        for parts in self.precisions:
            kriged.append(plain[0].copy())
            for group, precision in parts:
                line, gaps = plain[0][:, group].T, holes[:, group].T
                kriged[-1][:, group] = _kriged(precision, line, gaps, _STEPS_FROM_COLD, n_threads).T
        squares = cross_squares(np.mean(kriged or plain[:1], axis=0), self.reference, n_threads)
        kernel = np.exp(-_KERNELS[1][0] * squares / self.width)
        return [*plain, kernel @ self.coefficients, *kriged]

    def fill(self, data: np.ndarray, n_threads: int) -> np.ndarray:
        assert self.weights is not None
        return Blend(self.weights)(self._candidates(data - self.centre, n_threads)) + self.centre
