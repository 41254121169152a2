"""What each column says by itself: the model of last resort, and the scale of all the others."""

from dataclasses import dataclass

import numpy as np

# Standardised cells are cut off here, so that their squares stay finite in single precision.
_FARTHEST = 1e6


@dataclass(frozen=True)
class Columns:
    """The centre, standard deviation and observed range of columns that each have a cell."""

    centre: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __getitem__(self, index: np.ndarray) -> "Columns":
        return Columns(self.centre[index], self.scale[index], self.low[index], self.high[index])

    def standardise(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            standard = ((values - self.centre) / self.scale).astype(np.float32)
        return np.clip(standard, -_FARTHEST, _FARTHEST, out=standard)

    def restore(self, standard: np.ndarray) -> np.ndarray:
        return self.centre + self.scale * standard


def describe_columns(values: np.ndarray, binary: bool) -> Columns:
    """Describe a table in which every column has at least one observed cell."""
    low, high = np.fmin.reduce(values).astype(float), np.fmax.reduce(values).astype(float)
    missing = np.isnan(values)
    counts = len(values) - np.count_nonzero(missing, axis=0)
    # On the unit interval no square can overflow or vanish.
    width = np.where(high > low, high - low, 1.0)
    unit = (values - low) / width
    unit[missing] = 0
    mean = unit.sum(axis=0) / counts
    variance = np.maximum(np.einsum("ij,ij->j", unit, unit) / counts - mean**2, 0)
    centre, scale = low + width * mean, width * np.sqrt(variance)
    uncertain = (counts < len(values)) | (scale > 0)
    centre[uncertain], scale[uncertain] = pool_columns(
        centre[uncertain], scale[uncertain], counts[uncertain], binary
    )
    if binary:
        low, high = np.zeros_like(low), np.ones_like(high)
    return Columns(centre, scale, np.minimum(low, centre), np.maximum(high, centre))


def pool_columns(
    means: np.ndarray, deviations: np.ndarray, counts: np.ndarray, binary: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Draw thinly observed columns towards the others, as far as the columns resemble each other.

    Every row is filled from the same means, so their sampling error would make all rows alike.
    Returns the empirical Bayes means and standard deviations.
    """
    if len(means) < 2:
        return means, deviations
    grand = means[0] + np.mean(means - means[0])
    unit = max(np.abs(means - grand).max(), deviations.max())
    if unit == 0:
        return means, deviations
    offsets, several = (means - grand) / unit, counts > 1
    within = (deviations / unit) ** 2 * counts / np.maximum(counts - 1, 1)
    if not several.any():
        within[:] = np.mean(offsets**2)
    elif binary:
        within[:] = np.mean(within[several])
    else:
        within[~several] = np.median(within[several])
    sampling = within / counts
    between = max(float(np.var(offsets, ddof=1) - sampling.mean()), 0.0)
    # With few columns `between` is itself a rough guess, so never take it for exactly zero.
    between += sampling.mean() * np.sqrt(2 / len(means))
    pull = np.divide(sampling, sampling + between, out=np.zeros(len(means)), where=sampling > 0)
    centres = means - unit * pull * offsets
    if binary:
        return centres, np.sqrt(np.maximum(centres * (1 - centres), 0))
    return centres, np.where(several, deviations, unit * np.sqrt(within))
