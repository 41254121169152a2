"""Calibrate on a Dask cluster. `client=` leads here; there is nothing to call directly."""

from kernmend._base.errors import import_optional

import_optional("distributed", "dask")

from kernmend.distributed.inputs import open_matrix  # noqa: E402
from kernmend.distributed.matrix import adopt, store  # noqa: E402
from kernmend.distributed.parallel import solve_parallel  # noqa: E402
from kernmend.distributed.session import ClusterError  # noqa: E402

__all__ = ["ClusterError", "adopt", "open_matrix", "solve_parallel", "store"]
