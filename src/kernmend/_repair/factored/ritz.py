"""The best matrix within the span of a factor, by the Rayleigh-Ritz method."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from kernmend._core.linalg import eigenpairs, team_gram, team_matmul
from kernmend._ext.projections import shift_for_trace
from kernmend._repair.factored.objective import FactorObjective, FactorPoint


@dataclass(frozen=True)
class Ritz:
    """`factor @ turn` holds the Ritz vectors of A + Z, largest first.

    `values` are the weights that they should have, once `shift` has given them the right trace. A
    column whose value is negative is spare. `error` is the distance of V V' from that matrix.
    """

    values: np.ndarray
    turn: np.ndarray
    shift: float
    error: float

    @classmethod
    def of(cls, objective: FactorObjective, point: FactorPoint, stiffness: float) -> "Ritz":
        """`stiffness` is the objective's curvature, which bounds raise above 1."""
        n_threads = objective.n_threads
        basis = _orthonormalising(point.gram)
        root = team_matmul(point.gram, basis, n_threads)
        current = team_gram(root, root, n_threads)
        # Of each pair of columns, the stronger has the more accurate gradient.
        slack = team_gram(point.gradient, point.factor, n_threads)
        slack = team_gram(basis, team_matmul(slack, basis, n_threads), n_threads) / stiffness
        values, axes = eigenpairs(current - slack)
        shift = shift_for_trace(values, trace) if (trace := objective.box.trace) else 0.0
        values, axes = values[::-1].astype(float) - shift, np.ascontiguousarray(axes[:, ::-1])
        # The move is taken from the slack, since that of the largest values drowns in rounding.
        move = team_gram(axes, team_matmul(slack, axes, n_threads), n_threads).astype(float)
        move.flat[:: len(move) + 1] += shift + np.minimum(values, 0)
        turn = team_matmul(basis, axes, n_threads)
        return cls(values, turn, shift, float(linalg.norm(move)))

    def count_needed(self, negligible: float) -> int:
        """The leading columns beyond which all weights together are negligible."""
        return int((np.cumsum(np.maximum(self.values[::-1], 0) ** 2) > negligible**2).sum())


def _orthonormalising(gram: np.ndarray) -> np.ndarray:
    """Return B with B' gram B = I. It leaves out columns that the others nearly span."""
    lengths = np.sqrt(np.maximum(gram.diagonal(), np.finfo(gram.dtype).tiny))
    pstrf, trtri = linalg.get_lapack_funcs(("pstrf", "trtri"), (gram,))
    least = 10 * float(np.finfo(gram.dtype).eps) ** 0.5
    root, order, rank, _ = pstrf(gram / lengths / lengths[:, None], tol=least)
    basis = np.zeros((len(gram), max(rank, 1)), gram.dtype)
    if rank:
        basis[order[:rank] - 1] = trtri(np.triu(root[:rank, :rank]))[0]
    return basis / lengths[:, None]
