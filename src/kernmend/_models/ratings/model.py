"""The fitted ratings model. Its time and memory follow the observed cells."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from kernmend._core.memory import require_memory
from kernmend._core.progress import Progress, progress_bar
from kernmend._core.resources import Resources
from kernmend._core.threads import blas_threads
from kernmend._models.latent.columns import FARTHEST
from kernmend._models.latent.factors import packed_size
from kernmend._models.ratings.cells import column_units, row_products, without
from kernmend._models.ratings.sides import Lines, Prior, Side, learn_prior, regress, with_one

_RANKS = (8, 16, 32, 64)
_GAIN_TO_DOUBLE, _WORTHWHILE_GAIN = 0.01, 0.001
_MOST_SWEEPS, _SWEEPS_PER_LOOK, _SWEEPS_ON_ALL_CELLS, _SWEEPS_FOR_A_ROW = 90, 3, 4, 3
_MOST_HELD_OUT, _PSEUDO_CELLS = 50_000, 20
# The moments of all lines may take this many floats, or so many for each cell.
_FLOATS, _FLOATS_PER_CELL = 2**20, 32
_BYTES_PER_LINE, _BYTES_PER_CELL, _BYTES_PER_FLOAT = 1200, 100, 16


@dataclass(frozen=True)
class RowScores:
    """A row is expected at `means @ Ratings.basis.T`."""

    means: np.ndarray
    noise: np.ndarray
    uncertainty: np.ndarray


@dataclass(frozen=True)
class Ratings:
    """Cells are CSR matrices in which stored means observed. Rows are inferred one by one."""

    centre: np.ndarray
    scale: np.ndarray
    extremes: np.ndarray  # of all cells
    columns: Side
    row_prior: Prior
    typical_column: np.ndarray  # the mean of their moments
    column_uncertainty: np.ndarray
    variance_level: float = 1.0

    @property
    def basis(self) -> np.ndarray:
        basis = with_one(self.columns.means, self.columns.rank) * self.scale[:, None]
        basis[:, -1] += self.centre
        return basis

    def scores(self, cells: sparse.csr_array, n_threads: int) -> RowScores:
        lines = Lines.of(_standardised(cells, self.centre, self.scale))
        noise, rank = np.full(cells.shape[0], self.row_prior.noise, np.float32), self.columns.rank
        for _ in range(_SWEEPS_FOR_A_ROW):
            rows = regress(lines, self.columns, self.row_prior, noise, n_threads)[0]
            noise = rows.noise
        means = np.column_stack([rows.means[:, : rank + 1], np.ones(len(noise))])
        return RowScores(means, noise, rows.uncertainty(self.typical_column))

    def variance_factors(self, rows: RowScores) -> tuple[np.ndarray, np.ndarray]:
        """Return L and R such that `L @ R.T` holds the holes' variances, over `scale**2`."""
        left = np.column_stack([rows.noise, rows.uncertainty, np.ones(len(rows.noise))])
        right = [self.columns.noise, np.ones(len(self.scale)), self.column_uncertainty]
        return self.variance_level * left, np.column_stack(right)

    def residuals(self, cells: sparse.csr_array, rows: RowScores) -> sparse.csr_array:
        """Return how far the observed cells lie from what the scores give."""
        fitted = row_products(rows.means, _rows_of(cells), self.basis, cells.indices)
        return sparse.csr_array((cells.data - fitted, cells.indices, cells.indptr), cells.shape)


@dataclass(frozen=True)
class RatingsFit:
    """The model of all cells, and the guesses that were made at some while they were held out."""

    model: Ratings
    rows: np.ndarray
    columns: np.ndarray
    guesses: np.ndarray


