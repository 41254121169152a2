"""What this build can do."""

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
