"""Completed tables that differ as much as the holes are uncertain.

Known rules come first, then the holes that a group, a time or a detection limit explains, then the
others given those. Each part draws its own parameters. Rules and legal values finish a draw.
"""

import zlib
from collections.abc import Callable
from functools import partial

import numpy as np

from kernmend._core.memory import require_memory
from kernmend._core.progress import progress_bar
from kernmend._core.tasks import map_tasks
from kernmend._core.threads import blas_threads
from kernmend._models.draws.around import AroundFill
from kernmend._models.draws.chain import Chains
from kernmend._models.draws.series import SeriesChains
from kernmend._models.fills import alike_by_key, implied_cells
from kernmend._models.imputation.detection import ColumnLimits, RowLimits
from kernmend._models.ratings.dense import RatingsCells
from kernmend._models.rules.inapplicable import Inapplicable
from kernmend._models.rules.lookups import Lookup
from kernmend._models.table import FittedTable
from kernmend._tables.kinds import TypedTable
from kernmend._tables.scaling import Units, with_holes_from

_MOST_CHAINED_COLUMNS, _FEW_COLUMNS, _ROWS_PER_COLUMN = 100, 20, 2
_BYTES_PER_DRAWN_CELL, _BYTES_PER_CHAINED_CELL = 16, 120
# On smaller tables Python's lock would only make the threads wait.
_CELLS_FOR_THREADS = 20_000

Drawing = Callable[[np.random.Generator], np.ndarray]


