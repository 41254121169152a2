"""Fit a released estimator again, on the rows that its state tells of."""

import sys
from decimal import Decimal
from typing import Any

import numpy as np
from scipy import sparse

from kernmend._released.results import Record, compared_rows
from kernmend._similarity.preparation import Scaling
from kernmend._tables.times import time_like

# What an estimator answers for its training rows, and how it knows them.
_ANSWERS = "_positions", "_keys", "_indices", "_distances"


def migrate(estimator: Any, state: dict[str, Any]) -> None:
    """Fit `estimator`, which has default parameters, and give it the public part of `state`."""
    if "_training_rows" in state:  # a biclustering holds no model
        vars(estimator).update(state, _units=(state["_units"].centre, state["_units"].spread))
        return
    rows, scaling = _training_rows(state), state.get("_scaling")
    estimator._refit(rows, state, **{"standardize": False} if scaling else {})
    vars(estimator).update({name: state[name] for name in _ANSWERS if name in state})
    if scaling:
        estimator._scaling = Scaling(scaling.centre, scaling.scale)
        estimator._training = rows if state["metric"] == "gower" else _in_units(rows, scaling)


def _training_rows(state: dict[str, Any]) -> Any:
    """Rows that were standardised for a metric stay so, as their lengths may be lost."""
    if "imputation_" in state:
        rows = _imputed_rows(state["imputation_"])
    elif "_index" in state:
        rows = _in_units(_estimated_rows(state["_index"].source), state["_index"]._rescaling)
    else:
        rows = _estimated_rows(state["_estimate"])
    if state.get("metric") == "gower":
        rows = _in_units(rows, state["_scaling"])
        for column in state["_columns"]:  # The digests of the rows know no order of the levels.
            if column.kind == "category":
                column.dtype = _unordered(column.dtype)
    if (threshold := state.get("binarize")) is not None:
        rows = rows * (threshold + 1) if threshold >= 0 else (1 - rows) * threshold
    return _in_container(rows, state.get("_columns"), state.get("feature_names_in_"))


def _unordered(dtype: Any) -> Any:
    if _is_polars(dtype):
        return sys.modules["polars"].Categorical()
    return "category"


def _is_polars(dtype: Any) -> bool:
    return type(dtype).__module__.startswith("polars")


def _imputed_rows(old: Record) -> np.ndarray:
    """The keys are the bytes of the distinct rows. A repeated row is known by its fill."""
    distinct = old._keys.view(float).reshape(len(old._keys), -1)
    by_fill = {
        old.filled[i].tobytes(): row for i, row in zip(old._first_rows, distinct, strict=True)
    }
    rows = np.array([by_fill.get(row.tobytes(), row) for row in old.filled], old.filled.dtype)
    rows[old._first_rows] = distinct
    return rows


def _in_units(rows: Any, scaling: Any) -> Any:
    if scaling is None or scaling.scale is None:
        return rows
    if sparse.issparse(rows):
        rows = rows.copy()
        rows.data[...] = rows.data * scaling.scale[rows.indices] + scaling.centre[rows.indices]
        return rows
    return (rows * scaling.scale + scaling.centre).astype(rows.dtype)


def _estimated_rows(old: Record) -> Any:
    match type(old).__name__:
        case "PairwiseEstimate":
            return compared_rows(old.kernel)[0]
        case "CalibratedRows":
            return _in_units(_estimated_rows(old._pairs), old._centring)
        case "GowerEstimate":
            return _expected_mixed_rows(old)
    return _expected_rows(old)


def _expected_mixed_rows(old: Record) -> np.ndarray:
    """A category is observed where one level is certain."""
    held, start, rare_start = old._rows, 0, 0
    rows = np.full((old.n, max([*old._numeric, *old._levels]) + 1), np.nan, old.dtype)
    rows[:, old._numeric] = held.numbers + old._means
    for j, levels in old._levels.items():
        common, rare = levels[:32], np.sort(levels[32:])
        i, k = np.nonzero(held.chances[:, start : start + len(common)] == 1)
        rows[i, j] = common[k]
        i, k = held.rare[:, rare_start : rare_start + len(rare)].nonzero()
        rows[i, j] = rare[k]
        start, rare_start = start + len(common), rare_start + len(rare)
    return rows


