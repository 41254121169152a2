"""Another library's module, which uses kernmend's Cython interface without the GIL."""
from cython cimport floating

from kernmend cimport cython_api as km


def work_sizes(Py_ssize_t n):
    return km.psd_work_size(n), km.psd_iwork_size(n)


def project_block(
    floating[:, ::1] matrix,
    const Py_ssize_t[::1] index,
    floating[:, :, ::1] planes,
    floating[::1] work,
    int[::1] iwork,
):
    """Project a block onto PSD, then onto [0, 1]; planes[2] gains the change. Returns a status."""
    cdef Py_ssize_t n = matrix.shape[0], m = index.shape[0]
    cdef floating low = 0, high = 1
    cdef floating* before = &planes[0, 0, 0]
    cdef floating* block = &planes[1, 0, 0]
    cdef int status
    with nogil:
        km.gather(&matrix[0, 0], n, n, &index[0], m, before)
        status = km.gather(&matrix[0, 0], n, n, &index[0], m, block)
        if status == km.KM_OK:
            status = km.project_psd(block, m, &work[0], work.shape[0], &iwork[0], iwork.shape[0])
        if status == km.KM_OK:
            km.project_box(block, m * m, &low, 0, &high, 0)
            km.update_increment(&planes[2, 0, 0], before, block, m * m)
            status = km.scatter(&matrix[0, 0], n, n, &index[0], m, block)
    return status
