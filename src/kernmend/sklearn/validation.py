"""The validation gate, with scikit-learn's bookkeeping of features."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from kernmend._tables.containers import is_arrow
from kernmend._tables.kinds import Column, TypedTable, as_typed_table
from kernmend._tables.labelled import unwrapped
from kernmend._tables.table import Table, as_table, ends_of
from kernmend.sklearn.stored import StoredEstimator

_Fit = TypeVar("_Fit", bound=Callable[..., Any])


def unfitted_on_failure(fit: _Fit) -> _Fit:
    """Make a `fit` that raises leave nothing behind that looks like a fitted estimator."""

    @wraps(fit)
    def guarded(self: BaseEstimator, *arguments: Any, **options: Any) -> Any:
        try:
            return fit(self, *arguments, **options)
        except BaseException:
            for name in [name for name in vars(self) if name.endswith("_") or name == "_training"]:
                delattr(self, name)
            raise

    return cast(_Fit, guarded)


def checked_table(
    estimator: StoredEstimator, X: Any, *, reset: bool, implicit: str = "zero", **options: Any
) -> Table:
    """Check X, and record its features (`reset`) or compare them with those of the fit."""
    ends = None if reset else getattr(estimator, "_fitted_ends", None)
    options |= {"implicit": implicit, "fitted_ends": ends, "check_input": estimator.check_input}
    table = _checked(estimator, X, reset, lambda X: TypedTable(as_table(X, **options), ())).table
    if reset:
        estimator._fitted_ends = ends_of(table)
    return table


def checked_typed_table(
    estimator: StoredEstimator,
    X: Any,
    *,
    reset: bool,
    like: Sequence[Column] | None,
    **options: Any,
) -> TypedTable:
    """The same for a table that may hold text, with the columns of the fit as `like`."""
    options |= {"like": like, "check_input": estimator.check_input}
    return _checked(estimator, X, reset, lambda X: as_typed_table(X, **options))


def _checked(
    estimator: StoredEstimator, X: Any, reset: bool, read: Callable[[Any], TypedTable]
) -> TypedTable:
    if not reset:
        check_is_fitted(estimator)
    X = unwrapped(X, "X")
    names = None if reset else getattr(estimator, "feature_names_in_", None)
    if names is not None and is_arrow(X) and sorted(X.column_names) == sorted(names):
        X = X.select(list(names))
    shape = getattr(X, "shape", ())
    if is_compared := not reset and len(shape) == 2 and 0 not in shape:
        # Columns in another order would otherwise be refused for their cells, not their names.
        validate_data(estimator, X, reset=False, skip_check_array=True)
    try:
        typed = read(X)
    except (TypeError, ValueError) as ours:
        # Callers match on scikit-learn's wording, and only ours names the cell.
        try:
            if not hasattr(X, "columns") or 0 in X.shape:
                check_array(X, accept_sparse=True, ensure_all_finite=False, estimator=estimator)
        except (TypeError, ValueError) as theirs:
            raise type(ours)(f"{ours}. {theirs}") from None
        raise
    if not is_compared:
        shaped = X if shape else np.empty((0, len(typed.columns) or typed.table.shape[1]))
        validate_data(estimator, shaped, reset=reset, skip_check_array=True)
    if reset:
        estimator._note_rows(X)
    return typed
