"""Eigenvalues from held-out rows.

A fitted eigenvector follows the noise of its own rows, so large eigenvalues come out too large and
small ones too small. One share of shrinkage cannot undo that for all of them.
"""

import numpy as np

from kernmend._core.linalg import eigenpairs
from kernmend._gaussian.algebra import add_gram, mirrored, product
from kernmend._gaussian.model import Gaussian
from kernmend._models.covariance.selection import LEAST_SHRINKAGE, Folds
from kernmend._models.covariance.stages import Stages, whitener_of

_MOST_ROUNDS, _RESCALINGS = 8, 3
# A round leaves about the share of missing cells of the error before it. This much may remain.
_SETTLED = 0.02
# With this factor, a rescaling adds a fortieth to an eigenvalue at worst.
_SWAMPED = 10.0
_TIED = 1e-8
_LEAST_NOISE = 0.1


class _Axes:
    """The eigenvectors of a model. Rounding picks those of tied eigenvalues, which a wide table
    has many of, so they are always treated alike."""

    def __init__(self, model: Gaussian) -> None:
        self.mean = model.mean
        self.values, self.vectors = values, _ = eigenpairs(model.covariance)
        gaps = np.diff(values, prepend=values[0])
        self._run = np.cumsum(gaps > _TIED * np.sqrt(np.abs(values) * values[-1]))

    def pooled(self, per_axis: np.ndarray) -> np.ndarray:
        return (np.bincount(self._run, per_axis) / np.bincount(self._run))[self._run]

    def root(self, spectrum: np.ndarray) -> np.ndarray:
        return np.multiply(self.vectors, np.sqrt(self.pooled(spectrum)), order="C")

    def model(self, root: np.ndarray, n_threads: int) -> Gaussian:
        add_gram(covariance := np.zeros(root.shape), root.T, n_threads)
        return Gaussian(self.mean, mirrored(covariance, n_threads))


def noise_scales(stages: Stages, rough: Gaussian) -> np.ndarray:
    """Return units for the standardised columns in which their own noise is more nearly equal.

    Small eigenvalues get levelled, which suits columns that are equally noisy. A `rough` fit, with
    one imagined row a column, tells what the other columns leave unexplained. That is uncertain,
    so the units go half way towards it, on a log scale.
    """
    p = stages.width
    whitener = whitener_of(rough, stages.n_threads)
    explained = rough.covariance.diagonal() - 1 / np.einsum("ij,ij->j", whitener, whitener)
    unshrunk = explained * (1 + p / stages.weight)
    return np.clip(1 - unshrunk, _LEAST_NOISE, 1) ** 0.25


def with_held_out_eigenvalues(model: Gaussian, folds: Folds, stages: Stages) -> Gaussian:
    """Give the k-th eigenvector the variance that held-out rows have along that of their fold.

    The variances are made to rise with k, and the columns get the variances of all rows.
    """
    from scipy.optimize import isotonic_regression

    n_threads = stages.n_threads
    fits = [(held_out, _Axes(fit)) for held_out, fit in folds.fits()]
    weight, spectra = sum(rows.weight for rows, _ in fits), [axes.values for _, axes in fits]
    # The holes of held-out rows are filled under the spectrum, so this is EM again.
    missing = np.mean([rows.missing_share for rows, _ in fits])
    for _ in range(np.count_nonzero(missing ** np.arange(_MOST_ROUNDS) > _SETTLED)):
        variances = np.zeros(len(model.mean))
        for (rows, axes), spectrum in zip(fits, spectra, strict=True):
            scatter = rows.expected_scatter(axes.model(axes.root(spectrum), n_threads))
            along = product(scatter, axes.vectors, n_threads)
            variances += axes.pooled(np.einsum("ij,ij->j", along, axes.vectors)) / weight
        spectra = [np.maximum(isotonic_regression(variances).x, LEAST_SHRINKAGE)] * len(fits)
    del fits, scatter, along
    axes, spectrum = _Axes(model), spectra[0]
    scatter = stages.expected_scatter(axes.model(axes.root(spectrum), n_threads))
    return _rescaled(axes, spectrum, scatter.diagonal() / stages.weight, n_threads)


def _rescaled(axes: _Axes, spectrum: np.ndarray, variances: np.ndarray, n_threads: int) -> Gaussian:
    """Return the model with this spectrum, rescaled towards these variances of the columns.

    Plain rescaling would break a nearly exact relation, such as that of a total to its parts. So
    an eigenvector takes no part where the change would swamp its eigenvalue.
    """
    root, values = axes.root(spectrum), axes.pooled(spectrum)
    for _ in range(_RESCALINGS):
        change = np.sqrt(variances / np.einsum("ij,ij->i", root, root)) - 1
        moves = product(axes.vectors.T, change[:, None] * root, n_threads)
        part = values / (values + _SWAMPED * axes.pooled(np.einsum("ij,ij->i", moves, moves)))
        product(axes.vectors, part[:, None] * moves, n_threads, root, beta=1.0)
    return axes.model(root, n_threads)
