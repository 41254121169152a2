"""`impute` as a transformer."""

from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from kernmend._api.fitting import detached, fitted_table, warn_of_low_holes, warn_of_unplaced_rows
from kernmend._api.model import TableModel
from kernmend._core.memory import within_memory_limit
from kernmend._core.options import RandomState, check_flag
from kernmend._core.resources import Resources
from kernmend._core.types import Implicit, MemoryLimit, TableLike
from kernmend._models.draws.sampler import draw_tables
from kernmend._models.fills import fill, fit_for_new_rows
from kernmend._models.imputation.legal import Bound, ColumnChoice
from kernmend._models.imputation.registry import ImputerName
from kernmend._models.options import FitOptions, Missing
from kernmend._models.panel.search import KeyChoice
from kernmend._tables.frames import for_all_columns, with_columns, with_fills
from kernmend.sklearn.stored import StoredEstimator
from kernmend.sklearn.validation import checked_typed_table, unfitted_on_failure


class MultiscaleImputer(OneToOneFeatureMixin, TransformerMixin, StoredEstimator):
    """Fill missing cells, in the training rows and in new ones.

    A training row gets the fill that `kernmend.impute` gives it. A new row is filled without a
    refit: on its own, or with the other rows of its group. Data frames may hold text, categories,
    booleans, integers and dates.

    Parameters
    ----------
    method : str, default "auto"
        An imputer of `kernmend.impute`.
    group, time : label or None, default "auto"
        The column or index level that says whose a row is (or a list of them), and the one that
        says when. "auto" looks for them, and uses them where held-out cells gain.
    past_only : bool, default False
        Fill no cell from a later time.
    min_value, max_value : float, sequence or dict, optional
        Bounds on the fills, as in `kernmend.impute`. The defaults follow the training rows.
    discrete : bool or list, optional
        The columns to fill only with values that the training rows have. True is all.
    missing : {"random", "low"}, default "random"
        "low" says that cells are more often missing where they are small.
    sample_posterior : bool, default False
        Fill with a random draw, as `kernmend.multiple_impute` does, instead of the best guess. Each
        `random_state` gives another draw. It needs `method="auto"`.
    add_indicator : bool, default False
        Append a column that marks the holes, for each column that had any in the fit.
    standardize : bool, default True
        Work on columns of mean 0 and spread 1.
    n_neighbors : int, optional
        The neighbours of "knn" (tuned by default), or of a node in a graph (7).
    implicit : {"zero", "missing"}, default "zero"
        What an absent cell of a sparse matrix means.
    check_input : bool, default True
        Refuse input that is almost surely a mistake, such as -999 for a missing cell.
    random_state : int or generator, optional
        Chooses the held-out cells, the trees and the draw. None is seed 0.
    n_threads : int, optional
        By default, all that this process may use.
    memory_limit : int or str, optional
        For the fit: bytes, or a size such as "4GB". By default, what is available.

    Attributes
    ----------
    model_ : kernmend.TableModel
        `model_.impute(new, return_std=True)` also says how sure each fill of new rows is.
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
    "em", "knn", "mean", "mode" and "zero" fill a new row by their own rule. The others use the
    model of `kernmend.fit`. A column that was empty in the fit gets 0, and informs no other.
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

    def __init__(
        self,
        method: ImputerName = "auto",
        *,
        group: KeyChoice = "auto",
        time: KeyChoice = "auto",
        past_only: bool = False,
        min_value: Bound | None = None,
        max_value: Bound | None = None,
        discrete: ColumnChoice | None = None,
        missing: Missing = "random",
        sample_posterior: bool = False,
        add_indicator: bool = False,
        standardize: bool = True,
        n_neighbors: int | None = None,
        implicit: Implicit = "zero",
        check_input: bool = True,
        random_state: RandomState = None,
        n_threads: int | None = None,
        memory_limit: MemoryLimit | None = None,
    ) -> None:
        self.method = method
        self.group = group
        self.time = time
        self.past_only = past_only
        self.min_value = min_value
        self.max_value = max_value
        self.discrete = discrete
        self.missing = missing
        self.sample_posterior = sample_posterior
        self.add_indicator = add_indicator
        self.standardize = standardize
        self.n_neighbors = n_neighbors
        self.implicit = implicit
        self.check_input = check_input
        self.random_state = random_state
        self.n_threads = n_threads
        self.memory_limit = memory_limit

    @unfitted_on_failure
    @within_memory_limit
    def fit(self, X: TableLike, y: Any = None) -> Self:
        """Fill X, and keep what is needed to fill other rows."""
        resources = Resources.of(self.random_state, self.n_threads, self.memory_limit)
        marks = check_flag("add_indicator", self.add_indicator)
        if check_flag("sample_posterior", self.sample_posterior) and self.method != "auto":
            raise ValueError(f"sample_posterior needs method='auto'; got {self.method!r}")
        typed = checked_typed_table(
            self, X, reset=True, like=None, implicit=self.implicit, drop_empty=True
        )
        options = FitOptions(
            self.missing,
            self.min_value,
            self.max_value,
            self.discrete,
            self.method,
            self.standardize,
            self.n_neighbors,
            group=self.group,
            time=self.time,
            past_only=self.past_only,
        )
        fitted = fitted_table(detached(typed), options, resources)
        warn_of_low_holes(fitted)
        if not self.sample_posterior:
            fit_for_new_rows(fitted)
        self.model_ = TableModel(fitted, self.check_input, self.memory_limit)
        self.indicator_features_ = np.flatnonzero(typed.holes().any(axis=0) & marks)
        return self

    @within_memory_limit
    def transform(self, X: TableLike) -> Any:
        """Return a filled copy of X. Observed cells are unchanged.

        It is an array if all columns are numbers or booleans, and else a frame like X.
        """
        check_is_fitted(self)
        fitted = self.model_._fitted
        like = fitted.typed.columns
        typed = checked_typed_table(self, X, reset=False, like=like, implicit=self.implicit)
        warn_of_unplaced_rows(typed, fitted)
        if self.sample_posterior:
            filled = draw_tables(fitted, 1, typed, all_numbers=True)[0]
        else:
            filled = fill(fitted, typed, all_numbers=True).mean
        marks = typed.holes()[:, self.indicator_features_]
        wanted = getattr(self, "_sklearn_output_config", {}).get("transform")
        wanted = wanted or get_config()["transform_output"]
        if typed.is_numeric and (typed.frame is None or wanted == "default"):
            filled = np.asarray(for_all_columns(typed, filled, 0.0)) if typed.empty else filled
            return np.hstack([filled, marks]) if marks.size else filled
        names = self.get_feature_names_out()[self.n_features_in_ :].tolist()
        frame = with_columns(with_fills(typed, filled, empty=0.0), names, marks)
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
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
