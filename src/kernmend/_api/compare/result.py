"""The ranked table that `compare` returns."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from kernmend._core.errors import import_optional
from kernmend._tables.containers import Labels, build_container


@dataclass(frozen=True)
class Score:
    """One method's means over the repeats.

    Attributes
    ----------
    error, spread : float
        The error and its standard deviation over the repeats (NaN for one repeat). For imputers
        it is the RMSE on the hidden cells. For affinities it is the mean squared difference from
        a noisy reference, which exceeds the true error by about the same amount for every method.
    behind, behind_spread : float
        The error less that of the best method on the same hidden cells, and its standard
        deviation. The shared noise cancels here.
    recall : float
        The share of each row's nearest neighbours in the reference that the method also finds.
    seconds : float
    accuracy : float or None
        The share of labelled rows whose nearest labelled neighbour has the same label.
    """

    error: float
    spread: float
    behind: float
    behind_spread: float
    recall: float
    seconds: float
    accuracy: float | None


@dataclass(frozen=True)
class Run:
    """One method on one set of hidden cells."""

    error: float
    row_errors: np.ndarray
    recall: float
    seconds: float
    accuracy: float | None


class Comparison:
    """Methods ranked by their error. Printing it shows the table.

    Attributes
    ----------
    task : {"affinity", "impute"}
    best : str
        The name of the method with the lowest error.
    scores : dict of str to Score
        By method name, best first.
    rows : ndarray of int
        The positions in the input of the rows (or columns) that were compared.
    labels : sequence or None
        Their labels, if the input had any.
    row_errors : array or frame of shape (len(rows), len(scores))
        Each row's mean squared error by method, in the order of `scores` and in the container
        that came in. NaN for a row that never had a cell hidden from an imputer.
    """

    def __init__(
        self,
        task: str,
        title: str,
        runs: dict[str, list[Run]],
        rows: np.ndarray,
        labels: Labels,
        container: str,
    ) -> None:
        self.task, self._title, self.rows, self.labels = task, title, rows, labels
        errors = {name: np.array([run.error for run in each]) for name, each in runs.items()}
        ranking = sorted(runs, key=lambda name: errors[name].mean())
        self.best = ranking[0]
        self.scores = {name: _summary(runs[name], errors[self.best]) for name in ranking}
        by_row = [_mean_of_known([run.row_errors for run in runs[name]]) for name in ranking]
        self.row_errors = build_container(container, np.column_stack(by_row), labels, ranking)

    def to_frame(self) -> Any:
        """Return the scores as a pandas frame with one row per method, best first."""
        pandas = import_optional("pandas", "cli")
        index = pandas.Index(list(self.scores), name="method")
        frame = pandas.DataFrame([asdict(score) for score in self.scores.values()], index)
        return frame if self._has_accuracy else frame.drop(columns="accuracy")

    @property
    def _has_accuracy(self) -> bool:
        return self.scores[self.best].accuracy is not None

    def __repr__(self) -> str:
        header = ["method", "error", "behind best", "recall", "seconds", "accuracy"]
        lines = [header] + [
            [
                name,
                _with_spread(score.error, score.spread),
                "-" if name == self.best else _with_spread(score.behind, score.behind_spread),
                f"{score.recall:.3f}",
                f"{score.seconds:.2f}",
                f"{score.accuracy or 0:.3f}",
            ]
            for name, score in self.scores.items()
        ]
        shown = len(header) if self._has_accuracy else -1
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)][:shown]
        table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join([self._title, *table])


def _summary(runs: list[Run], best_errors: np.ndarray) -> Score:
    errors = np.array([run.error for run in runs])
    accuracies = [run.accuracy for run in runs if run.accuracy is not None]
    return Score(
        *_mean_and_spread(errors),
        *_mean_and_spread(errors - best_errors),
        recall=float(np.mean([run.recall for run in runs])),
        seconds=float(np.mean([run.seconds for run in runs])),
        accuracy=float(np.mean(accuracies)) if accuracies else None,
    )


def _mean_and_spread(values: np.ndarray) -> tuple[float, float]:
    if len(values) < 2:
        return float(values[0]), np.nan
    deviations = values - values.mean()
    return float(values.mean()), float(np.hypot.reduce(deviations) / np.sqrt(len(values) - 1))


def _mean_of_known(repeats: list[np.ndarray]) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nansum(repeats, axis=0) / np.sum(~np.isnan(repeats), axis=0)


def _with_spread(value: float, spread: float) -> str:
    return f"{value:.4g}" + ("" if np.isnan(spread) else f" +- {spread:.2g}")
