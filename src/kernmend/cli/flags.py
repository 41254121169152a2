"""The options of all commands, by their names in the library.

No flag has a default here: one that is not given is not passed on, so the library's own holds.
The parser adds that to the help.
"""

import argparse
import json
from typing import Any

from kernmend._api.affinity import ESTIMATORS
from kernmend._api.neighbors.index import DISTANCES as DISTANCE_NAMES
from kernmend._models.imputation.registry import IMPUTERS
from kernmend._repair.solving.solvers import method_names
from kernmend._similarity import METRICS


def number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def setting(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    try:
        return name.replace("-", "_"), json.loads(value.lower())
    except ValueError:
        return name.replace("-", "_"), value


def bound(text: str) -> tuple[str, float]:
    column, _, number = text.rpartition("=")
    return column, float(number)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def delimiter(text: str) -> str:
    spelled = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
    return spelled.get(text, text)


def _value(kind: Any, metavar: Any, help: str, **more: Any) -> dict[str, Any]:
    return {"type": kind, "metavar": metavar, "help": help, **more}


def _choice(choices: str, help: str) -> dict[str, Any]:
    """For an option of the command alone, whose first choice is the default."""
    return {"choices": choices.split(), "help": f"{help} (default: {choices.split()[0]})"}


def _switch(help: str) -> dict[str, Any]:
    return {"action": "store_true", "help": help}


def _toggle(help: str) -> dict[str, Any]:
    return {"action": argparse.BooleanOptionalAction, "help": help}


Flags = dict[str, dict[str, Any]]

READING: Flags = {
    "delimiter": _value(delimiter, "CHAR", "one character, 'tab' or 'space'"),
    "decimal": {"choices": [".", ","], "metavar": "MARK", "help": "the decimal mark, . or ,"},
    "encoding": _value(str, "NAME", "such as cp1251 or shift_jis"),
    "header": _toggle("whether the first row names the columns"),
    "skip_rows": _value(count, "N", "lines above the table"),
    "skip_footer": _value(count, "N", "non-empty rows below the table"),
    "pad_rows": _switch("take the cells that a short row lacks as missing"),
    "keep_empty_rows": _switch("take a row of bare delimiters as one with nothing observed"),
    "missing": _value(
        str, "TEXT", "another spelling of a missing cell; repeatable", action="append"
    ),
    "not_missing": _value(str, "TEXT", "a word such as NA that is a category", action="append"),
    "date_format": _value(str, "FORMAT", "how dates are spelled, such as '%%d/%%m/%%Y'"),
    "check_input": _toggle("refuse what is almost surely a mistake (default: on)"),
    "id_column": _value(str, "COLUMN", "name or position (from 1) of the row labels"),
    "text_columns": _value(names, "A,B", "columns that are not data", action="extend"),
    "number_columns": _value(names, "A,B", "columns that are data", action="extend"),
    "columns": _value(
        str, "PATTERN", "use only these columns, such as 'LFQ*'; repeatable", action="append"
    ),
    "long": _value(names, "ROW,COLUMN,VALUE", "the file lists one cell in each row"),
    "sheet": _value(str, "NAME", "the sheet of a workbook"),
    "key": _value(str, "NAME", "the array of an .npz file"),
}

OUTPUT: Flags = {
    "output": _value(
        str,
        "OUT",
        ".csv, .tsv, .libsvm (each also .gz), .xlsx, .parquet, .npy or .npz "
        "(default: CSV on standard output)",
    ),
    "escape_formulas": _toggle("in CSV, put ' before text that looks like a formula (default: on)"),
    "quiet": _switch("report only warnings and errors"),
}

MODEL_OUTPUT: Flags = {
    "output": _value(str, "MODEL.npz", "the model's file, which holds the fitted rows"),
    "quiet": OUTPUT["quiet"],
}

SHARED: Flags = {
    "model": _value(str, "FILE", "use the model that `kernmend fit` saved, and fit none"),
    "plot": _value(str, "FILE", "also draw the result, as .png, .svg or .pdf"),
    "neighbors": _value(count, "K", "write each row's K nearest as an edge list instead"),
    "progress": _toggle("draw a progress bar (default: on a terminal)"),
    "between": {"choices": ["rows", "columns"], "help": "what to compare"},
    "implicit": {
        "choices": ["zero", "missing"],
        "help": "what an absent cell of a sparse file is (default: zero, or missing with --long)",
    },
    "tol": _value(float, "X", "relative accuracy to aim for"),
    "max_iter": _value(int, "N", "the most iterations"),
    "random_state": _value(int, "SEED", "seed of all random choices"),
    "n_threads": _value(int, "N", "threads to use (default: all cores)"),
    "memory_limit": _value(str, "SIZE", "such as 4GB (default: what is available)"),
    "gamma": _value(float, "X", "rbf is exp(-gamma d^2) (default: from the median distance)"),
    "standardize": _toggle("put all columns on one scale first"),
    "n_neighbors": _value(int, "K", "neighbours per node in the graphs"),
    "graph_from": _choice("em shared", "build the graphs from a Gaussian fill or shared cells"),
    "row_graph": _value(str, "FILE", "square matrix of edge weights between the rows"),
    "column_graph": _value(str, "FILE", "the same between the columns"),
    "metric": {"choices": METRICS, "help": "the affinity of two rows"},
}


def shared(wanted: str) -> Flags:
    """Return some of the flags that several commands have."""
    return {name: SHARED[name] for name in wanted.split()}


_ESTIMATOR_HELP = (
    "auto: what a model of the table expects; calibrated: no model, and never further from the "
    "truth than pairwise, which uses the shared cells alone"
)

ESTIMATE: Flags = {
    **shared("metric between implicit gamma"),
    "estimator": {"choices": ESTIMATORS, "help": _ESTIMATOR_HELP},
    "bounds": _value(number_or_word, "B", "range (default), tight, or LOWER UPPER", nargs="+"),
    "value_range": _value(float, ("LOW", "HIGH"), "what a missing cell can be", nargs=2),
    "min_overlap": _value(int, "N", "fewer shared features leave a pair undefined"),
    "dtype": {"choices": ["float32", "float64"], "help": "precision of the computation"},
}

DISTANCES: Flags = {
    "metric": {"choices": DISTANCE_NAMES, "help": "the distance of two rows"},
    "reference": _value(str, "FILE", "compare with the rows of this table instead"),
    "estimator": {"choices": ESTIMATORS, "help": "how to deal with holes"},
    **shared("between standardize implicit random_state n_threads memory_limit progress"),
}

NEIGHBORS: Flags = {
    "k": _value(int, "K", "neighbours of each row"),
    "exact": _switch("compare all pairs, however long the table"),
    **shared("model"),
    **DISTANCES,
}

BOX: Flags = {
    "covariance": _switch("keep the variances, and repair on the scale of correlations"),
    "distances": _switch("the entries are distances: make them Euclidean"),
    "rank": _value(count, "K", "the most non-zero eigenvalues (a local optimum)"),
    "n_factors": _value(count, "K", "explain the entries by K factors (a local optimum)"),
    "result": _choice("matrix loadings", "what to write, with --rank or --n-factors"),
    "lower": _value(number_or_word, "X|FILE", "least value of an entry"),
    "upper": _value(number_or_word, "X|FILE", "greatest value of an entry"),
    "symmetrize": _switch("average the two triangles if they differ"),
}

SOLVER: Flags = {
    "diagonal": _value(number_or_word, "D", "keep, free, or a number"),
    "fixed": _value(str, "FILE", "matrix with 1 or TRUE for each entry to keep"),
    "weights": _value(str, "FILE", "matrix of weights for the squared changes"),
    "unknown": _value(number_or_word, "X", "an unknown entry is: auto, mean, free, maxdet or X"),
    "min_eigenvalue": _value(float, "X", "above 0, Cholesky of the result succeeds"),
    "method": _choice(" ".join(["auto", *method_names()]), "the solver"),
    "method_options": _value(setting, "NAME=VALUE", "such as rank=50; repeatable", action="append"),
    "n_blocks": _value(int, "N", "blocks per round of cyclic and parallel"),
    "start": _value(str, "FILE", "the result of a similar problem, to begin from"),
    **shared("tol max_iter random_state n_threads memory_limit"),
    "scheduler": _value(str, "ADDRESS", "run on the Dask cluster with this scheduler"),
    "checkpoint": _value(str, "FILE", "save progress here; the same command resumes from it"),
    **shared("progress neighbors plot"),
}

AFFINITY: Flags = ESTIMATE | shared("standardize") | SOLVER
CALIBRATE: Flags = BOX | SOLVER

SHRINK: Flags = {
    "target": _value(str, "FILE", "the matrix to move towards (default: the diagonal)"),
    **{name: CALIBRATE[name] for name in ("fixed", "min_eigenvalue", "symmetrize")},
    **shared("n_threads memory_limit"),
}

FIT: Flags = {
    "group": _value(names, "A,B|none", "the columns that say whose a row is"),
    "time": _value(str, "COLUMN|none", "the column that says when"),
    "past_only": _switch("fill no cell from a later time"),
    "min_value": _value(bound, "[COLUMN=]X", "the lowest fill; repeatable", action="append"),
    "max_value": _value(bound, "[COLUMN=]X", "the highest fill; repeatable", action="append"),
    "discrete": _value(names, "A,B|all", "fill these with observed values only", action="extend"),
    "missing_is": _choice("random low", "low: cells are missing for being small"),
    "full_precision": _switch("give fills every digit, also among whole numbers"),
    **shared("implicit random_state n_threads memory_limit progress"),
}

IMPUTE: Flags = {
    "method": {"choices": IMPUTERS, "help": "the imputer"},
    **shared("model"),
    "fill": _value(
        names, "A,B", "fill only these columns; the others inform them", action="extend"
    ),
    "result": _choice("filled std", "write the table, or the deviation of each fill"),
    "draws": _value(count, "M", "write the table as it came, then M random completions of it"),
    **FIT,
    **shared("standardize n_neighbors row_graph column_graph"),
}

REPORT: Flags = shared("model") | FIT | shared("plot")

COCLUSTER: Flags = {
    "gamma_rows": _value(float, "X", "cost of distinct rows: more gives fewer", required=True),
    "gamma_columns": _value(float, "X", "cost of distinct columns", required=True),
    "result": _choice("smooth filled labels", "what to write"),
    "convex": _switch("convex biclustering, for a table without holes"),
    "solver": _choice("auto fusion dual", "the solver"),
    **shared("n_neighbors graph_from row_graph column_graph implicit"),
    **shared("tol max_iter n_threads progress plot"),
}

MULTISCALE: Flags = {
    "result": _choice("distances affinity graph scales", "what to write"),
    "alpha": _value(float, "X", "a scale weighs (gamma_rows gamma_columns)^X"),
    **shared("between standardize n_neighbors graph_from row_graph column_graph implicit"),
    **shared("n_threads progress neighbors plot"),
}

CLUSTER: Flags = {
    "n_clusters": _value(int, "K", "how many clusters to find (default: as many as stand apart)"),
    "missing_is": IMPUTE["missing_is"],
    "method": IMPUTE["method"],
    "use_text": _switch("let the columns of categories and dates count too"),
    **shared("between standardize implicit random_state n_threads memory_limit progress plot"),
}

COMPARE: Flags = {
    "task": _choice("affinity impute", "rank the estimators of affinity, or the imputers"),
    "labels": _value(str, "COLUMN", "a column of classes, to score accuracy by"),
    "methods": _value(names, "A,B", "the estimators or imputers to rank", action="extend"),
    "hide": _value(float, "SHARE", "share of the observed cells to hide"),
    "n_repeats": _value(int, "N", "how often to hide and score"),
    "n_neighbors": _value(int, "K", "neighbours to score recall on"),
    "max_rows": _value(int, "N", "sample this many rows of a larger table"),
    **shared("metric between gamma standardize implicit random_state n_threads plot"),
}

COVARIANCE: Flags = {
    "correlation": _switch("write the correlations instead"),
    "precision": _switch("write the inverse instead"),
    "shrinkage": _value(number_or_word, "S", "auto, or from 0 (none) to 1 (diagonal)"),
    "sample_weight": _value(str, "COLUMN", "a column that says how much each row counts"),
    "half_life": _value(float, "ROWS", "halve the weight every ROWS rows back from the last"),
    **shared("implicit tol max_iter random_state n_threads memory_limit progress"),
}

DEMO: Flags = {
    "hidden": _value(float, "SHARE", "share of the pixels to hide (default: 0.7)"),
    **shared("random_state plot"),
}
