"""All rules of a table: how they are kept and described."""

from dataclasses import dataclass

import numpy as np

from kernmend._models.imputation.legal import Legal
from kernmend._models.panel.keys import Groups, Key
from kernmend._models.rules.inapplicable import Inapplicable
from kernmend._models.rules.lookups import Lookup
from kernmend._models.rules.orders import Order
from kernmend._models.rules.projection import project
from kernmend._models.rules.relations import Relation
from kernmend._tables.kinds import TypedTable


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
    learns_from_new_rows: bool = True

    def __bool__(self) -> bool:
        return any([self.lookups, self.relations, self.orders, self.inapplicable, self.personal])

    def implied(self, typed: TypedTable, times: np.ndarray | None = None) -> np.ndarray:
        """Return the table with the holes filled that other cells decide.

        Given the rows' `times`, only what had been seen by then counts.
        """
        values = typed.table.values
        if not self.lookups and not self.inapplicable:
            return values
        given = self._with_identifiers(typed)
        filled, is_past = given.copy(), times is not None
        times = np.zeros(len(values)) if times is None else times
        for rule in self.lookups:
            # Keys that only new rows have are looked up among those.
            learnt = Lookup.of(given, times, rule.source, rule.target)
            for each in (rule, learnt) if self.learns_from_new_rows else (rule,):
                cells = filled[:, rule.target]
                np.copyto(
                    cells, each.implied(given, times if is_past else np.inf), where=np.isnan(cells)
                )
        for absent in self.inapplicable:
            filled[absent.rows(filled), absent.source] = absent.none
        return filled[:, : values.shape[1]].astype(values.dtype, copy=False)

    def alike_by_key(
        self, typed: TypedTable, estimate: np.ndarray, times: np.ndarray | None
    ) -> np.ndarray:
        """Where a key was never seen with a cell, give all its rows the fill of its earliest."""
        holes = np.isnan(typed.table.values)
        lookups = [rule for rule in self.lookups if holes[:, rule.target].any()]
        if not lookups or not self.learns_from_new_rows:
            return estimate
        given, estimate = self._with_identifiers(typed), estimate.copy()
        times = np.zeros(len(given)) if times is None else times
        for rule in lookups:
            rows = holes[:, rule.target] & np.isnan(rule.implied(given))
            pairs = np.column_stack([given[rows, rule.source], estimate[rows, rule.target]])
            first = Lookup.of(pairs, times[rows], 0, 1).implied(pairs)
            estimate[rows, rule.target] = np.where(np.isnan(first), pairs[:, 1], first)
        return estimate

    def _with_identifiers(self, typed: TypedTable) -> np.ndarray:
        codes = [groups.codes(typed) for groups in self.identifiers]
        return with_identifiers(typed.table.values, codes)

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


def with_identifiers(values: np.ndarray, codes: list[np.ndarray]) -> np.ndarray:
    return (
        np.column_stack([values, *(np.where(c < 0, np.nan, c) for c in codes)]) if codes else values
    )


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
