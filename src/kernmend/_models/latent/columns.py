"""What each column says by itself: the model of last resort, and the scale of all the others."""

from dataclasses import dataclass

import numpy as np

from kernmend._ext.latent_cells import column_moments

# Standardised cells are cut off here, so that their squares stay finite in single precision.
FARTHEST = 1e6


@dataclass(frozen=True)
class Columns:
    """The centre, standard deviation and observed range of columns that each have a cell."""

    centre: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __getitem__(self, index: np.ndarray) -> "Columns":
        return Columns(self.centre[index], self.scale[index], self.low[index], self.high[index])

    @property
    def weights(self) -> np.ndarray:
        """The variances, over the largest."""
        return (self.scale / (self.scale.max() or 1.0)) ** 2

    def standardise(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return ((values - self.centre) / self.scale).clip(-FARTHEST, FARTHEST)


def describe_columns(values: np.ndarray, binary: bool) -> Columns:
    """Describe a table in which every column has at least one observed cell."""
    counts, low, high, centre, scale = column_moments(np.ascontiguousarray(values))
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
    grand = means[0] + (means - means[0]).sum() / len(means)
    unit = max(np.abs(means - grand).max(), deviations.max())
    if unit == 0:
        return means, deviations
    offsets, several = (means - grand) / unit, counts > 1
    within = (deviations / unit) ** 2 * counts / np.maximum(counts - 1, 1)
    if not several.any():
        within[:] = np.mean(offsets**2)
    elif binary:
        within[:] = np.mean(within[several])
    elif not several.all():
        within[~several] = np.median(within[several])
    sampling = within / counts
    usual = sampling.sum() / len(means)
    between = max(offsets @ offsets / (len(means) - 1) - usual, 0.0)
    # With few columns `between` is itself a rough guess, so never take it for exactly zero.
    between += usual * (2 / len(means)) ** 0.5
    pull = np.divide(sampling, sampling + between, out=np.zeros(len(means)), where=sampling > 0)
    centres = means - unit * pull * offsets
    if binary:
        return centres, np.sqrt(np.maximum(centres * (1 - centres), 0))
    return centres, np.where(several, deviations, unit * np.sqrt(within))
