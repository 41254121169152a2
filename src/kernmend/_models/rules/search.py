"""Find the rules of a table, in time that grows with its size and no faster."""

import re
from dataclasses import dataclass

import numpy as np

from kernmend._models.panel.keys import Groups, Key, index_keys, words_in, words_of
from kernmend._models.panel.search import is_owner_name, searched_columns
from kernmend._models.rules.evidence import rounding_steps
from kernmend._models.rules.inapplicable import find_inapplicable
from kernmend._models.rules.lookups import Lookup, find_lookups
from kernmend._models.rules.model import Rules, with_identifiers
from kernmend._models.rules.orders import Order, find_orders
from kernmend._models.rules.relations import Relation, find_relations
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.kinds import Column, TypedTable
from kernmend._tables.mistakes import is_id_name
from kernmend._tables.times import resolution

_SAMPLED_ROWS = 2000
_MOST_SOURCES, _MOST_IDENTIFIERS = 32, 4
_END_WORDS = words_in(
    "min minimum max maximum tmin tmax low lo lower high hi upper start begin end stop first last "
    "from to"
)
_CONTACT_WORDS = words_in("email mail phone telephone mobile address surname username")
_NAME_WORDS = words_in("first last full given family middle contact name firstname lastname")
_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+\.\w+")


def find_rules(
    typed: TypedTable,
    values: np.ndarray,
    times: np.ndarray | None = None,
    group: tuple[Key, ...] = (),
) -> Rules:
    """`values` are those of `typed` without outliers. `times` let lookups be held to the past.

    The keys of a panel's `group` say whose a row is, whatever their names.
    """
    profile = _Profile.of(at_most_rows(values, _SAMPLED_ROWS), searched_columns(*values.shape))
    identifiers, codes = _identifiers(typed)
    times = np.zeros(len(values)) if times is None else times
    lookups, personal = _lookups(typed, profile, identifiers, codes, times, group)
    relations, orders = _relations_and_orders(typed, values, profile)
    may_be_none = typed.are("category") | (profile.quantiles[0] == 0)
    sources = np.flatnonzero((profile.n_levels > 1) & may_be_none)[: 4 * _MOST_SOURCES].tolist()
    inapplicable = find_inapplicable(typed.table.values, typed.used, sources) if sources else []
    return Rules(identifiers, lookups, relations, orders, inapplicable, personal)


@dataclass(frozen=True)
class _Profile:
    """What a `sample` of the rows shows of each column. One that is not searched has no levels."""

    sample: np.ndarray
    counts: np.ndarray
    n_levels: np.ndarray
    quantiles: np.ndarray

    @classmethod
    def of(cls, sample: np.ndarray, searched: np.ndarray) -> "_Profile":
        ranked, width = np.sort(sample[:, searched], axis=0), sample.shape[1]
        (counts, n_levels), quantiles = np.zeros((2, width), int), np.full((13, width), np.nan)
        counts[searched] = np.count_nonzero(~np.isnan(ranked), axis=0)
        n_levels[searched] = np.count_nonzero(ranked[1:] > ranked[:-1], axis=0) + 1
        places = np.linspace(0, 1, len(quantiles))[:, None] * (counts[searched] - 1)
        quantiles[:, searched] = np.take_along_axis(ranked, places.astype(int), axis=0)
        return cls(sample, counts, n_levels, quantiles)


