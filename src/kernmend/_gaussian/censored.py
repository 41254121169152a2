"""Gaussian rows whose low cells go undetected, fitted by stochastic EM.

A cell x is missed with chance `dropout + (1 - dropout) * Phi((limit - x) / width)`, with these
three numbers fitted for each column. The holes are drawn in turn, each given the rest of its row.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from kernmend._core.tasks import check_cancelled
from kernmend._gaussian.model import RIDGE, Gaussian
from kernmend._tables.cells import row_chunks

_FITTING_SWEEPS, _BURN_IN, _KEPT_SWEEPS = 60, 15, 45
# A curve is a limit, a log width and a logit dropout, in standard deviations of the column.
_FIRST_WIDTH, _FIRST_DROPOUT = np.log(0.5), -5.0
_SHARP_WIDTH = np.log(0.1)
_LOWEST, _HIGHEST = (-8, -3, -7), (8, 1, 3)
_POOLING = np.array([0.1, 1, 1])
_LONGEST_STEP = 0.3
_NO_LIMIT = -50


def _density(z: np.ndarray) -> np.ndarray:
    return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


def _below_a_cut(shares: np.ndarray) -> np.ndarray:
    """Return the mean of the lowest share of a normal, on the scale that the rest of it has."""
    shares = shares.clip(0.01, 0.9)
    cut = special.ndtri(shares)
    above = _density(cut) / (1 - shares)
    return -above / shares / np.sqrt(1 + above * (cut - above))


@dataclass(frozen=True)
class Censored:
    """A Gaussian and a detection curve for each column.

    Variances are multiplied by `inflation`, since the regressions follow the noise of their rows.
    """

    gaussian: Gaussian
    curves: np.ndarray
    inflation: float

    @classmethod
    def fit(cls, data: np.ndarray, limited: np.ndarray, seed: int) -> "Censored":
        """`data` is standardised. Only the `limited` columns have a detection limit."""
        rng, holes, (n, p) = np.random.default_rng(seed), np.isnan(data), data.shape
        fitted = limited & holes.any(axis=0)
        limits = np.where(limited, np.nan_to_num(np.fmin.reduce(data, axis=0)), _NO_LIMIT)
        widths = np.where(fitted, _FIRST_WIDTH, _SHARP_WIDTH)
        curves = np.column_stack([limits, widths, np.full(p, _FIRST_DROPOUT)])
        curves[fitted, 0] = np.nanquantile(data[:, fitted], 0.02, axis=0) if fitted.any() else 0
        draws, recent = np.where(holes, limited * _below_a_cut(holes.mean(axis=0)), data), []
        for _ in range(_FITTING_SWEEPS):
            centred = draws - draws.mean(axis=0)
            covariance = (centred.T @ centred + RIDGE * np.eye(p)) / (n + RIDGE)
            sweep = _Sweep(Gaussian(draws.mean(axis=0), covariance), curves, holes)
            cavities = sweep.run(draws, rng.random((3, n, p)))
            recent.append((sweep.gaussian.mean, covariance, curves.copy()))
            if fitted.any():
                variances = holes * sweep.variances
                parts = (x[:, fitted] for x in (cavities, variances, holes))
                curves[fitted] = _improved(curves[fitted], *parts)
        mean, covariance, curves = (
            np.mean(each[-_FITTING_SWEEPS // 3 :], axis=0) for each in zip(*recent, strict=True)
        )
        return cls(Gaussian(mean, covariance), curves, 1 + 2 * p / n)

    def chances(self, filled: np.ndarray) -> np.ndarray:
        """Return the chance of each cell to be missed, given the rest of its row."""
        sweep = _Sweep(self.gaussian, self.curves, np.zeros(filled.shape, bool))
        cavities = filled - (filled - self.gaussian.mean) @ sweep.precision * sweep.variances
        below = special.ndtr((self.curves[:, 0] - cavities) / sweep.blurs)
        return sweep.dropouts + (1 - sweep.dropouts) * below

    def fill(self, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of each cell, each row on its own."""
        means, variances = np.empty((2, *data.shape))
        for rows in row_chunks(*data.shape):
            means[rows], variances[rows] = self._moments(data[rows])
        return means, variances * self.inflation

    def draw(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the holes of each row, given its other cells and that they were missed."""
        sweep, draws = _Sweep(self.gaussian, self.curves, np.isnan(data)), self._start(data)
        for _ in range(2 * _BURN_IN):
            sweep.run(draws, rng.random((3, *data.shape)))
        return draws

    def _start(self, data: np.ndarray) -> np.ndarray:
        limits = np.where(self.curves[:, 0] > _NO_LIMIT, self.curves[:, 0], np.inf)
        return np.where(np.isnan(data), np.minimum(self.gaussian.fill(data, 1), limits), data)

    def _moments(self, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        holes, (n, p) = np.isnan(data), data.shape
        sweep, rng = _Sweep(self.gaussian, self.curves, holes), np.random.default_rng(0)
        # All rows share their draws, which cover each interval evenly.
        strata = rng.permuted(np.tile(np.arange(_KEPT_SWEEPS), (3, 1, p, 1)), axis=3)
        uniforms = np.concatenate(
            [np.full((3, 1, p, _BURN_IN), 0.5), (strata + 0.5) / _KEPT_SWEEPS], 3
        )
        draws = self._start(data)
        total, squares = np.zeros((2, n, p))
        for k in range(_BURN_IN + _KEPT_SWEEPS):
            sweep.run(draws, np.broadcast_to(uniforms[..., k], (3, n, p)))
            if k >= _BURN_IN:
                total += sweep.means
                squares += sweep.squares
        means = total / _KEPT_SWEEPS
        variances = np.maximum(squares / _KEPT_SWEEPS - means**2, 0)
        return np.where(holes, means, data), variances


class _Sweep:
    """Draws every hole once, and keeps the first two moments that it was drawn with."""

    def __init__(self, gaussian: Gaussian, curves: np.ndarray, holes: np.ndarray) -> None:
        self.gaussian, self._limits = gaussian, curves[:, 0]
        self.precision = linalg.inv(gaussian.covariance)
        self.variances = 1 / self.precision.diagonal()
        self._widths, self.dropouts = np.exp(curves[:, 1]), special.expit(curves[:, 2])
        self.blurs = np.sqrt(self.variances + self._widths**2)
        self._rows = [(j, np.flatnonzero(h)) for j, h in enumerate(holes.T) if h.any()]
        self.means, self.squares = np.zeros((2, *holes.shape))

    def run(self, draws: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """Redraw in place. Return the table with each hole's mean before its curve is heeded."""
        check_cancelled()
        cavities, offsets = draws.copy(), self.precision @ self.gaussian.mean
        for j, rows in self._rows:
            v, blur, dropout = self.variances[j], self.blurs[j], self.dropouts[j]
            cavity = draws[rows, j] - v * (draws[rows] @ self.precision[j] - offsets[j])
            z = (self._limits[j] - cavity) / blur
            below = special.ndtr(z)
            missed = dropout + (1 - dropout) * below
            hazard, gain = (1 - dropout) * _density(z) / missed, v / blur
            mean = cavity - gain * hazard
            self.means[rows, j], cavities[rows, j] = mean, cavity
            self.squares[rows, j] = mean**2 + v - gain**2 * hazard * (z + hazard)
            side, place, rest = uniforms[:, rows, j]
            is_low = side * missed > dropout * (1 - below)
            share = np.where(is_low, place * below, below + place * (1 - below))
            signal, noise = special.ndtri(np.clip([share, rest], 1e-300, 1 - 1e-16))
            draws[rows, j] = cavity + gain * signal + np.sqrt(v) * self._widths[j] / blur * noise
        return cavities


def _improved(
    curves: np.ndarray, cells: np.ndarray, variances: np.ndarray, holes: np.ndarray
) -> np.ndarray:
    """Take a damped scoring step on each curve, with a pull towards the mean curve."""
    squares, dropout = np.exp(2 * curves[:, 1]), special.expit(curves[:, 2])
    blur = np.sqrt(variances + squares)
    z = (curves[:, 0] - cells) / blur
    seen, slope = (1 - dropout) * special.ndtr(-z), (1 - dropout) * _density(z) / blur
    slopes = np.array([slope, -slope * z * squares / blur, seen * dropout])
    scores = (slopes / np.where(holes, 1 - seen, -seen - 1e-300)).transpose(2, 0, 1)
    information = scores @ scores.transpose(0, 2, 1) + np.diag(_POOLING + 1)
    pull = scores.sum(axis=2) - _POOLING * (curves - curves.mean(axis=0))
    step = np.linalg.solve(information, pull[..., None])[..., 0]
    return (curves + step.clip(-_LONGEST_STEP, _LONGEST_STEP)).clip(_LOWEST, _HIGHEST)
