"""What it means to run and to evaluate a method, and how that goes for affinities."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from kernmend._api.affinity import ESTIMATORS, affinity
from kernmend._api.compare.reference import reference_affinity
from kernmend._core.options import check_choice
from kernmend._models.latent.predictor import fit_predictor, sample_rows
from kernmend._repair.solving.solvers import method_names
from kernmend._similarity.metrics import METRICS, Metric, MetricName
from kernmend._similarity.model.quantiles import row_quantiles
from kernmend._tables.holdout import Holdout
from kernmend._tables.table import Table

Method = Callable[[Any], Any]
Methods = Sequence[str] | Mapping[str, Mapping[str, Any] | Method] | None


@dataclass(frozen=True)
class Split(Holdout):
    """The compared rows, and the cells among them that the methods do not get to see."""

    share: float

    def reference(
        self, unit: np.ndarray | float, metric: Metric, seed: int, n_threads: int
    ) -> np.ndarray:
        """Return the reference affinity of `values / unit`."""
        values = row_quantiles(Table(self.values)).values if metric.is_ranked else self.values
        values = values.astype(np.float64) / unit
        training = np.where(self.hidden, np.nan, values)
        binary = bool(np.isin(training[~np.isnan(training)], (0, 1)).all())
        predictor = fit_predictor(training[sample_rows(training, seed)], binary, seed, n_threads)
        guess = predictor.expected(training, n_threads)[0]
        if metric.is_mixed:  # A category's guess is a code.
            guess = np.where(np.any(training % 1 > 0, axis=0), guess, guess.round())
        return reference_affinity(values, self.hidden, self.share, guess, metric)


@dataclass(frozen=True)
class Evaluation:
    error: float
    row_errors: np.ndarray
    similarities: np.ndarray


class AffinityTask:
    """Inner products are scored in units of the mean squared row length."""

    def __init__(self, values: np.ndarray, metric: MetricName, gamma: float | None) -> None:
        self.metric, self.gamma, self.unit = metric, gamma, 1.0
        self.shape = len(values), len(values)
        self.defaults, self.names = list(ESTIMATORS), (*ESTIMATORS, *method_names())
        record = METRICS[metric]
        has_units = not (record.is_binary or record.is_mixed or record.is_ranked)
        if gamma is not None:
            self.unit = 1 / np.sqrt(gamma)
        elif has_units and (peak := float(np.nanmax(np.abs(values)))):
            self.unit = peak * np.sqrt(np.nanmean((values / peak) ** 2) * values.shape[1])

    def options_for(self, name: str) -> dict[str, Any]:
        if name in ESTIMATORS:
            return {"estimator": name}
        return {"estimator": "calibrated", "method": name}

    def run(
        self, training: np.ndarray, options: Mapping[str, Any], seed: int, n_threads: int
    ) -> Any:
        if "standardize" in options:
            raise ValueError("standardize would change what is estimated: pass a standardised X")
        common = {"gamma": self.gamma, "random_state": seed, "n_threads": n_threads}
        return affinity(cast(Any, Table(training)), self.metric, **{**common, **options})

    def reference(self, split: Split, seed: int, n_threads: int) -> np.ndarray:
        return split.reference(self.unit, METRICS[self.metric], seed, n_threads)

    def evaluate(self, result: np.ndarray, split: Split, reference: np.ndarray) -> Evaluation:
        """An undefined pair counts as the mean of the defined ones."""
        if METRICS[self.metric].diagonal is None:
            result /= self.unit**2
        np.fill_diagonal(result, np.nan)
        undefined = np.isnan(result)
        result[undefined] = 0 if undefined.all() else np.nanmean(result)
        squares = (result - reference) ** 2
        np.fill_diagonal(squares, 0)
        row_errors = squares.sum(axis=1) / (len(result) - 1)
        return Evaluation(float(row_errors.mean()), row_errors, result)


def resolve_methods(methods: Methods, task: Any) -> dict[str, Mapping[str, Any] | Method]:
    """Return each method's options, or its function."""
    if methods is None:
        methods = task.defaults
    if isinstance(methods, str) or not isinstance(methods, Sequence | Mapping):
        raise TypeError(f"methods must be a list of names or a dict; got {methods!r}")
    if len(methods) == 0:
        raise ValueError("methods is empty")
    if not isinstance(methods, Mapping):
        return {n: task.options_for(check_choice("Each method", n, task.names)) for n in methods}
    for name, method in methods.items():
        if not isinstance(name, str) or not (callable(method) or isinstance(method, Mapping)):
            raise TypeError(
                f"methods must map names to options or functions; got {name!r}: {method!r}"
            )
        if isinstance(method, Mapping) and (taken := {"metric", "gamma", "between"} & set(method)):
            raise ValueError(f"{min(taken)} must be the same for all methods: pass it to compare")
    return dict(methods)
