"""Multiple imputation: the draws beside those of R's mice, and the cover of pooled intervals."""

import shutil
import subprocess
import time

import numpy as np

import kernmend as km
from workloads.draws import ANALYSES, draw_cases, draw_scores, mice_draws, regression_case

from .common import huge, reads, slow


def own_draws(X):
    start = time.process_time()
    draws = km.multiple_impute(X, 5, n_threads=1)
    return draws, time.process_time() - start


def mean_scores(draw):
    """Return the energy statistic, the CRPS and the processor seconds, as means over the tables."""
    found = []
    for _, X, full in draw_cases():
        draws, seconds = draw(X)
        found.append([*draw_scores(draws, X, full), seconds])
    return dict(zip(Draws.params, np.mean(found, axis=0).tolist(), strict=True))


def pooled_results(analysis, n_seeds=200, m=20):
    """Return the mean estimate, and the share of the 95% intervals that cover the truth."""
    (table, estimate, truth), found = ANALYSES[analysis], []
    for seed in range(n_seeds):
        draws = km.multiple_impute(table(seed), m, random_state=seed)
        pooled = km.pool(*zip(*map(estimate, draws), strict=True))
        lower, upper = pooled.conf_int()
        found.append([pooled.estimate, lower <= truth <= upper])
    return dict(zip(["estimate", "cover"], np.mean(found, axis=0).tolist(), strict=True))


def has_mice():
    command = ["Rscript", "-e", "loadNamespace('mice'); loadNamespace('rpart')"]
    return shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode


@reads("uci")
class Draws:
    params, param_names, timeout = ["energy", "CRPS", "seconds"], ["score"], 300

    @slow
    def track_five_draws(self, score):
        return mean_scores(own_draws)[score]


@reads("uci")
class Mice:
    params, param_names, timeout = Draws.params, ["score"], 900

    def setup(self, score):
        if not has_mice():
            raise NotImplementedError("R's mice is not installed")

    @huge
    def track_own_over_mice(self, score):
        return mean_scores(own_draws)[score] / mean_scores(mice_draws)[score]


class Intervals:
    params, param_names = [list(ANALYSES), ["estimate", "cover"]], ["analysis", "score"]
    timeout = 900

    @huge
    def track_pooled(self, analysis, score):
        return pooled_results(analysis)[score]


class Speed:
    def setup(self):
        self.X = regression_case(0)

    def time_twenty_draws(self):
        km.multiple_impute(self.X)
