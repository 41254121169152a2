"""Every kind of object that a user can keep, and what is asked of it when it is opened again."""

import contextlib
import dataclasses
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

import kernmend as km
from kernmend.io import ReadOptions, read_table
from kernmend.sklearn import (
    AffinityKernel,
    ConvexBiclustering,
    MissingCovariance,
    MultiscaleClustering,
    MultiscaleImputer,
    NeighborsGraph,
)

SOLVERS = ("dykstra", "newton", "factored", "cyclic", "parallel")
N_NEW = 4


def draw_inputs():
    """They are stored with each release, since NumPy may change its random streams."""
    rng = np.random.default_rng(0)

    def hidden(table, share=0.25):
        return np.where(rng.random(table.shape) < share, np.nan, table.round(2))

    full = rng.normal(size=(24, 2)) @ rng.normal(size=(2, 8)) + rng.normal(0, 0.3, (24, 8))
    angles = rng.uniform(0, 2 * np.pi, (150, 1))
    noise = np.triu(rng.uniform(-1, 1, (24, 24)), 1)
    return {
        "full": full.round(2),
        "real": hidden(full),
        "binary": hidden(1.0 * (full > 0), 0.15),
        "counts": hidden(rng.poisson(0.3, (24, 60)).astype(float), 0.05),
        "wide": hidden(1.0 * rng.poisson(0.02, (24, 300)), 0.004),
        "sizes": hidden(np.abs(full) * 10 ** rng.uniform(0, 4, (24, 1))),
        "curved": hidden(np.cos(angles * np.arange(1, 7)), 0.15),
        "invalid": noise + noise.T + np.eye(24),
    }


def forms_of(inputs):
    """Each table in each form of storage, with the options that the form needs."""
    forms = {name: (table, {}) for name, table in inputs.items()}
    real, names = inputs["real"], [f"row {i}" for i in range(len(inputs["real"]))]
    mixed = pd.DataFrame(real[:, :3], columns=list("abc")).assign(
        name=names,
        side=np.where(np.isnan(real[:, 3]), None, np.where(real[:, 3] > 0, "right", "left")),
        size=pd.cut(real[:, 4], 3, labels=["small", "medium", "large"]),
        count=pd.array(np.round(10 * real[:, 5]), "Int64"),
        flag=pd.array(inputs["binary"][:, 6], "boolean"),
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.round(30 * real[:, 7]), "D"),
    )
    return forms | {
        "single": (real.astype(np.float32), {}),
        "frame": (pd.DataFrame(real, names, list("abcdefgh")), {}),
        "mixed": (mixed, {}),
        "polars": (pl.from_pandas(mixed.astype({"size": object})), {}),
        "repeated": (np.vstack([real[:5], real]), {}),
        "sparse": (sparse.csr_array(inputs["wide"]), {}),
        "sparse_counts": (sparse.csr_array(inputs["counts"]), {}),
        "sparse_binary": (sparse.csr_array(np.sign(inputs["wide"])), {}),
        "ratings": (sparse.csr_array(np.nan_to_num(real)), {"implicit": "missing"}),
    }


def estimator_cases(inputs):
    """Return an estimator and a table by name, which ends in the table's form."""
    forms, cases = forms_of(inputs), {}

    def add(form, cls, *arguments, **options):
        settings = [key if value is True else value for key, value in options.items()]
        name = "-".join(map(str, [cls.__name__, *arguments, *settings, form]))
        table, form_options = forms[form]
        cases[name] = cls(*arguments, **options, **form_options), table

    for estimator in ("calibrated", "auto"):
        add("real", AffinityKernel, "cosine", estimator=estimator, standardize=True)
        add("real", AffinityKernel, "spearman", estimator=estimator)
        add("mixed", AffinityKernel, "gower", estimator=estimator)
        add("real", NeighborsGraph, 3, estimator=estimator, standardize=True)
    add("real", AffinityKernel, "rbf", estimator="auto")
    add("real", AffinityKernel, "jaccard", estimator="model", binarize=0.5)
    add("ratings", AffinityKernel, "pearson", estimator="model")
    add("sparse_counts", NeighborsGraph, 3, "cosine", estimator="pairwise")
    add("mixed", NeighborsGraph, 3, "gower")
    add("mixed", MultiscaleImputer, add_indicator=True)
    add("polars", MultiscaleImputer, "em")
    add("repeated", MultiscaleImputer, "mean", max_value=0.0)
    add("real", MultiscaleImputer, missing="low")
    add("mixed", MultiscaleClustering, 2, standardize=True)
    add("real", MissingCovariance)
    add("full", ConvexBiclustering)
    return cases


def fit(estimator, table):
    return estimator.fit(table[:-N_NEW])


def ask_estimator(estimator, table):
    rows = table[-2 * N_NEW :]  # half of them are training rows
    if not hasattr(estimator, "transform"):
        return {"covariance_": estimator.covariance_, "mahalanobis": estimator.mahalanobis(rows)}
    answers = {"transform": _numbers(estimator.transform(rows))}
    answers["width"] = len(estimator.get_feature_names_out())
    if hasattr(estimator, "predict"):
        answers["predict"] = estimator.predict(rows)
    for name in ("n_features_in_", "n_iter_", "gamma_", "labels_", "row_labels_", "rows_"):
        if getattr(estimator, name, None) is not None:
            answers[name] = getattr(estimator, name)
    return answers


def _numbers(output):
    if sparse.issparse(output):
        return np.sort(output.data.reshape(output.shape[0], -1))
    if isinstance(output, np.ndarray):
        return output
    return np.column_stack([*(output[name] for name in "abc"), output["side"] == "right"])


