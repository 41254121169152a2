"""How one column moves within a group: a level, a fading slope, a swing, noise and seasons."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, optimize, special

from kernmend._ext import kalman
from kernmend._models.panel.layout import Layout

# The variances of level, slope, swing and noise, then the steps in which slope and swing fade.
_STARTS = np.log(
    [
        [1, 1e-5, 0.1, 1, 10, 3],
        [1, 1e-4, 1, 0.1, 10, 10],
        [1, 1e-3, 1, 3e-3, 3, 100],
        [1, 1e-3, 1e-2, 1e-3, 30, 10],
        [1, 1e-4, 1e-4, 1e-5, 30, 10],
        [1, 1e-6, 1e-3, 3e-2, 30, 10],
    ]
)
_BOUNDS = np.log([(1e-3, 10), (1e-10, 10), (1e-7, 100), (1e-7, 10), (0.5, 1e3), (0.3, 1e4)])
# A weak prior about the start keeps short series from extreme parameters.
_PRIOR = 0.05
_MOST_WAVES = 12
_PADDING = 4
_MOST_EMPTY_STEPS = 8  # for each row; sparser times are not searched for seasons
_LONGEST_SPECTRUM = 2**16


@dataclass(frozen=True)
class Seasons:
    """Waves of some `frequencies`, with complex `amplitudes` by group, and last for any other."""

    frequencies: np.ndarray
    amplitudes: np.ndarray

    def at(self, layout: Layout) -> np.ndarray:
        groups, total = layout.groups.clip(max=len(self.amplitudes) - 1), np.zeros(len(layout))
        for frequency, amplitudes in zip(self.frequencies, self.amplitudes.T, strict=True):
            total += (amplitudes[groups] * np.exp(2j * np.pi * frequency * layout.times)).real
        return total


@dataclass(frozen=True)
class Process:
    """It models the scores `(x - centre) / scale`, of x or, given an `offset`, log(x + offset)."""

    offset: float | None
    centre: float
    scale: float
    lowest: float
    highest: float
    parameters: np.ndarray
    seasons: Seasons | None = None

    @classmethod
    def fit(cls, cells: np.ndarray, layout: Layout, sample: np.ndarray) -> "Process":
        """Choose the scale and the parameters by the likelihood of a sample of the rows."""
        seen = ~np.isnan(cells)
        sample = seen_in(sample, seen)
        part, choices = layout.take(sample), []
        for offset in _offsets(cells[seen]):
            process = cls._on_scale(cells[seen], offset)
            scores = process.scores(cells[sample])
            losses = kalman.losses(part.gaps, scores, np.exp(_STARTS))
            choices.append((losses.min() + np.log(process.stretch(scores)).sum(), process))
        process = min(choices, key=lambda choice: choice[0])[1]
        scores = process.scores(cells)
        process = replace(process, parameters=_likeliest(part.gaps, scores[sample]))
        return process._with_seasons(scores, layout, sample)

    @classmethod
    def plain(cls) -> "Process":
        """Return one for cells that are scores already, with as much level as noise."""
        return cls(None, 0.0, 1.0, -np.inf, np.inf, np.exp(_STARTS[0]))

    @classmethod
    def _on_scale(cls, cells: np.ndarray, offset: float | None) -> "Process":
        cells = cells if offset is None else np.log(cells + offset)
        centre = cells.mean()
        size = np.abs(cells - centre).max() or 1.0
        scale = size * ((cells - centre) / size).std() or 1.0
        low, high = (float((end - centre) / scale) for end in (cells.min(), cells.max()))
        return cls(offset, float(centre), float(scale), low, high, np.exp(_STARTS[0]))

    def _with_seasons(self, scores: np.ndarray, layout: Layout, sample: np.ndarray) -> "Process":
        process, part, frequencies = self, layout.take(sample), np.empty(0)
        # A strong wave bends the parameters and hides weaker ones, so look twice.
        for _ in range(2):
            errors = process.whitened(layout, scores, (scores - process.season(layout))[:, None])
            found = _peaks(errors[:, 0], layout, frequencies)
            if not len(found):
                break
            frequencies = np.append(frequencies, found)[:_MOST_WAVES]
            for _ in range(2):
                process = replace(process, seasons=process._waves(scores, layout, frequencies))
                rest = scores[sample] - process.season(part)
                process = replace(process, parameters=_likeliest(part.gaps, rest))
        return process

    def whitened(self, layout: Layout, scores: np.ndarray, series: np.ndarray) -> np.ndarray:
        """Return the standardised errors of one-step forecasts, and zeros where `scores` is NaN."""
        seen = ~np.isnan(scores)
        errors, variances = self.remainders(layout, seen, np.nan_to_num(series), past_only=True)
        return errors * (seen / np.sqrt(variances))[:, None]

    def _waves(self, scores: np.ndarray, layout: Layout, frequencies: np.ndarray) -> Seasons:
        """Fit the amplitudes of all groups together, then shrink each group's own to those."""
        angles = 2 * np.pi * np.outer(layout.times, frequencies)
        series = np.column_stack([scores, np.cos(angles), -np.sin(angles)])
        whitened = self.whitened(layout, scores, series)
        errors, waves = whitened[:, 0], whitened[:, 1:]
        gram = waves.T @ waves
        shared = np.linalg.solve(gram + 1e-3 * np.diag(gram.diagonal() + 1), waves.T @ errors)
        errors = errors - waves @ shared
        amplitudes = np.tile(shared, (layout.groups[-1] + 2, 1))
        for k, wave in enumerate(waves.T if layout.starts.sum() > 1 else ()):
            size = np.bincount(layout.groups, wave * wave, len(amplitudes))
            pull = np.bincount(layout.groups, wave * errors, len(amplitudes))
            noise = errors @ errors / np.count_nonzero(~np.isnan(scores)) + 1e-300
            spread = max(pull @ pull - noise * size.sum(), 0) / (size @ size + 1e-300)
            own = spread * pull / (spread * size + noise)
            amplitudes[:, k] += own
            errors = errors - own[layout.groups] * wave
        return Seasons(
            frequencies, amplitudes[:, : len(frequencies)] + 1j * amplitudes[:, len(frequencies) :]
        )

    def season(self, layout: Layout) -> np.ndarray:
        return self.seasons.at(layout) if self.seasons else np.zeros(len(layout))

    def scores(self, cells: np.ndarray) -> np.ndarray:
        if self.offset is not None:
            floor = np.exp(self.centre + self.scale * self.lowest) / 100
            cells = np.log(np.maximum(cells + self.offset, floor))
        return (cells - self.centre) / self.scale

    def cells(self, scores: np.ndarray) -> np.ndarray:
        if self.offset is None:
            return self.centre + self.scale * scores
        # However far a trend is followed, its exponential must not explode.
        scores = scores.clip(max=2 * self.highest - self.lowest)
        return np.exp(self.centre + self.scale * scores) - self.offset

    def stretch(self, scores: np.ndarray) -> np.ndarray:
        """Return the derivative of `cells`."""
        if self.offset is None:
            return np.full(len(scores), self.scale)
        return self.scale * (self.cells(scores) + self.offset)

    def remainders(
        self, layout: Layout, seen: np.ndarray, series: np.ndarray, past_only: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row less its prediction from the other seen ones, and a relative variance."""
        series = np.ascontiguousarray(series)
        return kalman.remainders(
            layout.gaps, seen.view(np.uint8), series, self.parameters, past_only
        )

    def completed(self, scores: np.ndarray, layout: Layout, past_only: bool) -> np.ndarray:
        """Return the scores with their holes filled from this column alone."""
        if (seen := ~np.isnan(scores)).all():
            return scores
        rest = np.where(seen, scores - (season := self.season(layout)), 0)
        errors = self.remainders(layout, seen, rest[:, None], past_only)[0][:, 0]
        return np.where(seen, scores, season - errors)

    def of_residuals(self, scores: np.ndarray, layout: Layout, sample: np.ndarray) -> "Process":
        """Return the same scale and seasons, with the parameters of what a regression leaves."""
        sample = seen_in(sample, ~np.isnan(scores))
        return replace(self, parameters=_likeliest(layout.take(sample).gaps, scores[sample]))

    def simulated(self, layout: Layout, rng: np.random.Generator) -> np.ndarray:
        return kalman.simulate(layout.gaps, self.parameters, rng.standard_normal((len(layout), 4)))


def seen_in(sample: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return the sample's observed rows or, if they are few, all that are observed."""
    return sample[seen[sample]] if 4 * seen[sample].sum() > len(sample) else np.flatnonzero(seen)


def _offsets(cells: np.ndarray) -> list[float | None]:
    """Return the scales to try: the column's own, and a logarithm if it has no negative cell."""
    if cells.min() < 0 or np.ptp(cells) < cells.min() / 10:
        return [None]
    if cells.min() > 0:
        return [None, 0.0]
    # With many zeros, a small offset would win by their density alone.
    return (
        [None, float(np.quantile(cells[cells > 0], np.mean(cells == 0)))] if cells.any() else [None]
    )


def _likeliest(gaps: np.ndarray, scores: np.ndarray) -> np.ndarray:
    start = _STARTS[kalman.losses(gaps, scores, np.exp(_STARTS)).argmin()].copy()
    step, bounds = 0.01, _BOUNDS.copy()
    # Two cells of a group cannot tell a trend from a random step.
    if np.bincount(np.cumsum(gaps == np.inf), ~np.isnan(scores)).max() < 3:
        bounds[1] = start[1] = bounds[1, 0]
    moves = step * np.eye(7, 6, -1)

    def loss_and_gradient(logs: np.ndarray) -> tuple[float, np.ndarray]:
        points = logs + moves
        losses = kalman.losses(gaps, scores, np.exp(points))
        losses += _PRIOR * np.square(points - start).sum(axis=1)
        return losses[0], (losses[1:] - losses[0]) / step

    options = {"maxfun": 25, "maxls": 4, "ftol": 2e-5}
    return np.exp(
        optimize.minimize(
            loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x
    )


def _peaks(errors: np.ndarray, layout: Layout, known: np.ndarray) -> np.ndarray:
    """Return the new frequencies at which forecast errors have more power than chance gives."""
    steps = np.round(layout.running_sum(np.where(layout.starts, 0, layout.gaps)))
    series = np.cumsum(layout.starts) - 1
    span = min(steps.max() + 1, _LONGEST_SPECTRUM)
    longest = np.argsort(-np.bincount(series, errors != 0), kind="stable")
    longest = longest[: int(_LONGEST_SPECTRUM // span)]
    used = np.isin(series, longest) & (steps < span) & (errors != 0)
    if span < 12 or span * len(longest) > _MOST_EMPTY_STEPS * used.sum():
        return np.empty(0)
    grid = np.zeros((len(longest), int(span)))
    limit = 4 * np.abs(errors[used]).mean()
    places = np.searchsorted(np.sort(longest), series[used]), steps[used].astype(int)
    np.add.at(grid, places, errors[used].clip(-limit, limit))
    length = 2 * fft.next_fast_len(_PADDING * int(span) // 2, real=True)
    power = np.square(np.abs(fft.rfft(grid, length))).sum(axis=0)
    # Series that move together count as one.
    gram = grid @ grid.T if len(grid) < span else grid.T @ grid
    n_series = gram.trace() ** 2 / np.square(gram).sum()
    chance = special.gammainccinv(n_series, [0.5, 0.002 / span])
    power = np.append(power, power[-2])
    inner = power[1:-1]
    is_peak = (inner > power[:-2]) & (inner >= power[2:])
    tops = 1 + np.flatnonzero(is_peak & (inner > np.median(inner) * max(chance[1] / chance[0], 2)))
    frequencies = list(known)
    for top in tops[np.argsort(-power[tops])][: 4 * _MOST_WAVES]:
        left, middle, right = np.sqrt(power[top - 1 : top + 2])
        frequency = (top + (left - right) / (left - 2 * middle + right) / 2) / length
        # A season comes round at least twice, and is no side lobe of a stronger one.
        if frequency * span >= 1.9 and all(abs(frequency - f) * span > 1.7 for f in frequencies):
            frequencies.append(frequency)
    return np.array(frequencies[len(known) :])
