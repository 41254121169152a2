"""The fitted model: accuracy, time beside its peers, and where it loses against calibration."""

import warnings
from functools import partial

import numpy as np
from scipy import special
from sklearn.datasets import load_iris
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics import pairwise_kernels

import kernmend as km
import workloads

from .common import huge, reads, slow, timed, unit_g


def model(X, metric="cosine"):
    return km.affinity(X, metric, estimator="model")


def estimated(X, metric, estimator, gamma):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", km.DataWarning)
        matrix = km.affinity(X, metric, estimator=estimator, gamma=gamma).matrix
    return np.nan_to_num(matrix, nan=np.nanmean(matrix))


def recall(estimate, truth, k=10):
    found, wanted = (np.argsort(np.eye(len(m)) * 9 - m, axis=1)[:, :k] for m in (estimate, truth))
    return float(np.mean((found[:, :, None] == wanted[:, None]).any(axis=2)))


def off_diagonal_error(estimate, truth):
    squares = (np.asarray(estimate) - truth) ** 2
    np.fill_diagonal(squares, 0)
    return float(squares.mean(dtype=np.float64))


class Small:
    def setup(self):
        rng = np.random.default_rng(0)
        full = rng.standard_normal((1000, 5)) @ rng.standard_normal((5, 60))
        full += rng.standard_normal(full.shape)
        self.X = np.where(rng.random(full.shape) < 0.4, full, np.nan)

    def time_model(self):
        model(self.X)

    def peakmem_model(self):
        model(self.X)


@reads("mnist", "dna")
class Targets:
    CASES = {
        "mnist(10000, 0.3)": ("mnist", (10_000, 0.3), "cosine"),
        "mnist(10000, 0.1)": ("mnist", (10_000, 0.1), "cosine"),
        "mnist(2000, 0.3)": ("mnist", (2000, 0.3), "cosine"),
        "dna(0.3)": ("dna", (0.3,), "jaccard"),
    }
    params = list(CASES)
    param_names = ["case"]
    timeout = 300

    def measure(self, case):
        loader, arguments, metric = self.CASES[case]
        X, full, labels = getattr(workloads, loader)(*arguments)
        return model(X, metric).matrix, full, labels, metric

    @slow
    def track_msd_1000(self, case):
        matrix, full, _, metric = self.measure(case)
        return 1000 * workloads.msd(matrix, km.affinity(full, metric, estimator="pairwise").matrix)

    @slow
    def track_accuracy(self, case):
        matrix, _, labels, _ = self.measure(case)
        return workloads.nearest_neighbour_accuracy(matrix, labels)


@reads("mnist")
class Speed:
    timeout = 600

    def seconds(self, n):
        X = workloads.mnist(n, 0.3)[0]
        return timed(lambda: model(X))[0]

    @slow
    def track_10000_rows_in_g(self):
        return self.seconds(10_000) / unit_g(10_000)

    @huge
    def track_70000_over_10000_rows(self):
        return self.seconds(70_000) / self.seconds(10_000)


def through_knn_imputer(X, options):
    return pairwise_kernels(KNNImputer().fit_transform(X), **options)


def through_model(X, options, estimator):
    return km.affinity(X, estimator=estimator, **options).matrix


@reads("mice", "lung", "voice", "dna", "uci")
class Board:
    """Forty real cases, beside `KNNImputer` and a kernel."""

    params = ["auto", "model"], ["time ratio", "msd ratio", "recall"]
    param_names = ["estimator", "figure"]
    timeout = 300

    def figures(self, estimator):
        found, ways = [], (partial(through_model, estimator=estimator), through_knn_imputer)
        for _, X, options, truth in workloads.board():
            runs = (timed(partial(way, X, options)) for way in ways)
            found.append([(took, *workloads.kernel_scores(K, truth)) for took, K in runs])
        (seconds, errors, recalls), (peer_seconds, peer_errors, _) = np.transpose(found, (1, 2, 0))
        return {
            "time ratio": seconds.sum() / peer_seconds.sum(),
            "msd ratio": np.exp(np.log(errors / peer_errors).mean()),
            "recall": recalls.mean(),
        }

    @slow
    def track_figure(self, estimator, figure):
        return self.figures(estimator)[figure]


class FactorTable:
    params, param_names = ["auto", "model"], ["estimator"]

    def setup(self, estimator):
        self.X, self.full = workloads.factor_table(5000)
        self.options = workloads.median_rbf(self.full)

    @slow
    def track_5000_rows_over_knn_imputer(self, estimator):
        own = timed(partial(through_model, self.X, self.options, estimator))[0]
        return own / timed(partial(through_knn_imputer, self.X, self.options))[0]

    @slow
    def track_5000_rows_msd_1000(self, estimator):
        truth = workloads.kernel(self.full, **self.options)
        return 1000 * np.mean((through_model(self.X, self.options, estimator) - truth) ** 2)


class TinyTable:
    params, param_names = ["impute", "neighbors", "affinity"], ["function"]

    def track_30_rows_over_iterative_imputer(self, function):
        X = workloads.factor_table(30, 5)[0]
        jobs = getattr(km, function), IterativeImputer().fit_transform
        own, peer = (timed(partial(job, X), 3)[0] for job in jobs)
        return own / peer