def draw_tables(
    fitted: FittedTable, m: int, new: TypedTable | None = None, all_numbers: bool = False
) -> list[np.ndarray]:
    """Return `m` draws of the fitted or `new` rows, each like the mean of `fill`."""
    values, own = (new or fitted.typed).table.values, fitted.typed.table.values
    if not np.isnan(values).any():
        return [values.copy() for _ in range(m)]
    if new and np.array_equal(values, own, equal_nan=True) and not fitted.panel_for_draws:
        new = None
    resources, n_cells = fitted.resources, len(fitted.coding.owners) * len(own) + values.size
    kept, each = m * _BYTES_PER_DRAWN_CELL * values.size, _BYTES_PER_CHAINED_CELL * n_cells
    what = f"Drawing {m:,} tables of {values.size:,} cells"
    require_memory(kept + each, resources.memory_limit, what, "ask for fewer draws")
    n_threads = min(resources.n_threads, m, (resources.memory_limit - kept) // each)
    # Rows that come in separate calls must not share their noise.
    batch = "" if new is None else zlib.crc32(np.nan_to_num(values[0].astype(float)).tobytes())

    with blas_threads(1), progress_bar("draw", resources.progress) as progress:
        sampler, step = _Sampler(fitted, new, all_numbers), 1 / m

        def draw(k: int) -> np.ndarray:
            drawn = sampler.draw(resources.rng(f"draw {k} {batch}"))
            progress.advance(step)
            return drawn

        return map_tasks(draw, range(m), n_threads if n_cells > _CELLS_FOR_THREADS else 1)


class _Sampler:
    """It fits all that the draws need at once, so that threads only read."""

    def __init__(self, fitted: FittedTable, new: TypedTable | None, all_numbers: bool) -> None:
        self._fitted, self._new, typed = fitted, new, new or fitted.typed
        self._values, self._implied = typed.table.values, implied_cells(fitted, new)
        self._may_be_empty = typed.are("category", "time") | (not all_numbers)
        self._legal, self._rules, self._panel = fitted.legal, fitted.rules, fitted.panel_for_draws
        self._known = fitted.without_outliers(implied_cells(fitted))
        self._asked = self._known if new is None else fitted.without_outliers(self._implied)
        self._limits = fitted.limits
        self._series = None
        if self._panel is not None:
            rng = fitted.resources.rng("series")
            self._series = SeriesChains(self._panel, self._known, new, self._asked, rng)
        spread = Units.of(self._known, by_column=True).scale
        self._std = np.where(typed.are("category"), np.nan, spread)
        n, p = self._known.shape
        is_narrow = p <= _FEW_COLUMNS or p <= min(_MOST_CHAINED_COLUMNS, n / _ROWS_PER_COLUMN)
        self._holes: Drawing
        if is_narrow and not (
            isinstance(self._limits, RowLimits) or isinstance(fitted.cells, RatingsCells)
        ):
            # Neither its group nor its time may lead a row to later ones.
            keys = self._panel.keys if self._panel and self._panel.past_only else []
            unused = [j for key in keys if (j := key.column(fitted.typed)) is not None]
            self._holes = partial(self._by_chain, Chains(fitted, self._known, unused))
        else:
            self._holes = partial(self._around_fill, AroundFill(fitted, new))

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        drawn, rules = (
            np.where(np.isnan(self._implied), self._holes(rng), self._implied),
            self._rules,
        )
        if not rules:
            return with_holes_from(self._values, self._legal.nearest(drawn))
        decided, drawn = self._implied.astype(float), alike_by_key(self._fitted, self._new, drawn)
        for lookup in rules.lookups:
            if lookup.source < drawn.shape[1]:
                drawn[:, lookup.source] = self._legal.nearest(drawn)[:, lookup.source]
                self._keep(lookup, drawn, decided, rng)
        for rule in rules.inapplicable:
            self._keep_applicable(rule, drawn, rng)
        drawn = rules.keep(decided, drawn, np.broadcast_to(self._std, drawn.shape), self._legal)[0]
        empty = rules.empty(self._implied)
        for rule in rules.inapplicable:
            empty[:, rule.target] |= drawn[:, rule.source] == rule.none
        drawn[empty & self._may_be_empty] = np.nan
        return with_holes_from(self._values, drawn)

    def _keep(
        self, lookup: Lookup, drawn: np.ndarray, decided: np.ndarray, rng: np.random.Generator
    ) -> None:
        """A drawn key must suit a known cell, and decides a cell that was drawn too."""
        source, target = lookup.source, lookup.target
        is_open, follows = np.isnan(self._implied[:, source]), lookup.implied(drawn)
        clashes = is_open & (np.abs(follows - decided[:, target]) > 0)
        for cell in np.unique(decided[clashes, target]):
            keys = self._known[self._known[:, target] == cell, source]
            if len(keys := keys[~np.isnan(keys)]):
                rows = clashes & (decided[:, target] == cell)
                drawn[rows, source] = rng.choice(keys, rows.sum())
        rows = is_open & np.isnan(decided[:, target]) & ~np.isnan(follows)
        drawn[rows, target] = decided[rows, target] = follows[rows]

    def _keep_applicable(
        self, rule: Inapplicable, drawn: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Where a cell is observed, no draw may say that it does not apply."""
        is_none = self._legal.nearest(drawn)[:, rule.source] == rule.none
        rows = is_none & np.isnan(self._implied[:, rule.source])
        rows &= ~np.isnan(self._implied[:, rule.target])
        cells = self._known[:, rule.source]
        drawn[rows, rule.source] = rng.choice(cells[np.abs(cells - rule.none) > 0], rows.sum())

    def _around_fill(self, around: AroundFill, rng: np.random.Generator) -> np.ndarray:
        values = self._by_panel(rng)[0][-1]
        return np.where(np.isnan(values), around.draw(rng), values)

    def _by_chain(self, chains: Chains, rng: np.random.Generator) -> np.ndarray:
        tables, context = self._by_panel(rng)
        values = np.vstack(tables)
        if isinstance(self._limits, ColumnLimits):
            values = self._below_limits(self._limits, values, rng)
        asked = slice(-len(self._asked), None)
        if not np.isnan(values[asked]).any():
            return values[asked]
        return chains.draw(values, context, rng)[asked]

    def _by_panel(self, rng: np.random.Generator) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the fitted rows and then any new ones, and further features of them all."""
        tables = [self._known] if self._new is None else [self._known, self._asked]
        if self._series is None:
            return tables, np.empty((sum(map(len, tables)), 0))
        drawn, context = self._series.draw(rng)
        pairs = zip(tables, map(self._legal.nearest, drawn), strict=True)
        return [with_holes_from(*pair) for pair in pairs], context

    def _below_limits(
        self, limits: ColumnLimits, values: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        coding = self._fitted.coding
        coded = coding.encode(values)
        limits = limits.resampled(coded[: len(self._known)], rng)
        drawn = limits.draw(coded, rng)[:, coding.firsts]
        drawn = coding.logs.expected(drawn, np.zeros(drawn.shape)) if coding.logs else drawn
        return np.where(np.isnan(values) & self._fitted.typed.are("real", "integer"), drawn, values)
