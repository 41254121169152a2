"""`impute` as a transformer."""

from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin

from kernmend._core.memory import within_memory_limit
from kernmend._core.options import RandomState, check_flag
from kernmend._core.threads import resolve_threads
from kernmend._core.types import Implicit, MemoryLimit, TableLike
from kernmend._models.imputation.fitted import FittedImputation
from kernmend._models.imputation.legal import Bound, ColumnChoice, Legal
from kernmend._models.imputation.pipeline import Missing, Pipeline
from kernmend._models.imputation.registry import ImputerName, checked_settings
from kernmend._tables.coverage import warn_of_empty_rows
from kernmend._tables.frames import with_columns, with_fills
from kernmend._tables.kinds import Column
from kernmend.sklearn.validation import checked_typed_table, unfitted_on_failure


class MultiscaleImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill missing cells, in the training rows and in new ones.

    A training row gets the fill that `kernmend.impute` gives it. A new row is filled on its own,
    without a refit. Data frames may hold text, categories, booleans, integers and dates.

    Parameters
    ----------
    method : str, default "auto"
        An imputer of `kernmend.impute`.
    min_value, max_value : float, sequence or dict, optional
        Bounds on the fills, as in `kernmend.impute`. The defaults follow the training rows.
    discrete : bool or list, optional
        The columns to fill only with values that the training rows have. True is all.
    missing : {"random", "low"}, default "random"
        "low" says that cells are more often missing where they are small.
    add_indicator : bool, default False
        Append a column that marks the holes, for each column that had any in the fit.
    standardize : bool, default True
        Work on columns of mean 0 and spread 1.
    n_neighbors : int, optional
        The neighbours of "knn" (tuned by default), or of a node in a graph (7).
    implicit : {"zero", "missing"}, default "zero"
        What an absent cell of a sparse matrix means.
    random_state : int or generator, optional
        Chooses the held-out cells and the trees. None is seed 0.
    n_threads : int, optional
        By default, all that this process may use.
    memory_limit : int or str, optional
        For the fit: bytes, or a size such as "4GB". By default, what is available.

    Attributes
    ----------
    indicator_features_ : ndarray of int
        The columns that get an indicator.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only where X has string column names.

    See Also
    --------
    kernmend.impute : Fill one table, and say how sure each fill is.

    Notes
    -----
    "em", "knn", "mean", "mode" and "zero" fill a new row by their own rule. The others use a blend
    of kriging, trees, local means and a Gaussian, all fitted to the completed training table.
    A category that the fit has not seen stays in its cell, and informs no other.

    Examples
    --------
    >>> import pandas as pd
    >>> from kernmend.sklearn import MultiscaleImputer
    >>> pets = pd.DataFrame({"kind": ["cat", "dog"] * 20, "kilos": [4.0, 30.0, 5.0, 28.0] * 10})
    >>> new = pd.DataFrame({"kind": [None, "cat"], "kilos": [27.0, 6.0]})
    >>> MultiscaleImputer().fit(pets).transform(new)["kind"].tolist()
    ['dog', 'cat']
    """

    # For estimators that were pickled before these existed.
    min_value: Bound | None = None
    max_value: Bound | None = None
    discrete: ColumnChoice | None = None
    missing: Missing = "random"
    add_indicator = False
    indicator_features_ = np.empty(0, np.intp)
    _columns: tuple[Column, ...] | None = None

    def __init__(
        self,
        method: ImputerName = "auto",
        *,
        min_value: Bound | None = None,
        max_value: Bound | None = None,
        discrete: ColumnChoice | None = None,
        missing: Missing = "random",
        add_indicator: bool = False,
        standardize: bool = True,
        n_neighbors: int | None = None,
        implicit: Implicit = "zero",
        random_state: RandomState = None,
        n_threads: int | None = None,
        memory_limit: MemoryLimit | None = None,
    ) -> None:
        self.method = method
        self.min_value = min_value
        self.max_value = max_value
        self.discrete = discrete
        self.missing = missing
        self.add_indicator = add_indicator
        self.standardize = standardize
        self.n_neighbors = n_neighbors
        self.implicit = implicit
        self.random_state = random_state
        self.n_threads = n_threads
        self.memory_limit = memory_limit

    @unfitted_on_failure
    @within_memory_limit
    def fit(self, X: TableLike, y: Any = None) -> Self:
        """Fill X, and keep what is needed to fill other rows."""
        settings = checked_settings(
            self.method,
            self.standardize,
            self.n_neighbors,
            self.random_state,
            self.n_threads,
            self.memory_limit,
        )
        marks = check_flag("add_indicator", self.add_indicator)
        typed = checked_typed_table(self, X, reset=True, implicit=self.implicit, like=None)
        legal = Legal.of(typed, self.min_value, self.max_value, self.discrete)
        pipeline = Pipeline(typed, settings, legal, self.missing)
        self.imputation_ = FittedImputation(typed.table, settings, pipeline)
        self.indicator_features_ = np.flatnonzero(typed.holes().any(axis=0) & marks)
        self._columns = typed.columns
        return self

    @within_memory_limit
    def transform(self, X: TableLike) -> Any:
        """Return a filled copy of X. Observed cells are unchanged.

        It is an array if all columns are numbers or booleans, and else a frame like X.
        """
        typed = checked_typed_table(
            self, X, reset=False, implicit=self.implicit, like=self._columns
        )
        warn_of_empty_rows(typed.table)
        filled = self.imputation_.fill(typed.table, resolve_threads(self.n_threads))
        marks = typed.holes()[:, self.indicator_features_]
        wanted = getattr(self, "_sklearn_output_config", {}).get("transform")
        wanted = wanted or get_config()["transform_output"]
        if typed.is_numeric and (typed.frame is None or wanted == "default"):
            return np.hstack([filled, marks]) if marks.size else filled
        names = self.get_feature_names_out()[self.n_features_in_ :].tolist()
        frame = with_columns(with_fills(typed, filled), names, marks)
        if wanted in ("default", typed.table.container):
            return frame
        return getattr(nw.from_native(frame), f"to_{wanted}")()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns, and then those of the indicators."""
        names = super().get_feature_names_out(input_features)
        marks = [f"missingindicator_{name}" for name in names[self.indicator_features_]]
        return np.array([*names, *marks], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
