"""One EM step, which treats a run of holes at the end of a row exactly.

With the fullest columns first, the likelihood is a product of regressions of later columns on
earlier ones, and a row that ends early takes no part in the later regressions. So rows are grouped
into stages by where they end, and only the holes before that point are filled. Plain EM needs
hundreds of steps for a column that starts late; this needs one if every ending has its own stage.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import lapack

from kernmend._gaussian.algebra import cholesky, mirrored, product
from kernmend._gaussian.em import Step, maximise
from kernmend._gaussian.expectation import Density, IncompleteRows, Moments
from kernmend._gaussian.model import Gaussian

MOST_STAGES = 8
# A stage costs a factorisation, so it has to spare this share of the holes.
_WORTH_A_STAGE = 0.01
# A column that the others predict to this share of its deviation is their exact combination.
_SINGULAR = 1e-6
_ROUNDING = 1e-13


def stage_widths(ends: np.ndarray, width: int, n_holes: int) -> np.ndarray:
    """Choose, one by one, the widths that spare the most holes from being filled."""
    ended_by, places = np.cumsum(np.bincount(ends, minlength=width + 1)), np.arange(width + 1)
    widths = np.array([0, width])
    while len(widths) <= MOST_STAGES:
        above = np.maximum(np.searchsorted(widths, places), 1)
        spared = (ended_by - ended_by[widths[above - 1]]) * (widths[above] - places)
        if spared.max() <= _WORTH_A_STAGE * n_holes:
            break
        widths = np.sort(np.append(widths, spared.argmax()))
    return widths[1:]


class Stages:
    """Some rows of a standardised table, none of them empty, in stages from the widest down."""

    def __init__(
        self, data: np.ndarray, weights: np.ndarray, rows: np.ndarray, n_threads: int
    ) -> None:
        self.width, self.n_threads = data.shape[1], n_threads
        self.weight = float(weights[rows].sum())
        holes = np.isnan(data)[rows]
        ends = self.width - holes[:, ::-1].argmin(axis=1)
        n_holes = int(np.count_nonzero(holes))
        widths = stage_widths(ends, self.width, n_holes)
        stage = np.searchsorted(widths, ends)
        self.missing_share = n_holes / holes.size
        n_filled = n_holes - np.sum(self.width - widths[stage])
        self.is_exact, self.filled_share = n_filled == 0, n_filled / widths[stage].sum()
        self._widths = widths[::-1]
        self._rows = [
            IncompleteRows(data[:, :width], n_threads, weights, rows[stage == k])
            for k, width in reversed(list(enumerate(widths)))
        ]

    def _pooled(self, model: Gaussian, whitener: np.ndarray) -> Iterator[tuple[Moments, int]]:
        """Yield the moments of all rows that reach each stage, and the width of the next.

        The moments are one object, which the next stage changes.
        """
        team, logs = self.n_threads, -2 * np.log(whitener.diagonal())
        precision, sums = mirrored(lapack.dlauum(whitener.T)[0].T, team), Moments.empty(self.width)
        for q, known, rows in zip(self._widths, [*self._widths[1:], 0], self._rows, strict=True):
            sums.total, sums.scatter = sums.total[:q], sums.scatter[:q, :q]
            margin = Density(model.mean[:q], model.covariance[:q, :q], precision, logs[:q].sum())
            sums.add(rows.moments(margin))
            if known:
                own = whitener[known:q, :q]
                sums.deviance += np.vdot(product(own, sums.scatter, team), own)
                precision, own = precision[:known, :known], own[:, :known]
                product(own.T, own, team, precision, alpha=-1.0, beta=1.0)
            else:
                sums.deviance += np.einsum("ij,ij", precision, sums.scatter)
            yield sums, known

    def deviance(self, model: Gaussian) -> float:
        *_, (sums, _) = self._pooled(model, whitener_of(model, self.n_threads))
        return sums.deviance

    def expected_scatter(self, model: Gaussian) -> np.ndarray:
        """Return the weighted sum of d d' that the model expects, for d = row - mean."""
        team, sums = self.n_threads, Moments.empty(self.width)
        whitener = whitener_of(model, team)
        scatter, precision, known = sums.scatter, np.zeros((self.width, self.width)), 0
        for q, rows in zip(self._widths[::-1], self._rows[::-1], strict=True):
            old, new, own = slice(known), slice(known, q), whitener[known:q, :q]
            if known:  # carry the rows that have ended into these columns, by regression
                root = lapack.dtrtri(own[:, new].T)[0].T
                slopes = product(root, own[:, old], team, alpha=-1.0)
                product(slopes, scatter[old, old], team, scatter[new, old])
                product(scatter[new, old], slopes.T, team, scatter[new, new])
                product(root, root.T, team, scatter[new, new], alpha=sums.weight, beta=1.0)
            product(own.T, own, team, precision[:q, :q], beta=1.0)
            sums.total, sums.scatter, known = np.zeros(q), scatter[:q, :q], q
            margin = Density(model.mean[:q], model.covariance[:q, :q], precision[:q, :q], 0.0)
            sums.add(rows.moments(margin))
            mirrored(sums.scatter, team)
        return scatter

    def fit(
        self,
        prior: float,
        start: Gaussian | None,
        tol: float,
        max_iter: int,
        report: Callable[[float], object],
    ) -> tuple[Gaussian, int, float]:
        """Return the likeliest model, the steps and the last change, or raise LinAlgError.

        `prior` is the weight of imagined rows whose columns are uncorrelated, with variance 1.
        """

        def step(mean: np.ndarray, covariance: np.ndarray) -> Step:
            image = self._step(Gaussian(mean, covariance), prior, tol)
            report(image.change)
            return image

        if start is None or self.is_exact:
            start = Gaussian(np.zeros(self.width), np.eye(self.width))
        last, n_iter = maximise(step, start.mean, start.covariance, tol, max_iter)
        return Gaussian(last.mean, last.covariance), n_iter, last.change

    def _step(self, model: Gaussian, prior: float, tol: float) -> Step:
        whitener, regressions = whitener_of(model, self.n_threads), []
        for sums, known in self._pooled(model, whitener):
            regressions.append(self._regression(sums, known, prior))
        penalty = np.vdot(whitener, whitener) - 2 * np.log(whitener.diagonal()).sum()
        shift, covariance = self._assemble(regressions[::-1])
        change = max(np.abs(shift).max(), np.abs(covariance - model.covariance).max())
        if self.is_exact or change <= tol:
            # Nearly exact relations show only in the conditional deviations.
            after = _factor(covariance, self.n_threads).diagonal()
            moved = np.abs(1 / (whitener.diagonal() * after) - 1) - _ROUNDING / after**2
            change = 0 if self.is_exact else max(change, moved.max())
        return Step(model.mean + shift, covariance, float(change), sums.deviance + prior * penalty)

    def _regression(self, sums: Moments, known: int, prior: float) -> tuple[np.ndarray, ...]:
        """Return the offsets, slopes and residual covariance of the columns beyond `known`."""
        centre, team = sums.total / (sums.weight or 1), self.n_threads
        old, new = slice(known), slice(known, None)

        def block(rows: slice, columns: slice) -> np.ndarray:
            part = sums.scatter[rows, columns].copy()
            product(sums.total[rows, None], centre[None, columns], team, part, -1.0, 1.0)
            if rows == columns:
                part[np.diag_indices_from(part)] += prior
            return part

        slopes, residual = np.empty((len(centre) - known, 0)), block(new, new)
        if known:
            factor, cross = cholesky(block(old, old), team, overwrite=True), block(new, old)
            slopes = lapack.dpotrs(factor.T, cross.T)[0].T
            product(slopes, cross.T, team, residual, -1.0, 1.0)
        residual /= sums.weight + prior
        return centre[known:] - slopes @ centre[:known], slopes, residual

    def _assemble(self, regressions: list[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, np.ndarray]:
        shift, S = np.empty(self.width), np.empty((self.width, self.width))
        for offsets, slopes, residual in regressions:
            old, new = slice(slopes.shape[1]), slice(slopes.shape[1], sum(slopes.shape))
            shift[new] = offsets + slopes @ shift[old]
            S[new, old] = product(slopes, S[old, old], self.n_threads)
            S[new, new] = residual + product(S[new, old], slopes.T, self.n_threads)
            S[old, new] = S[new, old].T
        return shift, mirrored(S, self.n_threads)


def _factor(covariance: np.ndarray, n_threads: int) -> np.ndarray:
    """Return the Cholesky factor in the lower triangle, or raise LinAlgError."""
    factor = cholesky(covariance, n_threads)
    if factor.diagonal().min() < _SINGULAR:
        raise np.linalg.LinAlgError("the covariance is singular")
    return factor


def whitener_of(model: Gaussian, n_threads: int) -> np.ndarray:
    """Return the inverse of that factor. Its leading blocks whiten the leading columns."""
    return np.tril(lapack.dtrtri(_factor(model.covariance, n_threads).T, overwrite_c=True)[0].T)
