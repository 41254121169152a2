"""Rubin's rules: one estimate and its uncertainty, from those of several completed tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from kernmend._core.errors import import_optional
from kernmend._core.types import Frame

# As in mice. It keeps the degrees of freedom finite where all draws agree.
_LEAST_SHARE_BETWEEN = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class Pooled:
    """Estimates that `pool` has combined.

    Each attribute is a pandas series where the estimates had names, a number where each draw gave
    one, and else an array.

    Attributes
    ----------
    estimate
        The mean over the draws.
    std_error
        From the variance within the draws and that between them.
    df
        The degrees of freedom of its t distribution.
    fraction_missing_information
        The share of the estimate's precision that the holes have cost.
    n_draws : int

    See Also
    --------
    pool : Makes one.
    """

    estimate: Any
    std_error: Any
    df: Any
    fraction_missing_information: Any
    n_draws: int

    @property
    def p_value(self) -> Any:
        """The two-sided p-value of the hypothesis that the true value is zero."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return 2 * stdtr(self.df, -np.abs(np.divide(self.estimate, self.std_error)))

    def conf_int(self, level: float = 0.95) -> Any:
        """Return the lower and upper ends of the intervals, side by side."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}")
        half = self.std_error * stdtrit(self.df, (1 + level) / 2)
        lower, upper = self.estimate - half, self.estimate + half
        if hasattr(lower, "index"):
            return import_optional("pandas", "cli").DataFrame({"lower": lower, "upper": upper})
        return np.stack([lower, upper], axis=-1)

    def to_frame(self, level: float = 0.95) -> Frame:
        """Return a pandas frame with a row for each estimate."""
        ends = np.reshape(np.asarray(self.conf_int(level)), (-1, 2))
        columns = {"estimate": self.estimate, "std_error": self.std_error}
        columns |= {"lower": ends[:, 0], "upper": ends[:, 1], "p_value": self.p_value}
        columns |= {
            "df": self.df,
            "fraction_missing_information": self.fraction_missing_information,
        }
        return import_optional("pandas", "cli").DataFrame(
            {name: np.ravel(cells) for name, cells in columns.items()},
            index=getattr(self.estimate, "index", None),
        )

    def __repr__(self) -> str:
        try:
            table: Any = self.to_frame()
        except ImportError:
            return f"Pooled(estimate={self.estimate}, std_error={self.std_error})"
        table = table.rename(columns={"fraction_missing_information": "fmi"})
        return f"Pooled from {self.n_draws} draws\n{table.to_string(float_format='{:.3g}'.format)}"


def rubins_rules(
    estimates: np.ndarray, variances: np.ndarray, df_complete: float
) -> tuple[np.ndarray, ...]:
    """Return the first four fields of `Pooled`. The draws run along the first axis."""
    m = len(estimates)
    between = (1 + 1 / m) * estimates.var(axis=0, ddof=1)
    total = variances.mean(axis=0) + between
    share = between / np.where(total > 0, total, 1)
    bounded = np.maximum(share, _LEAST_SHARE_BETWEEN)
    df = (m - 1) / bounded**2
    if np.isfinite(df_complete):
        observed = (df_complete + 1) / (df_complete + 3) * df_complete * (1 - bounded)
        df = df * observed / (df + observed)
    return estimates.mean(axis=0), np.sqrt(total), df, share + (1 - share) * 2 / (df + 3)
