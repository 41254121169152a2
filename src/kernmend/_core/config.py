"""The version, and a description of the build."""

import platform

import numpy as np
import scipy
import scipy.linalg
import threadpoolctl

from kernmend._core.threads import resolve_threads
from kernmend._ext.runtime import PATHS, current_path, has_openmp

__version__ = "0.2.0"


def show_config() -> None:
    """Print the versions, the BLAS libraries, and how the compiled kernels run.

    The kernels use the best instruction set that the processor has. To choose a lower one, set the
    environment variable ``KERNMEND_SIMD`` to its name before importing kernmend.

    See Also
    --------
    threadpoolctl.threadpool_info : More on each library's threads.

    Examples
    --------
    >>> import kernmend as km
    >>> km.show_config()
    kernmend ... on Python ...
    Default threads: ...
    """
    print(f"kernmend {__version__} on Python {platform.python_version()}, {platform.machine()}")
    print(f"NumPy {np.__version__}, SciPy {scipy.__version__}")
    print(f"OpenMP: {'yes' if has_openmp() else 'no'}")
    print(f"Instruction set: {current_path()} (available: {', '.join(PATHS)})")
    print(f"Default threads: {resolve_threads(None)}")
    for pool in threadpoolctl.threadpool_info():
        if pool["user_api"] == "blas":
            print(f"BLAS: {pool['internal_api']} {pool['version']}, {pool['num_threads']} threads")