def result_cases(inputs):
    """Return, by name, a call that gives a result."""
    forms, invalid = forms_of(inputs), inputs["invalid"]
    frame, unknown = forms["frame"][0], np.where(np.abs(invalid) < 0.1, np.nan, invalid)
    cases = {}
    pairs = [("rbf", "single"), ("spearman", "frame"), ("gower", "mixed")]
    for metric, form in [*pairs, ("jaccard", "binary"), ("inner", "ratings")]:
        table, options = forms[form]
        for estimator in ("calibrated", "auto"):
            call = partial(km.affinity, table, metric, estimator=estimator, **options)
            cases[f"affinity-{metric}-{estimator}-{form}"] = call
    calibrate = partial(km.calibrate, invalid)
    columns = partial(km.affinity, frame, "pearson", between="columns")
    return cases | {
        "affinity-columns": partial(columns, estimator="auto"),
        "affinity-tiled": partial(
            km.affinity, inputs["curved"], estimator="pairwise", memory_limit="1MB"
        ),
        "calibrate-bounded": partial(calibrate, method="factored", lower=-0.2),
        "calibrate-rank": partial(calibrate, rank=3),
        "calibrate-large-units": partial(km.calibrate, invalid * 1e12),
        "calibrate-unknown": partial(km.calibrate, unknown),
        "diagnose": partial(km.diagnose, unknown),
        "neighbors": partial(km.neighbors, frame, 3),
        "covariance": partial(km.covariance, frame),
        "cocluster": partial(km.cocluster, frame, 1, 1),
        "multiscale": partial(km.multiscale, frame, standardize=True),
        "compare-impute": partial(km.compare, frame, "impute", methods=["mean", "em"]),
        "read_table": _read_small_file,
        "read_options": partial(ReadOptions, delimiter=";", missing=("-",)),
    }


def _read_small_file():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        path.write_text("name,kind,a,b\nx,one,1.5,2\ny,two,,4\nz,one,5,6\n")
        return read_table(path)


def ask_result(result):
    """Use every public member of a result. A later release may add others."""
    repr(result)
    return _QUESTIONS[type(result).__name__](result)


def _read(thing, names):
    return {name: getattr(thing, name) for name in names.split()}


def _ask_affinity(result):
    answers = {"rows": result.rows(1, 3), "nearest": result.neighbors(1)[1][:, 0]}
    with tempfile.TemporaryDirectory() as folder:
        result.save(Path(folder, "saved.npz"))
    answers |= _read(result, "distance factor extra_diagonal method gamma n_undefined converged")
    answers |= _read(result, "gain gain_certified n_iter shape labels no_evidence")
    answers["choice"] = str(result.choice)
    if result.distance:
        answers["change"] = result.largest_changes(1)[0].after
    answers["residuals"] = [step.residual for step in result.history]
    answers["frame"] = result.to_frame().to_numpy()[0]
    # These two may be zero but for rounding, so each is held beside the scale of the matrix.
    scale = np.nanmax(np.abs(result.matrix))
    answers["squared distances"] = [scale, *result.distances()[0] ** 2]
    return answers | {"min_eigenvalue": [scale, result.min_eigenvalue], "is_psd": result.is_psd}


def _ask_coclustering(result):
    answers = _read(result, "smooth filled row_labels column_labels objective gap converged solver")
    answers["objectives"] = [step.objective for step in result.history]
    return answers | {"graph": result.row_graph.toarray(), "clusters": result.n_row_clusters}


def _ask_multiscale(result):
    answers = _read(result, "row_distances column_distances row_names column_names")
    answers |= _read(result.scales[1], "gamma_rows n_row_clusters row_labels column_labels")
    answers |= {"smooth": result.scales[1].smooth(), "graph": result.row_graph(3).toarray()}
    with contextlib.suppress(ValueError):  # the first release kept too little for it
        answers["blocks"] = result.coclustering(3, 2).smooth
    return answers | {"rows": result.row_affinity(), "columns": result.column_affinity()}


def _ask_comparison(result):
    answers = _read(result.scores[result.best], "error spread behind recall seconds accuracy")
    answers["errors"] = result.to_frame()["error"]
    return answers | _read(result, "task best rows labels row_errors")


def _ask_neighbors(result):
    answers = _read(result, "indices distances labels metric estimator")
    return answers | {"graph": result.graph().toarray(), "choice": str(result.choice)}


def _ask_covariance(result):
    return _read(result, "mean matrix correlation precision labels shrinkage n_iter converged")


def _ask_dataset(result):
    answers = _read(result, "values column_names row_names notes")
    return answers | {"names": result.all_names(["a", "b"]), "frame": result.labelled()}


_QUESTIONS = {
    "Affinity": _ask_affinity,
    "CoClustering": _ask_coclustering,
    "Multiscale": _ask_multiscale,
    "Comparison": _ask_comparison,
    "Neighbors": _ask_neighbors,
    "Covariance": _ask_covariance,
    "Dataset": _ask_dataset,
    "Diagnosis": dataclasses.asdict,
    "ReadOptions": dataclasses.asdict,
}


def calibration_cases(inputs):
    """Return, by name, a calibration to be stopped, resumed from its checkpoint, and saved."""
    invalid = inputs["invalid"]
    cases = {method: partial(km.calibrate, invalid, method=method) for method in SOLVERS}
    return cases | {
        "auto": partial(km.calibrate, invalid),
        "bounded-newton": partial(cases["newton"], lower=-0.2),
        "bounded-factored": partial(cases["factored"], lower=-0.2),
        "weights": partial(km.calibrate, invalid, weights=1 + np.abs(invalid)),
        "single": partial(km.calibrate, invalid.astype(np.float32), method="factored"),
        "labelled": partial(
            km.calibrate, pd.DataFrame(invalid, *2 * [list(map(chr, range(65, 89)))])
        ),
    }