class OneFit:
    """Four answers from one fit, and from the four functions."""

    params, param_names = ["one fit", "apart"], ["way"]

    @slow
    def track_seconds(self, way):
        X = workloads.factor_table(5000)[0]

        def together():
            fitted = km.fit(X)
            return fitted.impute(), fitted.neighbors(), fitted.affinity(), fitted.cluster(5)

        def apart():
            return km.impute(X), km.neighbors(X), km.affinity(X), km.cluster(X, 5)

        return timed(together if way == "one fit" else apart)[0]


def situation(name):
    """Return an incomplete table and the complete one."""
    rng = np.random.default_rng(0)
    chance = 0.5
    if name == "binary noise":
        full = 1.0 * (rng.random((1000, 300)) < 0.2)
    elif name == "real noise":
        full = rng.standard_normal((1000, 300))
    elif name == "near-duplicate pairs":
        full = np.repeat(rng.standard_normal((100, 2000)), 2, axis=0)
        full += 0.3 * rng.standard_normal(full.shape)
        chance = 0.8
    elif name == "iris, rbf":
        full, chance = load_iris().data, 0.3
    elif name.startswith("mice"):
        full = workloads.table("mice")[0]
        full = full[~np.isnan(full).any(axis=1)]
        full = (full - full.mean(axis=0)) / full.std(axis=0)
        chance = {
            "mice": 0.5,
            "mice, high values missing": special.expit(-2 * full),
            "mice, extremes missing": special.expit(4 * (0.65 - np.abs(full))),
        }[name]
    else:
        _, full, labels = workloads.mnist(1000, 1.0)
        halves = (np.arange(784) < 392) == (labels[:, None] < 5)
        chance = {
            "digits": 0.5,
            "digits, by class": np.where(halves, 0.85, 0.15),
            "digits, ink missing": np.where(full > 0, 0.25, 0.55),
            "digits, blanks missing": np.where(full > 0, 0.9, 0.45),
        }[name]
    return np.where(rng.random(full.shape) < chance, full, np.nan), full


@reads("mnist", "mice")
class AgainstCalibration:
    """On data without structure and on cells that are not missing at random."""

    params = (
        [
            "binary noise",
            "real noise",
            "near-duplicate pairs",
            "iris, rbf",
            "digits",
            "digits, by class",
            "digits, ink missing",
            "digits, blanks missing",
            "mice",
            "mice, high values missing",
            "mice, extremes missing",
        ],
        ["pairwise", "calibrated", "model"],
    )
    param_names = ["situation", "estimator"]

    def matrices(self, name, estimator):
        X, full = situation(name)
        metric = "rbf" if name.endswith("rbf") else "cosine"
        truth = km.affinity(full, metric, estimator="pairwise")
        return estimated(X, metric, estimator, truth.gamma), truth.matrix

    @slow
    def track_msd_1000(self, name, estimator):
        return 1000 * off_diagonal_error(*self.matrices(name, estimator))

    @slow
    def track_recall_of_10_neighbours(self, name, estimator):
        return recall(*self.matrices(name, estimator))


@reads("mnist", "dna", "mice", "voice", "lung")
class CompareAgreesWithTheTruth:
    """`compare` sees only the incomplete table; the truth is measured on the complete one."""

    params = (["mnist", "dna", "mice", "voice", "lung", "noise", "twins", "iris"], [0.3, 0.8])
    param_names = ["data", "observed"]
    timeout = 120

    def complete_table(self, name):
        if name == "mnist":
            return workloads.mnist(500, 1.0)[1], "cosine"
        if name == "dna":
            return workloads.dna(1.0)[1][:500], "jaccard"
        if name == "twins":
            return situation("near-duplicate pairs")[1], "cosine"
        if name == "iris":
            return load_iris().data, "rbf"
        if name == "noise":
            return np.random.default_rng(1).standard_normal((500, 200)), "inner"
        full = workloads.table(name)[0]
        full = full[~np.isnan(full).any(axis=1)]
        full = (full - full.mean(axis=0)) / full.std(axis=0)
        return full, {"mice": "pearson", "voice": "rbf", "lung": "cosine"}[name]

    def rankings(self, name, observed):
        """Return the comparison, and each estimator's true error on the same table."""
        full, metric = self.complete_table(name)
        X = workloads.hide(full, observed, np.random.default_rng(0))
        truth = km.affinity(full, metric, estimator="pairwise")
        methods = ["pairwise", "calibrated", "model"]
        comparison, errors = km.compare(X, methods=methods, metric=metric, gamma=truth.gamma), {}
        for estimator in comparison.scores:
            matrix = estimated(X, metric, estimator, truth.gamma)
            errors[estimator] = off_diagonal_error(matrix, truth.matrix)
        return comparison, errors

    @slow
    def track_same_ranking(self, name, observed):
        comparison, errors = self.rankings(name, observed)
        return int(list(comparison.scores) == sorted(errors, key=errors.get))
