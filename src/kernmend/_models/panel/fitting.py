"""Fit a model for each column of a panel, and keep those that gain on held-out cells."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernmend._core.memory import require_memory
from kernmend._core.resources import Resources
from kernmend._models.panel.columns import MOST_FEATURES, Quantity, Signals, State
from kernmend._models.panel.held_out import held_out_errors
from kernmend._models.panel.layout import Layout
from kernmend._models.panel.model import Panel
from kernmend._models.panel.process import Process
from kernmend._models.panel.search import KeyChoice, find_structure, is_named, is_owner_name
from kernmend._tables.kinds import TypedTable

_FEWEST_FITTED_ROWS, _MOST_FITTED_ROWS, _FITTED_CELLS = 400, 2500, 50_000
_MOST_INDICATORS = 12
_PLAIN = 2.5  # standard errors
_BYTES_PER_ROW, _BYTES_PER_CELL = 900, 130
# Errors as shares of those from the row alone: of a column that is used, of one at least if the
# keys are guessed from their cells, and of one that needs no second opinion from the cells' model.
_GAIN, _CLEAR_GAIN, _DECISIVE_GAIN = 0.98, 0.9, 0.6


def fit_panel(
    typed: TypedTable,
    values: np.ndarray,
    resources: Resources,
    group: KeyChoice = "auto",
    time: KeyChoice = "auto",
    past_only: bool = False,
) -> Panel | None:
    """Return the model, or None if no column gains. `values` stand in for those of `typed`."""
    if (found := find_structure(typed, group, time, past_only)) is None:
        return None
    if not len(layout := Layout.of(found.codes, found.times)):
        return None
    needed = len(layout) * (_BYTES_PER_ROW + _BYTES_PER_CELL * values.shape[1])
    what, remedy = f"Following {len(layout):,} rows", "pass group=None and time=None"
    require_memory(needed, resources.memory_limit, what, remedy)
    origin, step = float(layout.times.min()), layout.usual_gap()
    times = (found.times - origin) / step
    layout, cells = replace(layout, times=times[layout.rows]), values[layout.rows].astype(float)
    is_level, keys = typed.are("category", "boolean"), found.key_columns(typed)
    varies = np.fmax.reduce(cells) > np.fmin.reduce(cells)
    columns = [j for j in np.flatnonzero(varies).tolist() if j not in keys]
    most = min(max(_FITTED_CELLS // len(varies), _FEWEST_FITTED_ROWS), _MOST_FITTED_ROWS)
    sample = layout.sample(most)
    panel = Panel(
        groups=found.groups,
        time=found.time,
        past_only=past_only,
        origin=origin,
        step=step,
        codes=found.codes,
        times=times,
        values=values,
        processes={j: Process.fit(cells[:, j], layout, sample) for j in columns if not is_level[j]},
        indicators=tuple(_indicators(cells, [j for j in columns if is_level[j]])),
    )
    signals = panel.signals(layout, cells)
    models: dict[int, Quantity | State] = {j: State() for j in columns}
    for k, (j, process) in enumerate(panel.processes.items()):
        if not layout.is_constant(cells[:, j]):
            models[j] = Quantity.fit(signals, k, process, sample)
    panel = replace(panel, models=models)
    trials = held_out_errors(panel, layout, cells, is_level, resources.rng("panel"))
    # Where times mostly repeat, a group may be a plain category, such as a district.
    has_owner = any(is_owner_name(key.name) for key in found.groups.keys)
    is_loose = not has_owner and len(columns) > 1 and bool(np.mean(layout.gaps == 0) > 0.5)
    are_named = is_named(group) or is_named(time)
    panel = _with_gaining(panel, trials, is_level, are_named, has_owner, is_loose)
    if panel.models or are_named or has_owner:
        few = {j for j in columns if is_level[j] and np.nanmax(cells[:, j]) < _MOST_INDICATORS}
        owners = enumerate(signals.owners.tolist())
        alike = {j for k, j in owners if j in few and _is_alike(signals, k)}
        lasting = panel.models.keys() if panel.time else set()  # These are carried on instead.
        panel = replace(panel, clustered=tuple(sorted(alike - lasting)))
    return panel if panel.models or panel.clustered else None


def _is_alike(signals: Signals, k: int) -> bool:
    """Whether a signal varies within groups, and is plainly like that in the row before."""
    layout, scores = signals.layout, signals.scores[:, k]
    before = layout.before(~np.isnan(scores))
    products = np.nan_to_num(scores * scores[before])[before >= 0]
    return bool(products.sum() > _PLAIN * np.linalg.norm(products)) and not layout.is_constant(
        scores
    )


def _indicators(cells: np.ndarray, columns: list[int]) -> Iterator[tuple[int, int]]:
    for j in columns:
        levels, counts = np.unique(cells[~np.isnan(cells[:, j]), j], return_counts=True)
        yield from ((j, int(level)) for level in levels[np.argsort(-counts)[1:_MOST_INDICATORS]])


def _with_gaining(
    panel: Panel,
    trials: dict[int, np.ndarray],
    is_level: np.ndarray,
    are_named: bool,
    has_owner: bool,
    is_loose: bool,
) -> Panel:
    """Calibrate the models, and drop those that do not beat the row alone."""
    models, errors, ratios = dict(panel.models), {}, {}
    for j, (own, other, *rivals) in trials.items():
        if isinstance(model := models[j], Quantity):
            models[j] = model.widened(other)
        else:
            by_vote = bool(panel.time is None or other.mean() < own.mean())
            own = other if by_vote else own
            models[j] = State(by_vote, float(np.mean(own > 0)), float(np.mean(own**2)))
        errors[j] = float(own.mean() if is_level[j] else np.hypot.reduce(own) / np.sqrt(len(own)))
        best = min(rival.mean() for rival in rivals)
        ratios[j] = own.mean() / best if best else 1.0
    contested = []
    if not panel.past_only:
        is_real = are_named or has_owner or min(ratios.values(), default=1) < _CLEAR_GAIN
        # Where too little is observed to hold any out, keys that were named are trusted.
        models = {
            j: m for j, m in models.items() if is_real and ratios.get(j, not are_named) < _GAIN
        }
        close = [j for j in models if ratios.get(j, 0) > _DECISIVE_GAIN]
        models = {j: model for j, model in models.items() if not (is_level[j] and j in close)}
        contested = [j for j in close if j in models and _row_tells_more(panel, trials[j])]
        if is_loose:
            contested = [j for j, model in models.items() if isinstance(model, Quantity)]
    errors = {j: error for j, error in errors.items() if j in models}
    return replace(panel, models=models, errors=errors, contested=tuple(contested))


def _row_tells_more(panel: Panel, trial: np.ndarray) -> bool:
    """Whether a row holds more than a regression on a few of its columns takes from it."""
    linear, local = trial[-2:].mean(axis=1)
    is_wide = len(panel.processes) + len(panel.indicators) > 2 * MOST_FEATURES
    return is_wide or bool(local < _CLEAR_GAIN * linear)
