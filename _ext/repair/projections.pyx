"""Projections of one dense matrix, in place."""
from cython cimport floating
from cython.parallel cimport prange

from kernmend cimport cython_api as api
from vectors cimport trace_shift

WIDEST_SYRK = api.KM_WIDEST_SYRK


def work_sizes(Py_ssize_t n):
    return api.psd_work_size(n), api.psd_iwork_size(n)


def project_box(
    floating[:, :] matrix,  # IN OUT, unit column stride
    const floating[:, :] lower,  # IN, may be broadcast
    const floating[:, :] upper,  # IN, may be broadcast
    int n_threads,
):
    cdef Py_ssize_t i, width = sizeof(floating)
    for i in prange(matrix.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        api.project_box(
            &matrix[i, 0], matrix.shape[1],
            &lower[i, 0], lower.strides[1] // width,
            &upper[i, 0], upper.strides[1] // width,
        )


def project_psd(floating[:, ::1] matrix, floating[::1] work, int[::1] iwork):
    cdef int status
    with nogil:
        status = api.project_psd(
            &matrix[0, 0], matrix.shape[0], &work[0], work.shape[0], &iwork[0], iwork.shape[0]
        )
    return status


def eigendecompose(floating[:, ::1] matrix, floating[::1] work, int[::1] iwork):
    cdef int status
    with nogil:
        status = api.eigendecompose(
            &matrix[0, 0], matrix.shape[0], &work[0], work.shape[0], &iwork[0], iwork.shape[0]
        )
    return status


def add_eigenpairs(
    const floating[:, ::1] vectors,  # IN
    const floating[::1] values,  # IN
    floating[::1] scratch,
    double keep,
    floating[:, ::1] out,  # IN OUT
):
    cdef const floating* first_vector = &vectors[0, 0] if values.shape[0] else &scratch[0]
    cdef const floating* first_value = &values[0] if values.shape[0] else &scratch[0]
    with nogil:
        api.add_eigenpairs(
            first_vector, first_value, values.shape[0], out.shape[0],
            &scratch[0], <floating>keep, &out[0, 0],
        )


def add_gram(floating[:, ::1] rows, int widest, double keep, floating[:, ::1] out):
    with nogil:
        api.add_gram(
            &rows[0, 0], <int>rows.shape[0], <int>out.shape[0], widest, <floating>keep, &out[0, 0]
        )


def shift_for_trace(const floating[::1] ascending, double trace):
    return trace_shift(&ascending[0], ascending.shape[0], trace)


def gather(const floating[:, ::1] matrix, const Py_ssize_t[::1] index, floating[:, ::1] block):
    cdef int status
    with nogil:
        status = api.gather(
            &matrix[0, 0], matrix.shape[0], matrix.shape[1], &index[0], index.shape[0], &block[0, 0]
        )
    return status


def scatter(floating[:, ::1] matrix, const Py_ssize_t[::1] index, const floating[:, ::1] block):
    cdef int status
    with nogil:
        status = api.scatter(
            &matrix[0, 0], matrix.shape[0], matrix.shape[1], &index[0], index.shape[0], &block[0, 0]
        )
    return status


def update_increment(
    floating[:, ::1] increment, const floating[:, ::1] before, const floating[:, ::1] after
):
    cdef double squared_change
    with nogil:
        squared_change = api.update_increment(
            &increment[0, 0], &before[0, 0], &after[0, 0], after.shape[0] * after.shape[1]
        )
    return squared_change
