"""`kernmend demo`: hide most pixels of scikit-learn's digits, and see what can be recovered."""

import time
import warnings
from typing import Any

import numpy as np

import kernmend as km
from kernmend._api.affinity import EstimatorName
from kernmend._core.errors import import_optional
from kernmend._core.options import as_generator
from kernmend.cli.console import Console
from kernmend.cli.destinations import Picture

_ROW = "{:<34}{:>20}{:>16}{:>10}"
_ESTIMATORS: dict[EstimatorName, str] = {
    "pairwise": "before: shared pixels only",
    "auto": "after: auto (the default)",
    "calibrated": "after: calibrated",
}


def demo(arguments: dict[str, Any], console: Console) -> None:
    """Print the error and the nearest-neighbour accuracy of each estimate."""
    hidden = arguments.get("hidden", 0.7)
    if not 0 <= hidden < 1:
        raise ValueError(f"--hidden must be at least 0 and below 1; got {hidden}")
    picture = Picture(arguments["plot"]) if "plot" in arguments else None
    pixels, digits = import_optional("sklearn.datasets", "sklearn").load_digits(return_X_y=True)
    pixels = pixels.astype(np.float32)
    is_hidden = as_generator(arguments.get("random_state")).random(pixels.shape) < hidden
    incomplete = np.where(is_hidden, np.nan, pixels)
    truth = km.affinity(pixels, estimator="pairwise").matrix

    print(
        f"Cosine affinities of {len(pixels):,} handwritten digits, {hidden:.0%} of pixels hidden\n"
    )
    print(_ROW.format("", "mean square error", "1-NN accuracy", "seconds"))
    results = {}
    for estimator, title in _ESTIMATORS.items():
        start = time.perf_counter()
        # Among 1.6 million pairs a few share no inked pixel; here that is expected.
        with warnings.catch_warnings(action="ignore", category=km.DataWarning):
            results[estimator] = km.affinity(incomplete, estimator=estimator)
            matrix = np.nan_to_num(
                results[estimator].matrix, nan=np.nanmean(results[estimator].matrix)
            )
        seconds = time.perf_counter() - start
        error = np.mean((matrix - truth) ** 2, dtype=np.float64)
        print(
            _ROW.format(title, f"{error:.5f}", f"{_accuracy(matrix, digits):.1%}", f"{seconds:.2f}")
        )
    print(_ROW.format("nothing hidden", "0", f"{_accuracy(truth, digits):.1%}", "").rstrip())
    calibrated = results["calibrated"]
    surely = "at least" if calibrated.gain_certified else "about"
    print(
        "\nAuto trusts a model of the pixels. Calibration assumes nothing, and has a guarantee:\n"
        "it is no further from the truth than the estimate before it. Without seeing the truth,\n"
        f"it reports that the error fell by {surely} {(calibrated.gain or 0) / truth.size:.5f}."
    )
    if picture:
        with picture.panels(2) as (left, right):
            picture.plot.spectrum(results["pairwise"], calibrated, ax=left)
            picture.plot.convergence(calibrated, ax=right)


def _accuracy(affinity: np.ndarray, labels: np.ndarray) -> float:
    """Return how often a row's most similar other row has the same label."""
    others = np.where(np.eye(len(labels), dtype=bool), -np.inf, affinity)
    return float(np.mean(labels[others.argmax(axis=1)] == labels))
