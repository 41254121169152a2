"""A surrogate and a first factor from a few columns of the matrix, in time linear in n."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from kernmend._core.linalg import eigenpairs, team_matmul
from kernmend._core.matrices.base import SymmetricMatrix
from kernmend._ext.projections import shift_for_trace
from kernmend._repair.factored.rank import SPARE, rounded_rank
from kernmend._repair.factored.search import FactorSearch, working_memory
from kernmend._repair.factored.start import WEIGHT_FLOOR, place
from kernmend._repair.factored.surrogate import Surrogate
from kernmend._repair.solving.run import SolverRun
from kernmend._repair.statement.box import Box

# The figures of this file were set on the benchmarks of `large.py`.
SMALLEST = 6000  # rows from which landmarks pay
MOST_LANDMARKS = 4096
_ROWS_PER_LANDMARK, _SAMPLE_PER_LANDMARK = 3, 2
_ROWS_PER_VECTOR, _LANDMARKS_PER_VECTOR = 20, 4
# An eigenvalue this far below the cut hardly slows the passes down if it is left out.
_SHARE_OF_CUT = 0.28
# Of the eigenvalues found, the share above the cut: past the first twice as many are sought.
_AMPLE_SHARE, _MOST_SHARE, _MOST_DOUBLED = 0.45, 0.85, 4
_RANK_MARGIN = 1.2
_SAMPLE_TOL, _MOST_SAMPLE_STEPS = 3e-3, 40


@dataclass(frozen=True)
class Landmarks:
    """Random rows, and the largest eigenpairs of their block.

    The projection of that block lowers its eigenvalues by `cut`. `rank` is a first factor's width.
    """

    index: np.ndarray
    values: np.ndarray
    vectors: np.ndarray
    cut: float
    rank: int

    @classmethod
    def draw(
        cls, matrix: SymmetricMatrix, box: Box, run: SolverRun, room: int
    ) -> "Landmarks | None":
        """Return None if the projection's rank is too high for landmarks, or for `room` bytes."""
        n, size, rng = matrix.n, matrix.dtype.itemsize, run.generator(2)
        most_landmarks = min(int((room / size / 4) ** 0.5), _MOST_DOUBLED * MOST_LANDMARKS)
        count = min(n // _ROWS_PER_LANDMARK, MOST_LANDMARKS, most_landmarks)
        width = min(n // _ROWS_PER_VECTOR, count // _LANDMARKS_PER_VECTOR)
        while True:
            index = np.sort(rng.choice(n, count, replace=False))
            block = matrix.principal(index)
            values, vectors = _largest_eigenpairs(block, width, run.n_threads)
            squares = float(np.einsum("ij,ij->", block, block, dtype=float))
            del block
            trace = box.principal(index).trace
            cut = max(shift_for_trace(np.sort(values), trace), 0.0) if trace and values.size else 0
            # A free diagonal cuts nothing off: only the tolerance can.
            if trace is None and squares - values @ values > run.tol**2 * squares:
                return None
            negligible = max(run.tol / 4, 1e-5) * (squares / count) ** 0.5
            rank = int((values > max(cut, negligible)).sum())
            needed = 2 * width * _LANDMARKS_PER_VECTOR
            if rank <= _AMPLE_SHARE * width or needed > min(n / 2, most_landmarks):
                break
            count, width = max(count, needed), 2 * width
        is_high = rank > _MOST_SHARE * width
        rank = rounded_rank(_RANK_MARGIN * rank + 2 * SPARE, count)
        # The sample is solved beside the basis, and has gone when the factor comes.
        sample = _SAMPLE_PER_LANDMARK * count
        beside = max(working_memory(sample, 2 * rank, matrix.dtype), n * rank * size)
        most = (room - beside) // ((n + 2 * sample) * size)
        kept = np.flatnonzero(abs(values) > max(_SHARE_OF_CUT * cut, negligible))
        if is_high or not kept.size or most < min(rank, kept.size):
            return None
        return cls(index, values[kept[:most]], vectors[:, kept[:most]], cut, rank)

    def surrogate(self, matrix: SymmetricMatrix, box: Box) -> Surrogate:
        """Extend the eigenvectors to all rows, as Nystrom did."""
        matrix.reserve(matrix.n * (len(self.values) + self.rank) * matrix.dtype.itemsize)
        basis = matrix.multiply_columns(self.index, np.ascontiguousarray(self.vectors))
        weights = (1 / self.values).astype(matrix.dtype)
        own = np.einsum("ij,ij,j->i", basis, basis, weights)
        diagonal = np.where(box.pinned, box.diagonal[:, 0] - own, 0).astype(matrix.dtype)
        return Surrogate(matrix, basis, weights, diagonal)

    def place_all(
        self, surrogate: Surrogate, box: Box, run: SolverRun
    ) -> tuple[np.ndarray, np.ndarray]:
        """Solve on a sample, and place each row against it. Return the factor and its shifts."""
        n, rng = surrogate.n, run.generator(3)
        count = min(_SAMPLE_PER_LANDMARK * len(self.index), n)
        if run.tol <= _SAMPLE_TOL:  # a pass will make up for a small sample
            count = min(count, _LANDMARKS_PER_VECTOR * max(len(self.values), self.rank))
        index = np.sort(rng.choice(n, count, replace=False))
        part = surrogate.miniature(index)
        widest = np.array(np.inf, box.lower.dtype)
        unbounded = Box(-widest, widest, box.diagonal[index])
        search = FactorSearch(part, part.squares(), unbounded, None, run)
        rank = min(run.options.get("rank") or self.rank, search.most_columns)
        search.begin(self._start(part, unbounded, rank, rng))
        search.relax(max(_SAMPLE_TOL, run.tol / 16), _MOST_SAMPLE_STEPS)
        point = search.descent.point
        weights, axes = eigenpairs(point.gram)
        weights, axes = weights[::-1] * (n / count), np.ascontiguousarray(axes[:, ::-1])
        coordinates = team_matmul(part.coordinates(point.factor), axes, run.n_threads)
        del search, point, part
        factor = team_matmul(surrogate.basis, coordinates, run.n_threads, alpha=n / count)
        return factor, place(factor, weights, box, rng, run.n_threads)

    def _start(self, part: Surrogate, box: Box, rank: int, rng: np.random.Generator) -> np.ndarray:
        """Place a sample against the landmarks' own eigenvectors."""
        ratio, leading = part.n / len(self.index), np.flatnonzero(self.values > 0)[:rank]
        floor = WEIGHT_FLOOR * max(self.cut, 0.1 * abs(self.values[-1]))
        weights = np.full(rank, ratio * floor)
        weights[: len(leading)] = ratio * np.maximum(self.values[leading] - self.cut, floor)
        pulls = rng.standard_normal((part.n, rank)) * weights / part.n**0.5
        pulls[:, : len(leading)] = part.basis[:, leading] * ratio**0.5
        pulls = (pulls * np.sqrt(weights)).astype(part.dtype)
        place(pulls, weights, box, rng, part.n_threads)
        return pulls


def _orthonormal(block: np.ndarray, n_threads: int) -> np.ndarray:
    """In float64: one eigenvalue is often thousands of times those that the factor still needs."""
    wide = block.astype(float)
    gram = team_matmul(wide.T, wide, n_threads)
    gram.flat[:: len(gram) + 1] += 1e-13 * gram.trace() + 1e-300
    inverse = linalg.lapack.dtrtri(linalg.cholesky(gram))[0]
    return team_matmul(wide, inverse, n_threads).astype(block.dtype)


def _largest_eigenpairs(
    block: np.ndarray, width: int, n_threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return Ritz pairs by falling absolute value, from three products."""
    # The rows are a random sample, so the first columns are as good a start as any.
    image = block[:, :width]
    for _ in range(3):
        basis = _orthonormal(image, n_threads)
        image = team_matmul(block, basis, n_threads)
    values, coordinates = eigenpairs(team_matmul(basis.T, image, n_threads))
    # A vector that mixes positive and negative eigenvalues would be divided by nearly zero.
    lengths = np.linalg.norm(team_matmul(image, coordinates, n_threads), axis=0)
    order = np.argsort(-abs(values))
    order = order[abs(values[order]) > 0.7 * lengths[order]]
    return values[order].astype(float), team_matmul(basis, coordinates[:, order], n_threads)