def _lookups(
    typed: TypedTable,
    profile: _Profile,
    identifiers: tuple[Groups, ...],
    codes: list[np.ndarray],
    times: np.ndarray,
    group: tuple[Key, ...],
) -> tuple[list[Lookup], list[int]]:
    """Also return the columns that name someone."""
    used, n_levels, is_category = typed.used, profile.n_levels, typed.are("category")
    repeating = np.flatnonzero((n_levels > 1) & (n_levels < profile.counts)).tolist()
    owners = {j for j in repeating if is_owner_name(used[j].name)}
    is_key = is_category | (n_levels <= 0.7 * profile.counts)
    sources = [j for j in repeating if j in owners or is_key[j]]
    sources = sorted(sources, key=lambda j: (j not in owners, not is_category[j]))[:_MOST_SOURCES]
    for j, groups in enumerate(identifiers, len(used)):
        sources.append(j)
        owners |= {j} if is_owner_name(groups.keys[0].name) else set()
    is_private = is_category.copy()
    is_private[is_category] = [_is_private(used[j]) for j in np.flatnonzero(is_category)]
    is_expected = np.isin(sources, list(owners))[:, None] & is_private
    values = with_identifiers(typed.table.values, codes)
    medians = profile.quantiles[len(profile.quantiles) // 2]
    lookups = find_lookups(values, times, sources, is_expected, medians)
    owners |= {k for key in group if (k := key.column(typed)) is not None}
    owners |= {j for j, each in enumerate(identifiers, len(used)) if each.keys[0] in group}
    return lookups, _personal(used, is_private, lookups, owners)


def _relations_and_orders(
    typed: TypedTable, values: np.ndarray, profile: _Profile
) -> tuple[list[Relation], list[Order]]:
    numbers, is_time = (
        np.flatnonzero(~typed.are("category") & (profile.n_levels > 1)),
        typed.are("time"),
    )
    if len(numbers) < 2:
        return [], []
    sample, (means, steps) = profile.sample[:, numbers].astype(float), np.zeros((2, len(is_time)))
    means[numbers] = np.nansum(sample / profile.counts[numbers], axis=0)
    steps[numbers] = rounding_steps(profile.quantiles[:, numbers])
    for k in np.flatnonzero(is_time[numbers]):
        steps[numbers[k]] = resolution(sample[~np.isnan(sample[:, k]), k])
    relations, orders = find_relations(values, sample, numbers, steps), []
    is_end = is_time.copy()
    is_end[numbers] |= [not _END_WORDS.isdisjoint(words_of(typed.used[j].name)) for j in numbers]
    for columns in (numbers[is_time[numbers]], numbers[~is_time[numbers]]):
        if len(columns) > 1:
            orders += find_orders(values, columns, means, steps, is_end)
    return relations, [order for order in orders if not _is_implied(order, relations)]


def _identifiers(typed: TypedTable) -> tuple[tuple[Groups, ...], list[np.ndarray]]:
    keys = index_keys(typed)
    keys = [] if len(keys) == 1 and getattr(typed.table.row_labels, "is_unique", True) else keys
    keys += [Key(j, c.name) for j, c in enumerate(typed.columns) if c.kind == "unused"]
    keys.sort(key=lambda key: not is_owner_name(key.name))
    found = [Groups.of(typed, [key]) for key in keys[:_MOST_IDENTIFIERS]]
    found = [(groups, codes) for groups, codes in found if len(groups.labels) < (codes >= 0).sum()]
    return tuple(groups for groups, _ in found), [codes for _, codes in found]


def _is_private(column: Column) -> bool:
    """Whether its name or its cells are those of people's names or addresses."""
    if column.kind != "category":
        return False
    if all(_ADDRESS.fullmatch(str(level)[:300]) for level in column.levels[:5]):
        return True
    words = words_of(column.name)
    rest = " ".join(words - _NAME_WORDS)
    is_name = any("name" in word for word in words) and (not rest or is_owner_name(rest))
    return is_name or (not words.isdisjoint(_CONTACT_WORDS) and len(column.levels) > 5)


def _personal(
    used: list[Column], is_private: np.ndarray, lookups: list[Lookup], owners: set[int]
) -> list[int]:
    """Return the columns that name someone: by their looks, or as one to one with an ID."""
    found = {
        j
        for j in np.flatnonzero(is_private).tolist()
        if len(used[j].levels) > 20 or "@" in str(used[j].levels[0])
    }
    for rule in lookups:
        n_cells = len(np.unique(rule.cells))
        is_alias = used[rule.target].kind == "category" and n_cells >= max(0.9 * len(rule.keys), 5)
        if rule.source in owners and (is_private[rule.target] or is_alias):
            found.add(rule.target)
            if rule.source < len(used) and is_id_name(used[rule.source].name or ""):
                found.add(rule.source)
    return sorted(found)


def _is_implied(order: Order, relations: list[Relation]) -> bool:
    """Whether a relation ties the two columns, as it does two units."""
    pair = {order.lower, order.upper}
    return any(len(r.columns) == 2 and pair == set(r.columns.tolist()) for r in relations)
