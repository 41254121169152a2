"""Work on a Dask cluster. `client=` or a Dask table leads here; there is nothing to call."""

from kernmend._core.errors import import_optional

import_optional("distributed", "dask")

from kernmend.distributed.session import ClusterError  # noqa: E402

__all__ = ["ClusterError"]
