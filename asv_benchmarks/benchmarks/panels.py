"""Fills of tables with groups and time, beside straight lines, and the cost of looking for them."""

from functools import partial

import numpy as np

import kernmend as km
import workloads
from kernmend._core.resources import Resources
from kernmend._models.panel.fitting import fit_panel
from kernmend._models.rules.search import find_rules
from kernmend._tables.kinds import as_typed_table
from workloads.panels import KEYS, drifting, interpolated, panel, panel_case, panel_error

from .common import huge, reads, slow, timed


def error_over_interpolation(name, holes):
    full, group, time = panel(name)
    X, measured = panel_case(full, group, time, holes)
    line = interpolated(X, group, time, measured)
    return panel_error(km.impute(X), X, full, measured) / panel_error(line, X, full, measured)


@reads("panels")
class Panels:
    params, param_names = [list(KEYS), ["cells", "gaps", "last"]], ["table", "holes"]

    @slow
    def track_error_over_interpolation(self, name, holes):
        return error_over_interpolation(name, holes)

    @slow
    def track_coverage(self, name, holes):
        full, group, time = panel(name)
        X, measured = panel_case(full, group, time, holes)
        filled, std = km.impute(X, return_std=True)
        inside = (filled[measured] - full[measured]).abs() <= 1.96 * std[measured]
        return float(inside.to_numpy()[X[measured].isna()].mean())


@reads("panels")
class AllPanels:
    @slow
    def track_mean_error_over_interpolation(self):
        return float(np.mean([error_over_interpolation(name, "cells") for name in KEYS]))


class Speed:
    params, param_names = ["kernmend", "straight lines"], ["filler"]

    def setup(self, filler):
        self.X, self.measured = panel_case(drifting(50, 40), "unit", "day")

    def time_fill(self, filler):
        if filler == "kernmend":
            km.impute(self.X)
        else:
            interpolated(self.X, "unit", "day", self.measured)


class Growth:
    params, param_names = ["groups", "steps"], ["ten times the"]

    @slow
    def track_time_ratio(self, more):
        shapes = (100, 100), (1000, 100) if more == "groups" else (100, 1000)
        tables = [panel_case(drifting(*shape), "unit", "day")[0] for shape in shapes]
        small, large = (timed(partial(km.impute, X), 2)[0] for X in tables)
        return large / small


@reads("uci", "adult")
class WithoutTime:
    """The default against a call that looks for no group and no time."""

    timeout = 600

    def setup(self):
        self.tables = [X for _, X, _ in workloads.numeric_cases()] + [workloads.adult()[0]]

    @huge
    def track_time_ratio(self):
        def fill_all(**keys):
            return timed(lambda: [km.impute(X, **keys) for X in self.tables], 2)[0]

        return fill_all() / fill_all(group=None, time=None)

    @huge
    def track_tables_filled_otherwise(self):
        fills = ((km.impute(X), km.impute(X, group=None, time=None)) for X in self.tables)
        return sum(not np.array_equal(*pair) for pair in fills)


class Search:
    """What looking costs where there is nothing to find."""

    params, param_names = ["30x5", "5000x50", "200x5000"], ["shape"]

    def setup(self, shape):
        rng = np.random.default_rng(0)
        full = rng.standard_normal(tuple(map(int, shape.split("x"))))
        self.typed = as_typed_table(workloads.hide(full, 0.9, rng))

    def time_keys(self, shape):
        fit_panel(self.typed, self.typed.table.values, Resources.of())

    def time_rules(self, shape):
        find_rules(self.typed, self.typed.table.values)
