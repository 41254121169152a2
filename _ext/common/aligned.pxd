cdef inline aligned_zeros(shape, dtype):
    """Zeros that start on a cache line, so that no vector straddles two."""
    import numpy as np

    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data & 63
    return raw[start : start + size].view(dtype).reshape(shape)
