"""Nearest correlation matrices for a stack, each by Newton's method on one thread.

With M = A - floor I + diag(y), the dual objective is (|y|^2 - |N|^2) / 2, where N is the negative
part of M. Only the negative eigenvectors enter it, its gradient and its Hessian.
"""
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy, memset
from scipy.linalg.cython_lapack cimport dpotrf

from blas cimport gemm
from kernmend cimport cython_api as api
from vectors cimport axpy, dot


cdef enum:
    SQUARES = 5
    VECTORS = 8
    MOST_HALVINGS = 30


cdef struct Dual:
    Py_ssize_t n, n_negative
    double floor, objective, gradient_norm
    const double* matrix
    double* vectors  # one eigenvector in each row
    double* weights  # n_negative x n, like the next two
    double* left
    double* right
    double* squares
    double* y
    double* gradient
    double* step
    double* residual
    double* direction
    double* image
    double* inverse
    double* scaled
    double* values  # the start of LAPACK's workspace
    int* iwork


def work_sizes(Py_ssize_t n):
    return SQUARES * n * n + VECTORS * n + api.psd_work_size(n), api.psd_iwork_size(n)


cdef void lay_out(Dual* dual, Py_ssize_t n, double* work, int* iwork) noexcept nogil:
    cdef double* lines = work + SQUARES * n * n
    dual.n, dual.iwork = n, iwork
    dual.vectors, dual.weights, dual.left = work, work + n * n, work + 2 * n * n
    dual.right, dual.squares = work + 3 * n * n, work + 4 * n * n
    dual.y, dual.gradient, dual.step, dual.residual = lines, lines + n, lines + 2 * n, lines + 3 * n
    dual.direction, dual.image, dual.inverse = lines + 4 * n, lines + 5 * n, lines + 6 * n
    dual.scaled, dual.values = lines + 7 * n, lines + VECTORS * n


cdef bint is_valid(Dual* dual, double rounding) noexcept nogil:
    cdef char triangle = b"L"
    cdef int n = <int>dual.n, info = 0
    cdef Py_ssize_t i
    cdef double slack = rounding * sqrt(dot(dual.matrix, dual.matrix, dual.n * dual.n))
    if dual.floor > 0:
        slack = min(slack, dual.floor / 2)
    memcpy(dual.vectors, dual.matrix, dual.n * dual.n * sizeof(double))
    for i in range(dual.n):
        dual.vectors[i * dual.n + i] = 1 - dual.floor + min(slack, rounding * dual.n)
    dpotrf(&triangle, &n, dual.vectors, &n, &info)
    return info == 0 and dual.vectors[dual.n * dual.n - 1] > 0  # not NaN either


cdef bint evaluate(Dual* dual) noexcept nogil:
    """Decompose M, and set the objective and the gradient. Returns whether that worked."""
    cdef Py_ssize_t n = dual.n, a, i
    cdef double* vector
    memcpy(dual.vectors, dual.matrix, n * n * sizeof(double))
    for i in range(n):
        dual.vectors[i * n + i] = 1 - dual.floor + dual.y[i]
    if api.eigendecompose(
        dual.vectors, n, dual.values, api.psd_work_size(n), dual.iwork, api.psd_iwork_size(n)
    ) != api.KM_OK:
        return False
    dual.n_negative = api.count_nonpositive(dual.values, n)
    memcpy(dual.gradient, dual.y, n * sizeof(double))
    for a in range(dual.n_negative):
        vector = dual.vectors + a * n
        for i in range(n):
            dual.gradient[i] -= dual.values[a] * vector[i] * vector[i]
    dual.objective = (dot(dual.y, dual.y, n) - dot(dual.values, dual.values, dual.n_negative)) / 2
    dual.gradient_norm = sqrt(dot(dual.gradient, dual.gradient, n))
    return dual.gradient_norm < INFINITY


cdef void prepare_hessian(Dual* dual, double ridge) noexcept nogil:
    """Set the weights of the eigenvector pairs, and the inverse of the Hessian's diagonal."""
    cdef Py_ssize_t n = dual.n, count = dual.n_negative, a, b, i
    cdef int size = <int>n
    for a in range(count):
        for b in range(count):
            dual.weights[a * n + b] = 1
        for b in range(count, n):
            dual.weights[a * n + b] = 2 * dual.values[a] / (dual.values[a] - dual.values[b])
    for i in range(n * n):
        dual.squares[i] = dual.vectors[i] * dual.vectors[i]
    gemm[double](
        0, 0, <int>count, size, size, 1, dual.weights, size, dual.squares, size, 0, dual.left, size
    )
    for i in range(n):
        dual.inverse[i] = 1
    for a in range(count):
        for i in range(n):
            dual.inverse[i] -= dual.squares[a * n + i] * dual.left[a * n + i]
    for i in range(n):
        dual.inverse[i] = 1 / (max(dual.inverse[i], 0) + ridge)


