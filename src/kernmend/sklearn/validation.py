"""The validation gate, with scikit-learn's bookkeeping of features."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from kernmend._tables.kinds import Column, TypedTable, as_typed_table
from kernmend._tables.table import Table, as_table

_Fit = TypeVar("_Fit", bound=Callable[..., Any])


def unfitted_on_failure(fit: _Fit) -> _Fit:
    """Make a `fit` that raises leave nothing behind that looks like a fitted estimator."""

    @wraps(fit)
    def guarded(self: BaseEstimator, *arguments: Any, **options: Any) -> Any:
        try:
            return fit(self, *arguments, **options)
        except BaseException:
            for name in [name for name in vars(self) if name.endswith("_")]:
                delattr(self, name)
            raise

    return cast(_Fit, guarded)


def checked_table(
    estimator: BaseEstimator, X: Any, *, reset: bool, implicit: str = "zero", **options: Any
) -> Table:
    """Check X, and record its features (`reset`) or compare them with those of the fit."""
    read = lambda: TypedTable(as_table(X, implicit=implicit, **options), ())  # noqa: E731
    return _checked(estimator, X, reset, read).table


def checked_typed_table(
    estimator: BaseEstimator, X: Any, *, reset: bool, implicit: str, like: Sequence[Column] | None
) -> TypedTable:
    """The same for a table that may hold text, with the columns of the fit as `like`."""
    # Columns in another order would otherwise be refused for their cells, not for their names.
    if like is not None and hasattr(X, "columns") and hasattr(estimator, "feature_names_in_"):
        validate_data(estimator, X, reset=False, skip_check_array=True)
    return _checked(estimator, X, reset, lambda: as_typed_table(X, like=like, implicit=implicit))


def _checked(
    estimator: BaseEstimator, X: Any, reset: bool, read: Callable[[], TypedTable]
) -> TypedTable:
    if not reset:
        check_is_fitted(estimator)
    try:
        typed = read()
    except (TypeError, ValueError) as ours:
        # Callers match on scikit-learn's wording, and only ours names the cell.
        try:
            if not hasattr(X, "columns") or 0 in X.shape:
                check_array(X, accept_sparse=True, ensure_all_finite=False, estimator=estimator)
        except (TypeError, ValueError) as theirs:
            raise type(ours)(f"{ours}. {theirs}") from None
        raise
    named = X if typed.table.column_labels is not None else typed.table.values
    validate_data(estimator, named, reset=reset, skip_check_array=True)
    return typed
