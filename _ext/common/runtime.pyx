"""What this build can do, and which instruction set its kernels use."""

import os


cdef extern from "cpu.h":
    enum:
        KM_X86, KM_N_PATHS
    int km_highest_path()


cdef extern from *:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define KM_OPENMP 1
    #define km_max_threads() omp_get_max_threads()
    #else
    #define KM_OPENMP 0
    #define km_max_threads() 1
    #endif
    """
    bint KM_OPENMP
    int km_max_threads() noexcept nogil


def has_openmp():
    return KM_OPENMP


def max_threads():
    return km_max_threads()


# The paths of dispatch.h that were built and that this processor can run, slowest first.
NAMES = ("plain", "avx2", "avx512") if KM_X86 else ("plain", "neon", "neon-dot")
PATHS = NAMES[: min(km_highest_path() + 1, <int>KM_N_PATHS)]


def current_path():
    return PATHS[path]


def use_path(name):
    """Switch every kernel to one of PATHS. No kernel may be running."""
    global path
    path = PATHS.index(name)


def path_from_environment():
    """A path above this processor's gives its best, so that one setting can serve a cluster."""
    name = os.environ.get("KERNMEND_SIMD", "").strip().lower() or NAMES[2]
    if name not in NAMES:
        raise ValueError(
            f"The environment variable KERNMEND_SIMD is {os.environ['KERNMEND_SIMD']!r}. "
            f"Unset it, or set it to one of: {', '.join(NAMES)}."
        )
    return name if name in PATHS else PATHS[len(PATHS) - 1]


use_path(path_from_environment())
