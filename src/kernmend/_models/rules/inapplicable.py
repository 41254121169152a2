"""Cells that are empty because there is nothing to describe, as the grade of a pool of area 0."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from kernmend._models.panel.keys import is_time_name, words_in, words_of
from kernmend._models.rules.evidence import is_beyond_chance
from kernmend._tables.kinds import Column

_NONE_WORDS = frozenset(["no", "n", "none", "never", "false", "absent"])
# Such columns say how a row was collected. What one form or site left out does have a value.
_DESIGN_WORDS = words_in(
    "form version variant questionnaire survey booklet module batch site arm group cohort source "
    "split asked measured tested answered responded observed recorded available missing"
)
_FEWEST_AMOUNTS = 6
_MOSTLY = 0.9


@dataclass(frozen=True)
class Inapplicable:
    """`target` is empty wherever `source` holds `none`, which explains a `share` of its holes."""

    source: int
    none: float
    target: int
    share: float

    def rows(self, values: np.ndarray) -> np.ndarray:
        given = values[:, self.source]
        is_none = (given == self.none) | (np.isnan(given) & (self.share >= _MOSTLY))
        return is_none & np.isnan(values[:, self.target])


def find_inapplicable(
    values: np.ndarray, columns: list[Column], sources: list[int]
) -> list[Inapplicable]:
    nones = np.array([_none_of(columns[j]) for j in sources])
    given = values[:, sources]
    is_none, seen = given == nones, ~np.isnan(values)
    # A few of each source's rows clear nearly all targets.
    firsts = np.argsort(~is_none, axis=0, kind="stable")[:16]
    is_met = (seen[firsts] & np.take_along_axis(is_none, firsts, axis=0)[:, :, None]).any(axis=0)
    found: dict[int, Inapplicable] = {}
    for k, target in np.argwhere(~is_met & is_none.any(axis=0)[:, None]).tolist():
        cells, source = given[:, k], sources[k]
        others = ~np.isnan(cells) & ~is_none[:, k]
        n_none, n_others, n_seen = is_none[:, k].sum(), others.sum(), seen[others, target].sum()
        if seen[is_none[:, k], target].any() or 2 * n_seen <= n_others:
            continue
        evidence = _log_choices(n_none + n_others, n_seen) - _log_choices(n_others, n_seen)
        share = float(n_none / (n_none + n_others - n_seen))
        if (
            is_beyond_chance(evidence, is_met.size)
            and _means_nothing(columns[source], cells[others], columns[target])
            and (target not in found or share > found[target].share)
        ):
            found[target] = Inapplicable(source, float(nones[k]), target, share)
    return list(found.values())


def _none_of(column: Column) -> float:
    if column.kind != "category":
        return np.nan if column.kind == "time" else 0.0
    words = (str(level).strip().lower() for level in column.levels)
    return next(
        (k for k, word in enumerate(words) if word in _NONE_WORDS or word.startswith("no ")), np.nan
    )


def _log_choices(n: int, k: int) -> float:
    return float(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))


def _means_nothing(source: Column, others: np.ndarray, target: Column) -> bool:
    """Whether the source's value is a "no" or an amount of zero, and not a code among others."""
    words = words_of(source.name)
    is_about = bool(words & words_of(target.name) - _DESIGN_WORDS - {"x", "q", "col", "v"})
    if not is_about and (words & _DESIGN_WORDS or is_time_name(source.name)):
        return False
    if source.kind in ("category", "boolean"):
        return True
    amounts = np.unique(others)
    is_code = amounts[-1] == len(amounts) and len(amounts) < _FEWEST_AMOUNTS
    is_count = not words.isdisjoint(["has", "any", "n", "num", "number", "count"])
    return bool(amounts[0] > 0 and (not is_code or is_about or is_count))