@dataclass(frozen=True)
class _State:
    rows: Side
    columns: Side
    row_prior: Prior
    column_prior: Prior

    def swept(self, by_row: Lines, by_column: Lines, n_threads: int) -> "_State":
        columns, noise = regress(
            by_column, self.rows, self.column_prior, self.columns.noise, n_threads
        )
        column_prior = learn_prior(by_column, columns, noise)
        rows, noise = regress(by_row, columns, self.row_prior, self.rows.noise, n_threads)
        return _State(rows, columns, learn_prior(by_row, rows, noise), column_prior)

    def predict(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        rank, left, right = self.rows.rank, self.rows.means, self.columns.means
        return row_products(left[:, :rank], i, right[:, :rank], j) + left[i, rank] + right[j, rank]

    def model(self, by_row: Lines, by_column: Lines, *units: np.ndarray) -> Ratings:
        typical_row = self.rows.mean_moment(by_row.counts > 0)
        typical_column = self.columns.mean_moment(by_column.counts > 0)
        uncertainty = self.columns.uncertainty(typical_row)
        centre, scale, extremes = units
        return Ratings(
            centre, scale, extremes, self.columns, self.row_prior, typical_column, uncertainty
        )


def fit_ratings(cells: sparse.csr_array, resources: Resources) -> RatingsFit:
    """Fit at least two cells. The rank, the sweeps and the variances follow held-out ones."""
    needed = _BYTES_PER_LINE * sum(cells.shape) + _BYTES_PER_CELL * cells.nnz
    require_memory(needed, resources.memory_limit, "The model", "pass fewer rows or columns")
    most_floats = (resources.memory_limit - needed) // _BYTES_PER_FLOAT
    most_floats = min(most_floats, max(_FLOATS, _FLOATS_PER_CELL * cells.nnz))
    with progress_bar("fit", resources.progress) as progress, blas_threads(1):
        return _fit(cells, most_floats, resources.rng("ratings"), resources.n_threads, progress)


def _fit(
    cells: sparse.csr_array,
    most_floats: int,
    rng: np.random.Generator,
    n_threads: int,
    progress: Progress,
) -> RatingsFit:
    units = *column_units(cells), np.array([cells.data.min(), cells.data.max()], float)
    standard = _standardised(cells, *units[:2])
    held = rng.choice(cells.nnz, min(cells.nnz // 10 + 1, _MOST_HELD_OUT), replace=False)
    i, j, truth = _rows_of(cells)[held], cells.indices[held], standard.data[held]
    training = without(standard, held)
    lines, n_sweeps = (Lines.of(training), Lines.of(training.T.tocsr())), 0

    def fitted(rank: int) -> tuple[float, _State]:
        nonlocal n_sweeps
        state, errors = _start(training, rank, rng), [np.inf]
        for _ in range(_MOST_SWEEPS // _SWEEPS_PER_LOOK):
            for _ in range(_SWEEPS_PER_LOOK):
                state, n_sweeps = state.swept(*lines, n_threads), n_sweeps + 1
                progress.reach(n_sweeps / (n_sweeps + _MOST_SWEEPS / 3))
            errors.append(float(np.mean((state.predict(i, j) - truth) ** 2)))
            if len(errors) > 3 and errors[-1] > errors[-2] * (1 - _WORTHWHILE_GAIN):
                break
        return errors[-1], state

    first, *higher = sorted({min(rank, *cells.shape) for rank in _RANKS})
    least, best = fitted(first)
    for rank in higher:
        if sum(cells.shape) * packed_size(rank + 2) > most_floats:
            break
        error, state = fitted(rank)
        best, is_gain = state if error < least else best, error < least * (1 - _GAIN_TO_DOUBLE)
        if not is_gain:
            break
        least = error
    guesses, blind = best.predict(i, j), best.model(*lines, *units)
    own = RowScores(best.rows.means, best.rows.noise, best.rows.uncertainty(blind.typical_column))
    left, right = blind.variance_factors(own)
    ratios = (guesses - truth) ** 2 / row_products(left, i, right, j)
    level = (ratios.sum() + _PSEUDO_CELLS) / (len(ratios) + _PSEUDO_CELLS)
    lines = Lines.of(standard), Lines.of(standard.T.tocsr())
    for _ in range(_SWEEPS_ON_ALL_CELLS):
        best = best.swept(*lines, n_threads)
    model = replace(best.model(*lines, *units), variance_level=float(level))
    return RatingsFit(model, i, j, model.centre[j] + model.scale[j] * guesses)


def _start(cells: sparse.csr_array, rank: int, rng: np.random.Generator) -> _State:
    """Start the rows at the leading singular vectors of what rough biases leave."""
    (n, d), i, j = cells.shape, _rows_of(cells), cells.indices
    down, across = np.bincount(i, minlength=n) + 5, np.bincount(j, minlength=d) + 5
    rest = cells.data - (np.bincount(j, cells.data, d) / across)[j]
    biases = np.bincount(i, rest, n) / down
    rest = (rest - biases[i]) / np.sqrt(down[i] * across[j])
    balanced, factors = sparse.csr_array((rest, j, cells.indptr), (n, d)), rng.random((n, rank))
    for _ in range(4):
        factors = np.linalg.qr(balanced @ (balanced.T @ factors))[0]
    # A first guess: half of the variance is noise, a quarter the factors', a quarter the biases'.
    columns = Side(rank, np.empty(0), np.empty(0), np.full(d, 0.5, np.float32))
    level, precision = np.zeros((2, rank + 1)), np.diag([4.0 * rank] * rank + [4])
    priors = Prior(level, np.eye(rank + 1), 1.0), Prior(level, precision, 0.5)
    return _State(Side.certain(factors * n**0.5, biases), columns, *priors)


def _standardised(
    cells: sparse.csr_array, centre: np.ndarray, scale: np.ndarray
) -> sparse.csr_array:
    with np.errstate(over="ignore"):
        data = (cells.data - centre[cells.indices]) / scale[cells.indices]
    data = data.clip(-FARTHEST, FARTHEST).astype(np.float32)
    return sparse.csr_array((data, cells.indices, cells.indptr), cells.shape)


def _rows_of(cells: sparse.csr_array) -> np.ndarray:
    return np.repeat(np.arange(cells.shape[0]), np.diff(cells.indptr))
