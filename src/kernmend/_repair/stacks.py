"""Repair a stack of matrices: the usual ones in one kernel, and the others one at a time."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kernmend._core.errors import warn
from kernmend._core.matrices.asymmetry import ROUNDING
from kernmend._core.matrices.sources import average_with
from kernmend._core.memory import require_memory
from kernmend._core.options import check_flag
from kernmend._core.progress import Monitor
from kernmend._core.threads import outer_team
from kernmend._ext import stacks
from kernmend._repair.solving.settings import SolverSettings
from kernmend._repair.stack_input import Stack
from kernmend._repair.statement.constraints import Constraints
from kernmend._tables.cells import row_chunks
from kernmend._tables.matrix_mistakes import (
    refuse_coded_entries,
    refuse_covariance,
    refuse_distances,
)
from kernmend._tables.table import resolve_dtype

# Beyond this size the solvers for one matrix, which need fewer decompositions, are faster.
_LARGEST_IN_KERNEL = 200
_MOST_NEWTON_STEPS = 60
# Newton's method doubles its digits at each step, so two more than `tol` asks cost next to nothing.
_EXTRA_ACCURACY = 1e-2
_OFF_UNIT = 1e-3  # more than rounding leaves between a diagonal and 1
_CELLS_PER_CHUNK, _BYTES_PER_CELL = 2**17, 80
_ENTRYWISE = ("lower", "upper", "fixed", "weights")
_BEYOND_KERNEL = (*_ENTRYWISE, "rank", "n_factors", "method_options", "n_blocks")
_STEERING = ("method", "method_options", "n_blocks", "tol", "max_iter")
_RESOURCES = ("random_state", "n_threads", "memory_limit", "progress")


class StackRepair:
    """`single` repairs one matrix: it is `nearest_correlation` or `nearest_covariance`."""

    def __init__(
        self,
        stack: Stack,
        single: Callable[..., Any],
        options: Mapping[str, Any],
        *,
        keeps_variances: bool,
    ) -> None:
        for name in ("client", "checkpoint", "callback", "start"):
            if options[name] is not None:
                raise ValueError(f"{name} needs a single matrix, but A is a stack")
        options = {**options, **{name: stack.aligned(options[name], name) for name in _ENTRYWISE}}
        for name in _ENTRYWISE:
            if np.ndim(options[name]) == 3 and len(options[name]) != len(stack.values):
                raise ValueError(f"{name} must hold one matrix, or one for each in the stack")
        self.stack, self.single, self.keeps_variances = stack, single, keeps_variances
        steering = {name: options[name] for name in (*_STEERING, *_RESOURCES)}
        self.settings, self.options = SolverSettings(**steering), options
        self.wanted = Constraints(
            unknown=options["unknown"], min_eigenvalue=options["min_eigenvalue"]
        )
        self.symmetrize = check_flag("symmetrize", options["symmetrize"])
        self.check_input = check_flag("check_input", options["check_input"])
        self.dtype, self.n = resolve_dtype(None, stack.values.dtype), stack.values.shape[1]
        self.uses_kernel = (
            all(options[name] is None for name in _BEYOND_KERNEL)
            and self.settings.method in ("auto", "newton")
            and self.n <= _LARGEST_IN_KERNEL
            and self.wanted.min_eigenvalue < 1
        )
        # The first warning of each kind, and the matrices that gave one.
        self._warnings: dict[tuple[type[Warning], str], tuple[str, set[int]]] = {}

    def result(self) -> Any:
        values, settings = self.stack.values, self.settings
        overwrite = check_flag("overwrite", self.options["overwrite"]) and self.stack.frame is None
        if overwrite and not values.flags.writeable:
            raise ValueError("overwrite=True needs a writeable array, but A is read-only")
        chunks, result = self._chunks(), np.empty(values.shape, self.dtype)
        with Monitor("matrices", total=len(chunks), progress=settings.progress) as monitor:
            for chunk in chunks:
                result[chunk] = self._repair(chunk)
                monitor.record(1 - chunk.stop / len(values))
        for (category, _), (message, places) in self._warnings.items():
            more = f" (and in {len(places) - 1:,} more)" if len(places) > 1 else ""
            warn(f"In {self.stack.name(min(places))}{more}: {message}", category)
        if overwrite and values.dtype == self.dtype:
            values[...] = result
            return values
        return self.stack.wrap(result)

    def _chunks(self) -> list[slice]:
        """Check the memory, and keep what is left of the limit for one matrix at a time."""
        count, limit, cells = len(self.stack.values), self.settings.limit, self.n**2
        held = count * (cells * self.dtype.itemsize + 16 * self.n)
        held *= 1 if self.stack.frame is None else 2
        held += 8 * self.settings.threads * stacks.work_sizes(self.n)[0] * self.uses_kernel
        job, remedy = f"A stack of {count:,} matrices", "pass fewer at a time"
        require_memory(held + 2 * _BYTES_PER_CELL * cells, limit, job, remedy)
        budget = max(_CELLS_PER_CHUNK, self.settings.threads * cells) if self.uses_kernel else 1
        self._limit_for_one = limit and (limit - held) // 2
        if self._limit_for_one:
            budget = min(budget, self._limit_for_one // _BYTES_PER_CELL)
        return row_chunks(count, cells, budget=budget)

    def _repair(self, chunk: slice) -> np.ndarray:
        given = self.stack.values[chunk].astype(self.dtype)
        if self.stack.frame is not None:  # pandas divides by zero in a constant window
            given[np.isinf(given)] = np.nan
        if self.check_input:
            self._refuse_mistakes(given, chunk.start)
        holes = np.isnan(given)
        absent = holes.all(axis=1) & holes.all(axis=2)
        pending = ~absent.all(axis=1)
        if not self.keeps_variances:
            absent[pending] = False
        unseen = absent[:, :, None] | absent[:, None, :]
        if self.uses_kernel:
            with np.errstate(all="ignore"):
                pending &= ~self._in_kernel(given, unseen)
        for k in np.flatnonzero(pending):
            given[k] = self._one(given[k], unseen[k], chunk.start + int(k))
        given[unseen] = np.nan
        return given

    def _refuse_mistakes(self, given: np.ndarray, first: int) -> None:
        """Judge the few matrices that stand out most."""
        diagonals = given.diagonal(axis1=1, axis2=2)
        least, greatest = (f.reduce(given, axis=(1, 2)) for f in (np.fmin, np.fmax))
        with np.errstate(all="ignore"):
            excess = np.fmax(-least, greatest) / np.fmax.reduce(np.abs(diagonals), axis=1)
            away = np.where(diagonals > 0, np.abs(diagonals - 1), 0)
        # Rounding in one of pandas' windows can leave any number on its diagonal.
        away = away.max(axis=1) if self.stack.frame is None else np.median(away, axis=1)
        known = np.flatnonzero(~np.isnan(greatest))
        if not len(known):
            return
        odd = known[np.argsort(away[known])[-1 if self.stack.frame is None else len(known) // 2]]
        k = int(np.where(np.isinf(least) | np.isinf(greatest), 0, np.nan_to_num(excess)).argmax())
        try:
            refuse_coded_entries(diagonals[k], least[k], greatest[k])
            if self.stack.frame is None:
                refuse_distances(diagonals[k], least[k], greatest[k])
            if not self.keeps_variances and away[k := int(odd)] > _OFF_UNIT:
                refuse_covariance(diagonals[k])
        except ValueError as error:
            raise ValueError(f"In {self.stack.name(first + k)}: {error}") from None

    def _in_kernel(self, given: np.ndarray, unseen: np.ndarray) -> np.ndarray:
        """Repair, in place, the matrices that need no message of their own. Return which."""
        matrices, floor = given.astype(float, order="C"), self.wanted.min_eigenvalue
        diagonal: Any = (slice(None), *np.diag_indices(self.n))
        variances = np.where(unseen[diagonal], 1, matrices[diagonal])
        roots = np.sqrt(np.abs(variances))
        scale, mirror = roots[:, :, None] * roots[:, None, :], given.swapaxes(1, 2)
        usual = ~np.isinf(matrices).any(axis=(1, 2))
        if not np.array_equal(given, mirror, equal_nan=True):
            allowed = ROUNDING[given.itemsize] * np.fmax(scale, np.abs(matrices))
            # A triangle of zeros may be a blank one, which is mirrored and not averaged.
            both = [np.triu(np.abs(side) > 0, 1).any(axis=(1, 2)) for side in (given, mirror)]
            is_averaged = self.symmetrize & both[0] & both[1]
            usual &= is_averaged | ~(np.abs(given - mirror) > allowed).any(axis=(1, 2))
            average_with(matrices, mirror.astype(float))
        if self.keeps_variances:
            usual &= (variances > 0 if floor else variances >= 0).all(axis=1) & roots.any(axis=1)
            start = np.divide(matrices, scale, out=np.zeros_like(scale), where=scale > 0)
        else:
            start = matrices
        idle = unseen | (self.keeps_variances & (scale == 0))
        usual &= self._fill_unknown(start, idle)
        start[diagonal], start[~usual] = 1, np.eye(self.n)
        repaired = start.copy()
        usual &= self._solve(repaired)
        np.clip(repaired, -1, 1, out=repaired)
        if self.keeps_variances:  # entries that did not move keep every bit
            kept = (repaired == start) & (scale > 0) & ~np.isnan(matrices)
            repaired = np.where(kept, matrices, repaired * scale)
        np.copyto(given, repaired, "same_kind", where=usual[:, None, None])
        return usual

    def _fill_unknown(self, start: np.ndarray, idle: np.ndarray) -> np.ndarray | bool:
        """Fill them in place, and return which matrices the kernel can then take."""
        if not (unknown := np.isnan(start)).any():
            return True
        apart, value = ~np.eye(self.n, dtype=bool), self.wanted.unknown
        if value == "auto":  # The determinant is largest with zeros in a row that is all unknown.
            is_blank = (unknown | idle | ~apart).all(axis=2)
            idle = idle | is_blank[:, :, None] | is_blank[:, None, :]
        start[idle], holes = 0, unknown & ~idle
        if value in ("auto", "free", "maxdet"):
            return ~(holes & apart).any(axis=(1, 2))
        known = ~unknown & ~idle & apart
        means = start.sum(axis=(1, 2), where=known) / np.maximum(known.sum(axis=(1, 2)), 1)
        np.copyto(start, means[:, None, None] if value == "mean" else value, where=holes)
        return True

    def _solve(self, matrices: np.ndarray) -> np.ndarray:
        settings, eps = self.settings, float(np.finfo(self.dtype).eps)
        floor, team = self.wanted.min_eigenvalue, min(settings.threads, len(matrices))
        floats, integers = stacks.work_sizes(self.n)
        solved = np.zeros(len(matrices), np.uint8)
        with outer_team(team):
            stacks.repair_stack(
                matrices,
                floor and max(floor, eps * (self.n + 16)),  # less could fail Cholesky by rounding
                2 * eps + 16 * np.finfo(float).eps,
                max(_EXTRA_ACCURACY * settings.tolerance(self.n, self.dtype), 1e-15 * self.n),
                settings.max_iter or _MOST_NEWTON_STEPS,
                np.empty((team, floats)),
                np.empty((team, integers), np.intc),
                solved,
            )
        return solved.view(bool)

    def _one(self, matrix: np.ndarray, unseen: np.ndarray, k: int) -> np.ndarray:
        """An unseen variable goes in as one without variance, which plays no part."""
        own = {
            name: self.options[name][k] for name in _ENTRYWISE if np.ndim(self.options[name]) == 3
        }
        own |= {"overwrite": False, "progress": False, "memory_limit": self._limit_for_one}
        own["check_input"] = False
        with warnings.catch_warnings(record=True, action="always") as caught:
            if matrix.diagonal().all():
                warnings.filterwarnings("ignore", "the variance of .* is zero")
            try:
                labelled = self.stack.labelled(np.where(unseen, 0, matrix), k)
                repaired = self.single(labelled, **{**self.options, **own})
            except ValueError as error:
                raise type(error)(f"In {self.stack.name(k)}: {error}") from None
        for warning in caught:
            message = str(warning.message)
            kind = warning.category, message[-12:]  # those of one kind end alike: with their remedy
            self._warnings.setdefault(kind, (message, set()))[1].add(k)
        return np.asarray(repaired)
