"""Weights for several fills, column by column, from their errors on held-out cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernmend._models.blending import blend_weights
from kernmend._tables.holdout import Holdout

# A column's weights lean towards the table's, as if it had this many more held-out cells.
_SHARED_CELLS = 200
_FEWEST_OWN_CELLS = 20


@dataclass(frozen=True)
class Blend:
    """`weights` has a row for each fill, and may have a column for each of the table's."""

    weights: np.ndarray

    @classmethod
    def fit(
        cls,
        held: Sequence[Holdout],
        fills: list[list[np.ndarray]],
        owners: np.ndarray | None,
        by_column: bool = True,
    ) -> "Blend":
        """Each hold-out comes with the same list of fills, made without its cells."""
        errors = np.vstack(
            [
                np.column_stack([each.guesses(fill) - each.truth for fill in candidates])
                for each, candidates in zip(held, fills, strict=True)
            ]
        )
        p = held[0].values.shape[1]
        owners = np.arange(p) if owners is None else owners
        places = owners[np.concatenate([each.cells for each in held]) % p]
        weights = np.tile(blend_weights(errors, np.zeros(len(errors)))[:, None], p)
        # A few rows with the Gram matrix of all errors, which has a mean diagonal of 1.
        shared = np.asarray(np.linalg.qr(errors, "r"))
        shared /= np.sqrt(np.sum(shared**2) / len(weights)) or 1
        for owner in np.flatnonzero(np.bincount(places) >= _FEWEST_OWN_CELLS) if by_column else ():
            own, columns = errors[places == owner], owners == owner
            both = np.vstack(
                [own, shared * np.sqrt(_SHARED_CELLS * columns.sum() * np.mean(own**2))]
            )
            weights[:, columns] = blend_weights(both, np.zeros(len(both)))[:, None]
        return cls(weights)

    def __call__(self, fills: list[np.ndarray]) -> np.ndarray:
        total = self.weights[0] * fills[0]
        for weight, fill in zip(self.weights[1:], fills[1:], strict=True):
            total += weight * fill
        return total


def with_guesses(
    estimate: np.ndarray, held: Sequence[Holdout], fills: list[np.ndarray]
) -> np.ndarray:
    """Put each fill's guesses at its held-out cells into `estimate`, and NaN where else is seen."""
    estimate[~np.isnan(held[0].values)] = np.nan
    for each, fill in zip(held, fills, strict=True):
        estimate.put(each.cells, each.guesses(fill))
    return estimate
