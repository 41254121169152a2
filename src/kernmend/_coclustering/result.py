"""The result of `convex_bicluster` and `cocluster`."""

from dataclasses import dataclass, field
from typing import Any

from scipy import sparse

from kernmend._core.progress import Step


@dataclass(frozen=True, slots=True)
class ObjectiveStep(Step):
    """A step that also holds the objective, in the data's units."""

    objective: float


@dataclass(frozen=True, repr=False, eq=False)
class CoClustering:
    """A table smoothed into blocks.

    Attributes
    ----------
    smooth : array or frame
        The solution U, in the container and labels of the input.
    filled : array or frame
        The input, with its holes filled from `smooth`.
    row_labels, column_labels : ndarray of int, or Series for pandas input
        The cluster of each row and column, numbered in order of appearance.
    objective : float
        The objective at `smooth`.
    gap : float or None
        A proven bound on (objective - optimum) / objective; None without a certificate.
    converged : bool
    history : list
        Steps with `iteration`, `seconds`, `residual` and `objective`.
    solver : str
    row_graph, column_graph : csr_array
        The symmetric edge weights that were used.
    """

    smooth: Any
    filled: Any
    row_labels: Any
    column_labels: Any
    objective: float
    gap: float | None
    converged: bool
    history: list[Step]
    solver: str
    row_graph: sparse.csr_array = field(kw_only=True)
    column_graph: sparse.csr_array = field(kw_only=True)

    @property
    def n_row_clusters(self) -> int:
        return int(self.row_labels.max()) + 1

    @property
    def n_column_clusters(self) -> int:
        return int(self.column_labels.max()) + 1

    @property
    def n_iter(self) -> int:
        return len(self.history)

    def __repr__(self) -> str:
        gap = "" if self.gap is None else f", gap={self.gap:.1e}"
        return (
            f"CoClustering({len(self.row_labels)} x {len(self.column_labels)} in "
            f"{self.n_row_clusters} x {self.n_column_clusters} clusters, solver={self.solver!r}, "
            f"objective={self.objective:.7g}{gap}, converged={self.converged})"
        )
