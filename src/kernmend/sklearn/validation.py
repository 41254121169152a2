"""The validation gate, with scikit-learn's bookkeeping of features."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from kernmend._base.tables import Table, as_table


def checked_table(
    estimator: BaseEstimator, X: Any, *, reset: bool, implicit: str = "zero", **options: Any
) -> Table:
    """Check X, and record its features (`reset`) or compare them with those of the fit."""
    if not reset:
        check_is_fitted(estimator)
    try:
        table = as_table(X, implicit=implicit, **options)
    except (TypeError, ValueError) as ours:
        # Callers match on scikit-learn's wording, and only ours names the cell.
        try:
            check_array(X, accept_sparse=True, ensure_all_finite=False, estimator=estimator)
        except (TypeError, ValueError) as theirs:
            raise type(ours)(f"{ours}. {theirs}") from None
        raise
    named = X if table.column_labels is not None else table.values
    validate_data(estimator, named, reset=reset, skip_check_array=True)
    return table
