"""What a calibration calls when it is given a client."""

from kernmend.distributed.inputs import open_matrix
from kernmend.distributed.matrix import adopt, store
from kernmend.distributed.parallel import solve_parallel

__all__ = ["adopt", "open_matrix", "solve_parallel", "store"]
