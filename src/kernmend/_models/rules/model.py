"""All rules of a table: how they are found, kept and described."""

import re
from dataclasses import dataclass

import numpy as np

from kernmend._models.imputation.legal import Legal
from kernmend._models.panel.keys import Groups, Key, index_keys, words_in, words_of
from kernmend._models.panel.search import is_owner_name
from kernmend._models.rules.evidence import rounding_steps
from kernmend._models.rules.inapplicable import Inapplicable, find_inapplicable
from kernmend._models.rules.lookups import Lookup, find_lookups
from kernmend._models.rules.orders import Order, find_orders
from kernmend._models.rules.projection import project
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


@dataclass(frozen=True)
class Rules:
    """Columns are those of the typed table's numbers, and after them the `identifiers`: index
    levels and unused columns whose labels repeat. `personal` columns are never guessed.
    """

    identifiers: tuple[Groups, ...]
    lookups: list[Lookup]
    relations: list[Relation]
    orders: list[Order]
    inapplicable: list[Inapplicable]
    personal: list[int]

    def __bool__(self) -> bool:
        return any([self.lookups, self.relations, self.orders, self.inapplicable, self.personal])

    def implied(self, typed: TypedTable, times: np.ndarray | None = None) -> np.ndarray:
        """Return the table with the holes filled that other cells decide.

        Given the rows' `times`, only what had been seen by then counts.
        """
        values = typed.table.values
        if not self.lookups and not self.inapplicable:
            return values
        given = _with_identifiers(values, [groups.codes(typed) for groups in self.identifiers])
        filled, is_past = given.copy(), times is not None
        times = np.zeros(len(values)) if times is None else times
        for rule in self.lookups:
            # Keys that only new rows have are looked up among those.
            for each in (rule, Lookup.of(given, times, rule.source, rule.target)):
                cells = filled[:, rule.target]
                np.copyto(
                    cells, each.implied(given, times if is_past else np.inf), where=np.isnan(cells)
                )
        for absent in self.inapplicable:
            filled[absent.rows(filled), absent.source] = absent.none
        return filled[:, : values.shape[1]].astype(values.dtype, copy=False)

    def empty(self, implied: np.ndarray) -> np.ndarray:
        """Mark the holes that must stay: those that do not apply, and those of a person."""
        empty = np.zeros(implied.shape, bool)
        empty[:, self.personal] = np.isnan(implied[:, self.personal])
        for rule in self.inapplicable:
            empty[:, rule.target] |= rule.rows(implied)
        return empty

    def keep(
        self, implied: np.ndarray, estimate: np.ndarray, std: np.ndarray, legal: Legal
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the legal fills nearest to an `estimate` or a draw that keep the rules, and their
        deviations. `std` weighs the fills against each other."""
        holes = np.isnan(implied)
        filled = np.where(holes, legal.nearest(estimate), implied)
        std = np.where(holes | np.isnan(std), std, 0)
        if self.relations or self.orders:
            project(filled, std, holes, self.relations, self.orders, legal)
        return filled, std

    def findings(self, typed: TypedTable) -> dict[int, list[str]]:
        """Say in short sentences what holds for each column."""
        names = [str(Key(j, typed.columns[j].name)) for j in typed.positions]
        names += map(str, self.identifiers)
        notes: list[tuple[int, str]] = []
        for target in sorted({rule.target for rule in self.lookups}):
            sources = [names[rule.source] for rule in self.lookups if rule.target == target]
            notes.append((target, f"follows from {' or '.join(sources[:3])}"))
        notes += [(j, "identifies someone, so it is never guessed") for j in self.personal]
        for relation in self.relations:
            notes += [(j, _equation(relation, names)) for j in relation.columns.tolist()]
        for order in self.orders:
            notes.append((order.lower, f"at most {names[order.upper]}"))
            notes.append((order.upper, f"at least {names[order.lower]}"))
        for rule in self.inapplicable:
            levels = typed.used[rule.source].levels
            none = repr(levels[int(rule.none)]) if levels else "0"
            notes.append(
                (
                    rule.target,
                    f"not applicable, and left empty, where {names[rule.source]} is {none}",
                )
            )
        found: dict[int, list[str]] = {}
        for j, note in notes:
            found.setdefault(j, []).append(note)
        return found


def find_rules(typed: TypedTable, values: np.ndarray, times: np.ndarray | None = None) -> Rules:
    """`values` are those of `typed` without outliers. `times` let lookups be held to the past."""
    used, sample = typed.used, at_most_rows(values, _SAMPLED_ROWS).astype(float)
    ranked = np.sort(sample, axis=0)
    counts = np.count_nonzero(ranked == ranked, axis=0)
    n_levels = np.count_nonzero(ranked[1:] > ranked[:-1], axis=0) + 1
    spaced = ranked[
        (np.linspace(0, 1, 13)[:, None] * (counts - 1)).astype(int), np.arange(len(used))
    ]
    is_category, is_time = typed.are("category"), typed.are("time")
    repeats = np.flatnonzero((n_levels > 1) & (is_category | (n_levels <= 0.7 * counts)))
    is_owner = [is_owner_name(column.name) for column in used]
    sources = sorted(repeats.tolist(), key=lambda j: (not is_owner[j], not is_category[j]))[
        :_MOST_SOURCES
    ]
    identifiers, codes = _identifiers(typed)
    sources += [
        j
        for j, owns in enumerate(is_owner)
        if owns and j not in sources and n_levels[j] < counts[j]
    ]
    keys = [*sources, *range(len(used), len(used) + len(codes))]
    owns = [is_owner[j] for j in sources] + [is_owner_name(g.keys[0].name) for g in identifiers]
    is_private = np.array([_is_private(column) for column in used])
    lookups = find_lookups(
        _with_identifiers(typed.table.values, codes),
        np.zeros(len(values)) if times is None else times,
        keys,
        np.outer(owns, is_private).astype(bool),
        spaced[len(spaced) // 2],
    )
    owners = {key for key, is_one in zip(keys, owns, strict=True) if is_one}
    personal = _personal(used, is_private, lookups, owners)

    numbers = np.flatnonzero(~is_category & (n_levels > 1))
    relations, orders = [], []
    if len(numbers) > 1:
        means = np.nansum(sample / np.maximum(counts, 1), axis=0)
        steps = rounding_steps(spaced)
        for j in numbers[is_time[numbers]]:
            steps[j] = resolution(ranked[: counts[j], j])
        relations = find_relations(values, sample, numbers, steps)
        is_end = is_time | [not _END_WORDS.isdisjoint(words_of(c.name)) for c in used]
        for columns in (numbers[is_time[numbers]], numbers[~is_time[numbers]]):
            if len(columns) > 1:
                orders += find_orders(values, columns, means, steps, is_end)
        orders = [order for order in orders if not _is_implied(order, relations)]
    zeros = np.flatnonzero((n_levels > 1) & (is_category | (ranked[0] == 0))).tolist()
    inapplicable = (
        find_inapplicable(typed.table.values, used, zeros[: 4 * _MOST_SOURCES]) if zeros else []
    )
    return Rules(identifiers, lookups, relations, orders, inapplicable, personal)


def _identifiers(typed: TypedTable) -> tuple[tuple[Groups, ...], list[np.ndarray]]:
    keys = index_keys(typed)
    keys = [] if len(keys) == 1 and getattr(typed.table.row_labels, "is_unique", True) else keys
    keys += [Key(j, c.name) for j, c in enumerate(typed.columns) if c.kind == "unused"]
    keys.sort(key=lambda key: not is_owner_name(key.name))
    found = [Groups.of(typed, [key]) for key in keys[:_MOST_IDENTIFIERS]]
    found = [(groups, codes) for groups, codes in found if len(groups.labels) < (codes >= 0).sum()]
    return tuple(groups for groups, _ in found), [codes for _, codes in found]


def _with_identifiers(values: np.ndarray, codes: list[np.ndarray]) -> np.ndarray:
    return (
        np.column_stack([values, *(np.where(c < 0, np.nan, c) for c in codes)]) if codes else values
    )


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


def _equation(relation: Relation, names: list[str]) -> str:
    """Write it with a column alone on the left, if one's sign differs from all others'."""
    weights, total, columns = relation.weights, relation.total, relation.columns.tolist()
    signs = np.sign(weights)
    alone = np.flatnonzero(signs * signs.sum() == 2 - len(signs))
    if not len(alone):
        left = _sum(weights / weights[0], [names[j] for j in columns])
        return f"{left} = {total / weights[0] + 0:.6g}"
    k = alone[np.abs(weights[alone]).argmin()]
    right = _sum(
        -np.delete(weights, k) / weights[k], [names[j] for j in columns if j != columns[k]]
    )
    constant = total / weights[k]
    return (
        f"{names[columns[k]]} = {right}"
        + f" {'-' if constant < 0 else '+'} {abs(constant):.6g}" * bool(constant)
    )


def _sum(weights: np.ndarray, names: list[str]) -> str:
    terms = [
        f"{'+-'[w < 0]} " + f"{abs(w):.6g} * " * (abs(w) != 1) + name
        for w, name in zip(weights.tolist(), names, strict=True)
    ]
    return " ".join(terms).removeprefix("+ ")
