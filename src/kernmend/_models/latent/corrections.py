"""Corrections, learnt on held-out cells, to the predicted means and variances."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from kernmend._models.latent.columns import Columns
from kernmend._models.latent.heldout import HeldOut

# Positions within a column's range, closer together near the ends, where a link bends.
_KNOTS = np.array([-0.25, 0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 1, 1.25])
# "No correction" counts as much as this many held-out cells.
_PSEUDO_CELLS = 20


@dataclass(frozen=True)
class Link:
    """Bends linear predictions towards the ends of their column's range, and keeps them inside.

    For binary data the result is a calibrated probability.
    """

    clip_low: bool = True
    clip_high: bool = True
    bend: np.ndarray | None = None

    def __call__(self, predicted: np.ndarray, columns: Columns) -> np.ndarray:
        if self.bend is not None:
            shift = np.interp(_position(predicted, columns), _KNOTS, self.bend)
            predicted = predicted + (columns.high - columns.low) * shift
        low, high = columns.low, columns.high
        return np.clip(
            predicted, low if self.clip_low else -np.inf, high if self.clip_high else np.inf
        )


def fit_link(held: HeldOut, standard: np.ndarray, columns: Columns, binary: bool) -> Link:
    """Return the simplest link that the held-out cells support. `columns` is given per cell."""
    predicted = columns.restore(standard)

    def error(link: Link) -> float:
        linked = columns.standardise(link(predicted, columns))
        return float(held.weights @ (linked - held.values) ** 2)

    clips = (True,) if binary else (True, False)
    plain = min((Link(low, high) for low in clips for high in clips), key=error)
    position = _position(predicted, columns)
    basis = np.column_stack([np.interp(position, _KNOTS, hat) for hat in np.eye(len(_KNOTS))])
    basis *= ((columns.high - columns.low) / columns.scale)[:, None]
    gram = (basis.T * held.weights) @ basis
    gram += np.eye(len(_KNOTS)) * (_PSEUDO_CELLS * np.trace(gram) / len(basis) + 1e-12)
    bent = Link(bend=np.linalg.solve(gram, (basis.T * held.weights) @ (held.values - standard)))
    # Akaike's criterion: each knot has to earn its place.
    return bent if error(bent) * (1 + 2 * len(_KNOTS) / _worth(held)) < error(plain) else plain


def fit_variance(
    held: HeldOut, standard: np.ndarray, expected: np.ndarray, signs: np.ndarray
) -> np.ndarray:
    """Return c >= 0 such that a cell's squared error is about `expected * (signs @ c)`.

    `signs` holds what its row shows of being erratic, with a constant 1 first. This is a gamma
    regression, which weighs relative errors, so that a few wild rows do not set the level for all.
    """
    ratios = (standard - held.values) ** 2 / (expected + 1e-9)
    weights, fitted = held.weights * (expected + 1e-9), signs.mean(axis=1)
    for _ in range(5):
        root = np.sqrt(weights) / fitted
        terms = optimize.nnls(signs * root[:, None], ratios * root, maxiter=1000)[0]
        fitted = np.sqrt(fitted * (signs @ terms + 1e-3))
    trust = _worth(held) / (_worth(held) + _PSEUDO_CELLS)
    return trust * terms + (1 - trust) * np.eye(len(terms))[0]


def _position(predicted: np.ndarray, columns: Columns) -> np.ndarray:
    return (predicted - columns.low) / np.where(
        columns.high > columns.low, columns.high - columns.low, np.inf
    )


def _worth(held: HeldOut) -> float:
    """Return the number of equally weighted cells that would tell as much."""
    return float(held.weights.sum() ** 2 / np.sum(held.weights**2))
