"""The paper's Algorithm 2 on a cluster. The client sends index sets and a step length."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from distributed import Future

from kernmend._core.matrices.base import SymmetricMatrix
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.sources import ArraySource
from kernmend._core.threads import outer_team
from kernmend._repair.blocks.parallel import Parallel, choose_step
from kernmend._repair.blocks.projector import BlockProjector
from kernmend._repair.blocks.rounds import run_rounds
from kernmend._repair.solving.checkpoint import SavedMatrix, State
from kernmend._repair.solving.run import Solution, SolverRun
from kernmend._repair.statement.box import Box
from kernmend.distributed import exchange
from kernmend.distributed.layout import deal
from kernmend.distributed.matrix import ClusterMatrix
from kernmend.distributed.staging import upload, workers_can_read
from kernmend.distributed.team import Team


def solve_parallel(matrix: ClusterMatrix, norm: float, box: Box, run: SolverRun) -> Solution:
    """Calibrate the workers' tiles in place, with the same blocks as on one machine."""
    if run.resumed:
        _resume(matrix, run.resumed.pop("matrix"))
    method = _Rounds(matrix, _Sweeper(box, run, matrix.tile_size), norm)
    return run_rounds(method, matrix.n, norm, matrix.dtype, run)


def _resume(matrix: ClusterMatrix, saved: SavedMatrix | np.ndarray) -> None:
    if isinstance(saved, SavedMatrix) and workers_can_read(saved.source.array, matrix.session):
        matrix.load(saved.source)
        saved.verify(matrix)
    else:
        source = ArraySource(np.asarray(saved), matrix.dtype, symmetric=True)
        matrix.load(upload(source, matrix.session))


class _Sweeper:
    """Does a round on whichever team there is, or on the client."""

    def __init__(self, box: Box, run: SolverRun, tile_size: int) -> None:
        self._box, self._tile_size = box, tile_size
        self._run = replace(run, checkpoint=None, resumed={})
        self._briefed: Team | None = None

    def on_team(self, sets: list[np.ndarray], team: Team) -> tuple[float, float]:
        """Return the round's gain and its squared change."""
        self._brief(team)
        runs = deal([float(len(index)) ** 3 for index in sets], team.threads)
        small = [index.astype(np.min_scalar_type(self._box.n)) for index in sets]
        everyone = range(len(team))
        sent = team.start(
            [partial(exchange.send_entries, rank=k, sets=small, runs=runs) for k in everyone]
        )
        projected = team.start([exchange.project_blocks] * len(team), _all_to_all(team, sent))
        pulls = [team.start_on(k, partial(exchange.pick, k=-1), projected[k]) for k in everyone]
        squares = team.start([exchange.measure_changes] * len(team), _all_to_all(team, projected))
        del sent, projected  # so that Dask frees each message once it has been read
        pull, squared = np.reshape(team.gather(pulls + squares), (2, -1)).sum(axis=1).tolist()
        extrapolate = self._run.options.get("extrapolate", True)
        step, gain, change = choose_step(pull, squared, len(sets), extrapolate)
        team.on_all(partial(exchange.apply_changes, step=step), changes=True)
        return gain, change

    def on_client(self, sets: list[np.ndarray], dense: np.ndarray) -> tuple[float, float]:
        run = self._run
        projector = BlockProjector(self._box, max(map(len, sets)), run.n_threads, run.options)
        with outer_team(run.n_threads):
            return Parallel(dense, projector, run).sweep(sets)

    def _brief(self, team: Team) -> None:
        if team is not self._briefed:
            # A fresh box, because the old one has cached n x n views that a pickle would fill in.
            box = Box(self._box.lower, self._box.upper, self._box.diagonal)
            options = {k: v for k, v in self._run.options.items() if k != "index_sets"}
            tiles = [exchange.band_numbers(own, self._tile_size) for own in team.places]
            briefing = exchange.Briefing(box, options, self._tile_size, tiles)
            team.on_all(partial(exchange.set_briefing, briefing=briefing), changes=True)
            self._briefed = team


def _all_to_all(team: Team, lists: list[Future]) -> list[list[Future]]:
    """Return, for each worker, its item of every worker's list."""
    return [
        [team.start_on(k, partial(exchange.pick, k=to), own) for k, own in enumerate(lists)]
        for to in range(len(team))
    ]


@dataclass
class _PastRound:
    """Repeats a round, and makes sure that it comes out as it did."""

    sweeper: _Sweeper
    sets: list[np.ndarray]
    change: float
    noise: float

    def on_team(self, team: Team) -> None:
        self._check(self.sweeper.on_team(self.sets, team)[1])

    def on_client(self, matrix: SymmetricMatrix) -> DenseMatrix:
        dense = matrix.to_dense()
        self._check(self.sweeper.on_client(self.sets, dense)[1])
        return DenseMatrix(dense, matrix.n_threads)

    def _check(self, change: float) -> None:
        if not math.isclose(change**0.5, self.change**0.5, rel_tol=1e-4, abs_tol=self.noise):
            raise ValueError(
                "the tiles are gone with their workers, and cannot be built again: the input has "
                "changed since the calibration began"
            )


class _Rounds:
    def __init__(self, matrix: ClusterMatrix, sweeper: _Sweeper, norm: float) -> None:
        self._matrix, self._sweeper = matrix, sweeper
        self._noise = 16 * float(np.finfo(matrix.dtype).eps) * norm

    def sweep(self, sets: list[np.ndarray]) -> tuple[float, float]:
        gain, change = self._matrix.session.run(partial(self._sweeper.on_team, sets))
        past = _PastRound(self._sweeper, sets, change, self._noise)
        self._matrix.note_change(past.on_team, past.on_client)
        return gain, change

    def state(self) -> State:
        return {"matrix": self._matrix}

    def result(self) -> ClusterMatrix:
        return self._matrix
