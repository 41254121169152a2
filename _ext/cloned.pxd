# A function that returns `cloned_void` is compiled twice, and the CPU picks one at load time.

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
    #define KM_CLONED_VOID \\
        __attribute__((flatten, target_clones("arch=x86-64-v3", "default"))) void
    #elif defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 6
    #define KM_CLONED_VOID __attribute__((flatten, target_clones("avx2", "default"))) void
    #else
    #define KM_CLONED_VOID void
    #endif
    """
    ctypedef void cloned_void "KM_CLONED_VOID"


cdef inline aligned_zeros(shape, dtype):
    """Zeros that start on a cache line, so that no vector straddles two."""
    import numpy as np

    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data & 63
    return raw[start : start + size].view(dtype).reshape(shape)