cdef void apply_hessian(Dual* dual, double ridge) noexcept nogil:
    """image = (Hessian + ridge) direction."""
    cdef Py_ssize_t n = dual.n, a, i
    cdef int size = <int>n, count = <int>dual.n_negative
    for a in range(count):
        for i in range(n):
            dual.left[a * n + i] = dual.vectors[a * n + i] * dual.direction[i]
    gemm[double](
        0, 1, count, size, size, 1, dual.left, size, dual.vectors, size, 0, dual.right, size
    )
    for i in range(count * n):
        dual.right[i] *= dual.weights[i]
    gemm[double](
        0, 0, count, size, size, 1, dual.right, size, dual.vectors, size, 0, dual.left, size
    )
    for i in range(n):
        dual.image[i] = (1 + ridge) * dual.direction[i]
    for a in range(count):
        for i in range(n):
            dual.image[i] -= dual.vectors[a * n + i] * dual.left[a * n + i]


cdef void find_step(Dual* dual) noexcept nogil:
    """Solve for Newton's step by conjugate gradients, ever more closely as the gradient falls."""
    cdef Py_ssize_t n = dual.n, i, _
    cdef double ridge = 1e-10, energy = 0, previous, curvature
    cdef double enough = 0.01 * min(dual.gradient_norm, 1) * dual.gradient_norm
    prepare_hessian(dual, ridge)
    for i in range(n):
        dual.step[i], dual.direction[i], dual.residual[i] = 0, 0, -dual.gradient[i]
    for _ in range(2 * n):
        for i in range(n):
            dual.scaled[i] = dual.inverse[i] * dual.residual[i]
        previous, energy = energy, dot(dual.residual, dual.scaled, n)
        for i in range(n):
            dual.direction[i] *= energy / previous if previous > 0 else 0
            dual.direction[i] += dual.scaled[i]
        apply_hessian(dual, ridge)
        curvature = dot(dual.direction, dual.image, n)
        if not curvature > 0:
            break
        axpy(energy / curvature, dual.direction, dual.step, n)
        axpy(-energy / curvature, dual.image, dual.residual, n)
        if dot(dual.residual, dual.residual, n) <= enough * enough:
            break


cdef bint take_step(Dual* dual) noexcept nogil:
    """Halve the step until it helps. Where rounding hides the objective, the gradient decides."""
    cdef Py_ssize_t n = dual.n, _
    cdef double before = dual.objective, gradient_before = dual.gradient_norm, share = 1
    cdef double slope = dot(dual.gradient, dual.step, n)
    cdef double noise = 1e-14 * dot(dual.values, dual.values, n)
    axpy(share, dual.step, dual.y, n)
    for _ in range(MOST_HALVINGS):
        if not evaluate(dual):
            return False
        if -slope < noise:
            return dual.gradient_norm < gradient_before
        if dual.objective <= before + 1e-4 * share * slope:
            return True
        share /= 2
        axpy(-share, dual.step, dual.y, n)
    return False


cdef void write_result(Dual* dual, double* out) noexcept nogil:
    """The positive part of M, with its rows and columns scaled to the right diagonal."""
    cdef Py_ssize_t n = dual.n, first = dual.n_negative, i, j
    api.add_eigenpairs(
        dual.vectors + first * n, dual.values + first, n - first, n, dual.left, 0, out
    )
    for i in range(n):
        dual.scaled[i] = sqrt((1 - dual.floor) / out[i * n + i]) if out[i * n + i] > 0 else 0
    for i in range(n):
        for j in range(n):
            out[i * n + j] = api.clip[double](
                out[i * n + j] * (dual.scaled[i] * dual.scaled[j]), -1, 1
            )
        out[i * n + i] = 1


cdef bint repair(
    double* matrix, Py_ssize_t n, double floor, double rounding, double accuracy, int max_iter,
    double* work, int* iwork,
) noexcept nogil:
    cdef Dual dual
    cdef int _
    lay_out(&dual, n, work, iwork)
    dual.matrix, dual.floor = matrix, floor
    if is_valid(&dual, rounding):
        return True
    memset(dual.y, 0, n * sizeof(double))
    if not evaluate(&dual):
        return False
    for _ in range(max_iter):
        if dual.gradient_norm <= accuracy:
            break
        find_step(&dual)
        if not take_step(&dual):
            return False
    if dual.gradient_norm > accuracy:
        return False
    write_result(&dual, matrix)
    return True


def repair_stack(
    double[:, :, ::1] stack,  # IN OUT: symmetric, with unit diagonals
    double floor,
    double rounding,  # relative to its norm, how far below the floor a valid matrix may reach
    double accuracy,  # of the diagonal before the last scaling
    int max_iter,
    double[:, ::1] work,  # a row for each thread, like iwork
    int[:, ::1] iwork,
    unsigned char[::1] solved,  # OUT: a matrix that was not solved is unchanged
):
    cdef Py_ssize_t k
    cdef int n_threads = <int>work.shape[0]
    for k in prange(stack.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic"):
        solved[k] = repair(
            &stack[k, 0, 0], stack.shape[1], floor, rounding, accuracy, max_iter,
            &work[threadid(), 0], &iwork[threadid(), 0],
        )