def _expected_rows(old: Record) -> Any:
    """Undo what the metric did to the filled rows, as far as that matters to the metric."""
    layout, vectors, rest = old.layout, old._vectors, old.layout.rest
    width, is_centred = len(layout.block), old.metric in ("pearson", "spearman")
    block = vectors.dense[:, :width].astype(float)
    scale = np.full((old.n, 1), np.sqrt(old.gamma or 1))
    columns, outside = layout.block, sparse.csr_array((old.n, 0))
    if rest is not None:
        columns, outside = np.append(columns, rest.columns), vectors.stored.copy()
        if vectors.twice.shape[1]:
            # Two more coordinates tell each row's scale and mean.
            shared = vectors.dense[:, width : width + 2] - vectors.twice
            offset = rest.means * (not rest.absent_is_zero)
            level = offset.sum() / rest.width
            if length := np.linalg.norm(offset - level):
                scale = shared[:, 1:] / length
            block += scale * level - shared[:, :1] / np.sqrt(rest.width)
        factors = np.repeat(np.where(scale > 0, scale, 1), np.diff(outside.indptr))
        outside.data = outside.data / factors
        outside.data += rest.means[outside.indices] * (not rest.absent_is_zero)
    block = block / np.where(scale > 0, scale, 1) + old._geometry.origin
    if old._binary:
        block, outside = _as_bits(
            block, outside, is_centred, old.metric in ("cosine", "pearson", "spearman")
        )
    if layout.implicit is None:
        rows = np.full((old.n, layout.n_columns), np.nan, old.dtype)
        rows[:, columns] = block
        return rows
    # A cell of the block that holds 0 is stored, since an absent one may be missing.
    i, j, others = *np.indices(block.shape).reshape(2, -1), outside.tocoo()
    places = np.append(i, others.row), columns[np.append(j, others.col + width)]
    cells = np.append(block, others.data).astype(old.dtype)
    rows = sparse.csr_array((cells, places), (old.n, layout.n_columns))
    if layout.implicit == "zero":
        rows.eliminate_zeros()
    return rows


def _as_bits(
    block: np.ndarray, outside: sparse.csr_array, is_centred: bool, is_scale_free: bool
) -> tuple[np.ndarray, sparse.csr_array]:
    """A cell of a binary table that is neither 0 nor 1 was a hole."""
    if is_centred:
        block = block - block.min(axis=1, keepdims=True)
    if is_scale_free:
        peaks = sparse.hstack([sparse.csr_array(block), outside]).max(axis=1).toarray().ravel()
        peaks[peaks <= 0] = 1
        block = block / peaks[:, None]
        outside.data /= np.repeat(peaks, np.diff(outside.indptr))
    for cells in (block, outside.data):
        cells[...] = np.where(np.abs(cells - cells.round()) < 1e-5, cells.round(), np.nan)
    return block, outside


def _in_container(rows: Any, columns: tuple[Record, ...] | None, names: np.ndarray | None) -> Any:
    """Give each column its kind again. One that was not used is left empty."""
    if not columns or all(column.dtype is None and column.kind == "real" for column in columns):
        return rows
    used = iter(rows.T)
    cells = [
        _cells(column, None if column.kind == "unused" else next(used, None), len(rows))
        for column in columns
    ]
    if any(_is_polars(column.dtype) for column in columns):
        import polars

        named = zip(map(str, np.asarray(names)), cells, columns, strict=True)
        return polars.DataFrame([polars.Series(name, x, c.dtype) for name, x, c in named])
    import pandas

    parts = zip(cells, columns, strict=True)
    series = [pandas.Series(x, dtype=object if c.dtype is None else c.dtype) for x, c in parts]
    return pandas.concat(series, axis=1, keys=names)


def _cells(column: Record, numbers: np.ndarray | None, n_rows: int) -> list[Any]:
    if numbers is None:
        return [None] * n_rows
    return [None if np.isnan(x) else _cell(column, x) for x in numbers.tolist()]


def _cell(column: Record, number: float) -> Any:
    match column.kind:
        case "category":
            return column.levels[round(number)]
        case "time":
            return time_like(column.example, number, column.is_daily)
        case "integer":
            return round(number)
        case "boolean":
            return number > 0.5
    if isinstance(column.example, Decimal):
        return round(Decimal(number), max(-int(column.example.as_tuple().exponent), 0))
    return number
