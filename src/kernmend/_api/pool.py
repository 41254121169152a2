"""The entry point: `pool`."""

from numbers import Real
from typing import Any

import numpy as np

from kernmend._core.errors import import_optional
from kernmend._models.draws.pooling import Pooled, rubins_rules


def pool(estimates: Any, variances: Any = None, *, df_complete: float | None = None) -> Pooled:
    """Combine the results of one analysis of several completed tables, by Rubin's rules.

    Parameters
    ----------
    estimates : list of fitted statsmodels results, or array or frame with a row for each draw
        Named estimates are matched by name.
    variances : array or frame like `estimates`, optional
        The squares of their standard errors, or a covariance matrix for each draw. Fitted results
        bring their own.
    df_complete : float, optional
        The degrees of freedom that the analysis would have with no hole, such as rows less
        coefficients. By default those of the fitted results, or else infinite.

    Returns
    -------
    Pooled

    See Also
    --------
    multiple_impute : Draws the tables.

    References
    ----------
    J. Barnard and D. Rubin, "Small-sample degrees of freedom with multiple imputation", 1999.

    Examples
    --------
    >>> import kernmend as km
    >>> pooled = km.pool([1.0, 1.2, 1.4], [0.04, 0.04, 0.04])
    >>> print(f"{pooled.estimate:.2f} +- {pooled.std_error:.2f}")
    1.20 +- 0.31
    """
    if hasattr(estimates, "params"):
        estimates = [estimates]
    draws = _rows("estimates", estimates)
    if len(draws) < 2:
        raise ValueError(f"pool needs the estimates of at least two draws; got {len(draws)}")
    if all(hasattr(draw, "params") and hasattr(draw, "bse") for draw in draws):
        if variances is not None:
            raise ValueError("fitted results bring their own variances; leave variances out")
        if df_complete is None:
            df_complete = min(getattr(draw, "df_resid", np.inf) for draw in draws)
        draws, spreads = [draw.params for draw in draws], [draw.bse**2 for draw in draws]
    elif variances is None:
        raise ValueError(
            "pass variances, the squared standard errors of the estimates, "
            "or a list of fitted statsmodels results"
        )
    elif len(spreads := _rows("variances", variances)) != len(draws):
        raise ValueError(
            f"there are estimates of {len(draws)} draws, but variances of {len(spreads)}"
        )
    df_complete = np.inf if df_complete is None else df_complete
    if not (isinstance(df_complete, Real) and df_complete > 0):
        raise ValueError(f"df_complete must be a positive number; got {df_complete!r}")
    draws, spreads = ([_flat(draw) for draw in draws], [_flat(x, draws[0]) for x in spreads])
    names = _names(draws[0])
    values, squares = (
        _stacked("estimates", draws, draws[0]),
        _stacked("variances", spreads, draws[0]),
    )
    if (squares < 0).any():
        raise ValueError(f"{_place('variances', squares < 0, names)} is negative")
    fields: list[Any] = [*rubins_rules(values, squares, float(df_complete))]
    if names is not None:
        fields = [import_optional("pandas", "cli").Series(field, names) for field in fields]
    estimate, std_error, df, fraction = (x if np.ndim(x) else float(x) for x in fields)
    return Pooled(estimate, std_error, df, fraction, len(draws))


def _rows(name: str, table: Any) -> list[Any]:
    if hasattr(table, "iterrows"):
        return [row for _, row in table.iterrows()]
    if hasattr(table, "to_dicts") or hasattr(table, "to_pylist"):
        return table.to_dicts() if hasattr(table, "to_dicts") else table.to_pylist()
    try:
        return list(table)
    except TypeError:
        raise ValueError(f"{name} must have a row for each of at least two draws") from None


def _names(draw: Any) -> Any:
    return draw.index if hasattr(draw, "iloc") else None


def _flat(draw: Any, estimate: Any = None) -> Any:
    """Return a draw's numbers as a series or an array. Of a covariance, take the diagonal."""
    if isinstance(draw, dict):
        return import_optional("pandas", "cli").Series(draw)
    shape = (len(estimate),) if isinstance(estimate, dict) else np.shape(estimate)
    if len(shape) == 1 and np.shape(draw) == shape * 2:
        diagonal = np.diagonal(np.asarray(draw))
        names = _names(draw)
        return (
            diagonal if names is None else import_optional("pandas", "cli").Series(diagonal, names)
        )
    return draw.unstack() if hasattr(draw, "columns") else draw


def _stacked(name: str, draws: list[Any], first: Any) -> np.ndarray:
    """Line the draws up with the `first` estimates."""
    names, rows = _names(first), []
    for k, draw in enumerate(draws):
        if names is not None and (own := _names(draw)) is not None and not own.equals(names):
            if odd := [*names.difference(own, sort=False), *own.difference(names, sort=False)]:
                raise ValueError(
                    f"the {name} of draw {k} do not line up with the first estimates: "
                    f"only one of them has {odd[0]!r}. If a rare level is absent from some draws, "
                    "merge it with another"
                )
            draw = draw.reindex(names) if own.is_unique else None
        if draw is None or np.shape(draw) != np.shape(first):
            raise ValueError(
                f"the {name} of draw {k} do not line up with the first estimates: "
                f"their shapes are {np.shape(draw)} and {np.shape(first)}"
            )
        try:
            rows.append(np.asarray(draw, float))
        except (TypeError, ValueError):
            raise TypeError(f"{name} must be numbers, but those of draw {k} are not") from None
    if not np.isfinite(table := np.array(rows)).all():
        raise ValueError(f"{_place(name, ~np.isfinite(table), names)} is missing or infinite")
    return table


def _place(name: str, marks: np.ndarray, names: Any) -> str:
    k, *place = np.argwhere(marks)[0].tolist()
    which = f" {names[place[0]]!r}" if names is not None else f" {place}" * bool(place)
    return f"among the {name} of draw {k}, the entry{which}"
