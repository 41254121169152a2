"""What it means to run and to evaluate an imputer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from kernmend._api.compare.tasks import Evaluation, Method, Split
from kernmend._api.impute import impute
from kernmend._core.errors import DataWarning, warn
from kernmend._core.linalg import matmul
from kernmend._models.coding import Coding
from kernmend._models.imputation.detection import follow_low_values
from kernmend._models.imputation.registry import IMPUTERS
from kernmend._models.latent.columns import describe_columns
from kernmend._similarity.metrics import CLOSENESS, get_metric
from kernmend._tables.frames import with_holes
from kernmend._tables.kinds import TypedTable, as_typed_table
from kernmend._tables.table import Table


class ImputeTask:
    """A wrong category counts as an error of 1. Neighbours are Euclidean, on the errors' scale."""

    names = IMPUTERS

    def __init__(
        self,
        typed: TypedTable,
        rows: np.ndarray,
        kept: np.ndarray,
        values: np.ndarray,
        standardize: bool,
    ) -> None:
        """`values` are these `rows` of the table, in its `kept` columns."""
        self.defaults = [name for name, imputer in IMPUTERS.items() if imputer.compared]
        self.standardize, self.shape = standardize, values.shape
        self._whole, self._rows, self._places = typed, rows, np.take(typed.positions, kept)
        labels = typed.table.column_labels
        table = Table(values, None, None if labels is None else [labels[int(j)] for j in kept])
        self._typed = TypedTable(table, tuple(typed.used[j] for j in kept))
        self._coding = Coding.of(self._typed)
        scales, shared = describe_columns(values, binary=False).scale, ~self._coding.alone
        common = scales[shared].max(initial=0) or 1.0
        own = np.where((scales > 0) & (standardize | ~shared), scales, common)
        self.units = np.where(self._typed.are("category"), 1.0, own)
        self.error_unit = 1.0 if standardize else common

    def prepare(self, methods: dict[str, Any]) -> dict[str, Any]:
        """Warn of what cannot be ranked, and let functions see a mixed table as a frame."""
        values, graded = self._typed.table.values, self._typed.are("real", "integer")
        asks = any(not callable(m) and m.get("missing") == "low" for m in methods.values())
        if asks or follow_low_values(values, graded):
            cause = "missing='low' is for holes" if asks else "The holes are mostly"
            warn(
                f"{cause} where values are low. compare cannot rank the imputers for such holes, "
                "as it hides cells that were detected; impute with missing='low' models them",
                DataWarning,
            )
        if self._whole.is_numeric:
            return methods
        return {name: self._on_frames(m) if callable(m) else m for name, m in methods.items()}

    def _on_frames(self, method: Method) -> Method:
        def on_numbers(training: np.ndarray) -> np.ndarray:
            frame = with_holes(self._whole.frame, self._rows, self._places, np.isnan(training))
            return as_typed_table(
                method(frame), like=self._typed.columns, check_input=False
            ).table.values

        return on_numbers

    def options_for(self, name: str) -> dict[str, Any]:
        return {"method": name}

    def run(
        self, training: np.ndarray, options: Mapping[str, Any], seed: int, n_threads: int
    ) -> Any:
        common = {"standardize": self.standardize, "random_state": seed, "n_threads": n_threads}
        typed = replace(self._typed, table=replace(self._typed.table, values=training))
        return impute(cast(Any, typed), **{**common, **options})

    def reference(self, split: Split, seed: int, n_threads: int) -> np.ndarray:
        owners = self._coding.owners
        hidden = np.flatnonzero(split.hidden[:, owners])
        coded = Split(self._coding.encode(split.values), hidden, split.share)
        return coded.reference(self.units[owners], get_metric(CLOSENESS), seed, n_threads)

    def evaluate(self, result: np.ndarray, split: Split, reference: np.ndarray) -> Evaluation:
        errors = np.where(split.hidden, (result - split.values) / self.units, 0)
        squares = np.where(self._typed.are("category"), errors != 0, errors**2)
        with np.errstate(invalid="ignore"):
            row_errors = self.error_unit**2 * squares.sum(axis=1) / split.hidden.sum(axis=1)
        error = self.error_unit * np.sqrt(squares.sum() / split.hidden.sum())
        coded = np.nan_to_num(self._coding.encode(result))
        points = (coded - coded.mean(axis=0)) / self.units[self._coding.owners]
        # A row's own squared length does not change the order of its neighbours.
        closeness = 2 * matmul(points, points.T) - np.sum(points**2, axis=1)
        return Evaluation(float(error), row_errors, closeness)
