"""The calibration paper's experiments. Methods in capitals are the paper's, the others ours."""

import time
import warnings
from collections.abc import Iterator

import numpy as np
from scipy import special

import kernmend as km
from kernmend._similarity.metrics import MetricName
from reproduce.data import Library, Sample, sample
from reproduce.report import Panel
from reproduce.settings import Settings
from workloads import msd
from workloads import nearest_neighbour_accuracy as accuracy
from workloads import shared_feature_affinity as similarity

_METRICS: dict[str, MetricName] = {"MNIST": "cosine", "DNA": "jaccard"}
# The paper stops on the MSD, which has levelled off at this change per round.
_BLOCKS = {"n_blocks": 8, "tol": 4e-3}
_EM_COMPONENTS, _EM_STEPS = 20, 30
_CALIBRATORS: dict[str, dict] = {
    # The paper's own time estimates allow it 50 iterations.
    "SVDCAL": {"method": "dykstra", "max_iter": 50},
    "CYCLIC": {"method": "cyclic", **_BLOCKS},
    "PARALLEL": {"method": "parallel", **_BLOCKS},
}
_OURS: dict[str, dict] = {name: {"estimator": name} for name in ("calibrated", "model")}


def mixture_fill(X: np.ndarray) -> np.ndarray:
    """Fill a binary table with its expectation under a Bernoulli mixture, fitted by EM.

    The Gaussian EM of `km.impute` would take most of the run's time on 784 columns.
    """
    ones, zeros = (X == 1).astype(np.float64), (X == 0).astype(np.float64)
    shares = np.random.default_rng(0).dirichlet(np.ones(_EM_COMPONENTS), len(X))
    overall = (ones.sum(axis=0) + 0.5) / (ones.sum(axis=0) + zeros.sum(axis=0) + 1)
    for _ in range(_EM_STEPS):
        chances = (shares.T @ ones + overall) / (shares.T @ (ones + zeros) + 1)
        evidence = ones @ np.log(chances).T + zeros @ np.log1p(-chances).T
        shares = special.softmax(evidence + np.log(shares.sum(axis=0) + 1), axis=1)
    return np.where(np.isnan(X), shares @ chances, X)


def uncalibrated(X: np.ndarray, metric: MetricName) -> np.ndarray:
    """Return the pairwise estimate, with 0 for the undefined pairs."""
    return np.nan_to_num(km.affinity(X, metric, estimator="pairwise").matrix)


def msd_1000(matrix: np.ndarray, truth: np.ndarray) -> float:
    return 1000 * msd(matrix, truth)


def _estimates(
    X: np.ndarray, metric: MetricName, settings: Settings
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each method's matrix; kNN yields one for each k."""
    yield "ZERO", similarity(km.impute(X, "zero"), metric)
    for k in settings.donor_counts:
        yield "kNN", similarity(km.impute(X, "knn", n_neighbors=k, standardize=False), metric)
    yield "EM", similarity(mixture_fill(X), metric)
    yield "NOCAL", uncalibrated(X, metric)
    for name, options in {**_CALIBRATORS, **_OURS}.items():
        with warnings.catch_warnings():
            if "max_iter" in options:
                warnings.simplefilter("ignore", km.ConvergenceWarning)
            matrix = km.affinity(X, metric, **options).matrix
        yield name, matrix


def _panel_pair(title: str, x_name: str, xs: list[float]) -> tuple[Panel, Panel]:
    errors = Panel(f"{title}: MSD x 1000", x_name, xs, ".3g", "y")
    return errors, Panel(f"{title}: accuracy", x_name, xs)


def affinities(library: Library, settings: Settings) -> Iterator[Panel]:
    """Error and accuracy against the observed ratio"""
    for source in library.available(*_METRICS):
        data, metric = sample(source, settings.size), _METRICS[source]
        title = f"{source}, {metric}, n = {len(data.values):,}"
        errors, accuracies = _panel_pair(title, "observed", list(settings.ratios))
        truth = similarity(data.values, metric)
        for ratio in settings.ratios:
            print(f"{title}, {ratio:.0%} observed", flush=True)
            scores: dict[str, list[tuple[float, float]]] = {}
            for name, matrix in _estimates(data.hidden(ratio), metric, settings):
                score = msd_1000(matrix, truth), accuracy(matrix, data.labels)
                scores.setdefault(name, []).append(score)
            # As in the paper, kNN is given its best k in hindsight.
            for name, tries in scores.items():
                errors.add(name, min(error for error, _ in tries))
                accuracies.add(name, max(hits for _, hits in tries))
            accuracies.add("complete data", accuracy(truth, data.labels))
        yield from (errors, accuracies)


def convergence(library: Library, settings: Settings) -> Iterator[Panel]:
    """The block methods, round by round"""
    variants = {
        "CYCLIC": _CALIBRATORS["CYCLIC"],
        "PARALLEL": _CALIBRATORS["PARALLEL"],
        "PARALLEL, plain average": {
            **_CALIBRATORS["PARALLEL"],
            "method_options": {"extrapolate": False},
        },
    }
    shown = sorted(
        {r for r in (0, 1, 2, 3, 5, 10, 20, 30) if r < settings.rounds} | {settings.rounds}
    )
    for source in library.available("MNIST"):
        data = sample(source, settings.size)
        for ratio in (0.2, 0.8):
            errors, accuracies = _panel_pair(f"MNIST, {ratio:.0%} observed", "round", [*shown])
            start = uncalibrated(data.hidden(ratio), "cosine")
            for name, options in variants.items():
                for error, hits in _by_round(data, start.copy(), shown, options):
                    errors.add(name, error)
                    accuracies.add(name, hits)
            yield from (errors, accuracies)


def _by_round(
    data: Sample, matrix: np.ndarray, rounds: list[int], options: dict
) -> list[tuple[float, float]]:
    """Calibrate `matrix` in place, and score it after each of the given rounds."""
    truth = similarity(data.values, "cosine")
    scores = []

    def record(iteration: int) -> None:
        if iteration in rounds:
            scores.append((msd_1000(matrix, truth), accuracy(matrix, data.labels)))

    record(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", km.ConvergenceWarning)  # the rounds are fixed on purpose
        km.calibrate(
            matrix,
            lower=-1,
            upper=1,
            overwrite=True,
            max_iter=rounds[-1],
            callback=lambda step: record(step.iteration),
            **{**options, "tol": 1e-12},
        )
    # A run that stops early has reached a fixed point.
    return scores + scores[-1:] * (len(rounds) - len(scores))


def timing(library: Library, settings: Settings) -> Iterator[Panel]:
    """Time against the number of rows"""
    for source in library.available("MNIST"):
        most = len(sample(source, 2 * settings.size).values)
        sizes = sorted({min(settings.size * k // 4, most) for k in (1, 2, 4, 8)})
        panel = Panel("MNIST, 30% observed: seconds", "n", [*sizes], ".2f", "xy")
        for n in sizes:
            X = sample(source, n).hidden(0.3)
            for name, options in {**_CALIBRATORS, **_OURS}.items():
                start = time.perf_counter()
                km.affinity(X, "cosine", **options)
                panel.add(name, time.perf_counter() - start)
        yield panel
