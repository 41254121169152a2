"""Run a block method on a dense matrix."""

import numpy as np

from kernmend._core.threads import outer_team
from kernmend._repair.blocks.cyclic import Cyclic, CyclicWithIncrements
from kernmend._repair.blocks.index_sets import largest_block
from kernmend._repair.blocks.parallel import Parallel
from kernmend._repair.blocks.projector import BlockProjector, projector_memory
from kernmend._repair.blocks.rounds import run_rounds
from kernmend._repair.solving.run import Solution, SolverRun
from kernmend._repair.solving.task import Task


def block_memory(n: int, dtype: np.dtype, run: SolverRun) -> int:
    """The bytes needed beside the matrix."""
    given = run.options.get("index_sets")
    size = largest_block(n, run.n_blocks, given)
    entries = sum(len(index) ** 2 for index in given) if given else 2 * n * size
    copies = 1 if run.method == "parallel" else 2 if given else 0
    return projector_memory(size, dtype, run.n_threads) + copies * entries * dtype.itemsize


def solve_blocks(task: Task) -> Solution:
    """Calibrate the matrix in place."""
    run, box, norm = task.run, task.problem.box, task.problem.squares**0.5
    if task.backend is not None:
        return task.backend.solve_parallel(task.matrix, norm, box, run)
    matrix, given = task.matrix.to_dense(), run.options.get("index_sets")
    size = largest_block(box.n, run.n_blocks, given)
    projector = BlockProjector(box, size, run.n_threads, run.options)
    if run.resumed:
        matrix[...] = run.resumed.pop("matrix")
    kind = Parallel if run.method == "parallel" else CyclicWithIncrements if given else Cyclic
    with outer_team(run.n_threads):
        return run_rounds(kind(matrix, projector, run), box.n, norm, matrix.dtype, run)
