"""Corrections, learnt on held-out cells, to the predicted means and variances."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from kernmend._ext.latent_cells import blend
from kernmend._models.latent.heldout import HeldOut

# Positions within a column's range, closer together near the ends, where a link bends.
_KNOTS = np.array([-0.25, 0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 1, 1.25])
# Even steps that meet every knot, and there the line that is 1 at one knot and 0 at the others.
_GRID = np.linspace(_KNOTS[0], _KNOTS[-1], 31)
_HATS = np.array([np.interp(_GRID, _KNOTS, peak) for peak in np.eye(len(_KNOTS))])
_S_CURVE = -np.sin(2 * np.pi * _KNOTS.clip(0, 1))
# "No correction" counts as much as this many held-out cells.
_PSEUDO_CELLS = 20


@dataclass(frozen=True)
class Link:
    """Bends linear predictions towards the ends of their column's range, and keeps them inside.

    `bend` holds shifts at even steps over `reach`, both as shares of the range. For binary data
    the result is a calibrated probability.
    """

    reach: ClassVar[tuple[float, float]] = _KNOTS[0], _KNOTS[-1]
    clip_low: bool
    clip_high: bool
    bend: np.ndarray


def fit_link(held: HeldOut, guesses: np.ndarray, binary: bool) -> tuple[Link, np.ndarray]:
    """Return the simplest link that the held-out cells support, and what it makes of `guesses`."""

    def error(linked: np.ndarray) -> float:
        return float(held.weights @ (linked - held.values) ** 2)

    clip_low = binary or error(np.maximum(guesses, held.low)) <= error(guesses)
    plain = np.maximum(guesses, held.low) if clip_low else guesses
    clip_high = binary or error(np.minimum(plain, held.high)) <= error(plain)
    plain = np.minimum(plain, held.high) if clip_high else plain
    size, width = len(_KNOTS), held.high - held.low
    place = np.interp((guesses - held.low) / np.maximum(width, 1e-9), _KNOTS, np.arange(size))
    basis = np.maximum(1 - np.abs(place - np.arange(size)[:, None]), 0) * width
    weighted = basis * held.weights
    gram = weighted @ basis.T
    gram.flat[:: size + 1] += _PSEUDO_CELLS * gram.trace() / len(guesses) + 1e-12
    pull = weighted @ (held.values - guesses)
    least, best = error(plain), (Link(clip_low, clip_high, np.zeros(2)), plain)
    s_curve = _S_CURVE * (_S_CURVE @ pull / (_S_CURVE @ gram @ _S_CURVE))
    for bend, n_free in (s_curve, 1), (np.linalg.solve(gram, pull), size):
        bent = np.minimum(np.maximum(guesses + bend @ basis, held.low), held.high)
        # Akaike's criterion with a margin, as a chance shift would move all rows alike.
        if (score := error(bent) * (1 + 2 * (n_free + 2) / _worth(held))) < least:
            least, best = score, (Link(True, True, bend @ _HATS), bent)
    return best


def fit_variance(
    held: HeldOut, guesses: np.ndarray, expected: np.ndarray, signs: np.ndarray
) -> np.ndarray:
    """Return c >= 0 such that a cell's squared error is about `expected * (c @ signs)`.

    `signs` holds what its row shows of being erratic, with a constant 1 first. This is a gamma
    regression, which weighs relative errors, so that a few wild rows do not set the level for all.
    """
    ratios, either_side = (guesses - held.values) ** 2 / (expected + 1e-9), np.zeros(len(guesses))
    weights, squares = held.weights * (expected + 1e-9), (signs.sum(axis=0) / len(signs)) ** 2
    for _ in range(5):
        terms = blend(signs, ratios, weights / squares, either_side, np.inf)[0]
        squares = np.sqrt(squares) * (terms @ signs + 1e-3)
    prior = _PSEUDO_CELLS / (_worth(held) + _PSEUDO_CELLS)
    terms *= 1 - prior
    terms[0] += prior
    return terms


def _worth(held: HeldOut) -> float:
    """Return the number of equally weighted cells that would tell as much."""
    return 1 / float(held.weights @ held.weights)
