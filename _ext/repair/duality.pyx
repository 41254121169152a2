"""The dual of the dense projection: its residual, small Newton systems, and the gain."""
from cython cimport floating
from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy
from scipy.linalg.cython_lapack cimport dposv

from blas cimport syrk
from kernmend.cython_api cimport clip


def gain_terms(
    const floating[:, ::1] start,  # IN, A
    const floating[:, ::1] result,  # IN, X
    const floating[:, ::1] slack,  # IN, S
    const floating[:, :] weights,  # IN, W
    const floating[:, :] lower,  # IN
    const floating[:, :] upper,  # IN
    const double[:, ::1] diagonal,  # IN, n x 2, finite
    const double[::1] reach,  # IN: |T[i, j]| <= reach[i] reach[j] for every feasible T
):
    """Return |X - A|_W^2, and the least <W (X - A), T - X> over feasible T.

    With Z = W (X - A) - S, the latter is at least min <Z, T - X> - <S, X>, since <S, T> >= 0.
    """
    cdef Py_ssize_t i, j
    cdef double x, pull, z, low = -INFINITY, high = INFINITY, distance = 0, angle = 0
    with nogil:
        for i in range(start.shape[0]):
            for j in range(start.shape[0]):
                x = result[i, j]
                pull = weights[i, j] * (x - start[i, j])
                z = pull - slack[i, j]
                if i == j:
                    low, high = diagonal[i, 0], diagonal[i, 1]
                else:
                    low = max(<double>lower[i, j], -reach[i] * reach[j])
                    high = min(<double>upper[i, j], reach[i] * reach[j])
                distance += pull * (x - start[i, j])
                angle += min(z * (low - x), z * (high - x)) - slack[i, j] * x
    return distance, angle


def add_multipliers(
    const floating[:, ::1] start,  # IN
    const Py_ssize_t[::1] rows,  # IN, entries of one triangle
    const Py_ssize_t[::1] columns,  # IN
    const double[::1] multipliers,  # IN, of the first entries
    floating[:, ::1] out,  # OUT: A + Z
):
    cdef Py_ssize_t e, i, j, n = start.shape[0]
    with nogil:
        memcpy(&out[0, 0], &start[0, 0], n * n * sizeof(floating))
        for e in range(multipliers.shape[0]):
            i, j = rows[e], columns[e]
            out[i, j] = out[j, i] = <floating>(start[i, j] + multipliers[e])


def box_residual(
    const floating[:, ::1] matrix,  # IN, X
    const Py_ssize_t[::1] rows,  # IN
    const Py_ssize_t[::1] columns,  # IN
    const double[::1] lower,  # IN
    const double[::1] upper,  # IN
    const double[::1] multipliers,  # IN, Z
    double[::1] values,  # OUT: X on these entries
    double[::1] residual,  # OUT: clip(X - Z) - X
):
    """Return the residual's squared norm, and min <Z, T> over the box."""
    cdef Py_ssize_t e
    cdef double z, copies, squared = 0, support = 0
    with nogil:
        for e in range(rows.shape[0]):
            z, copies = multipliers[e], 1 if rows[e] == columns[e] else 2
            values[e] = matrix[rows[e], columns[e]]
            residual[e] = clip(values[e] - z, lower[e], upper[e]) - values[e]
            squared += copies * residual[e] * residual[e]
            if z != 0:
                support += copies * z * (lower[e] if z > 0 else upper[e])
    return squared, support


def solve_newton_system(
    const floating[:, ::1] vectors,  # IN, eigenvectors as rows
    const floating[::1] spectrum,  # IN, ascending
    Py_ssize_t first,  # the smaller side of the spectrum is first:last
    Py_ssize_t last,
    bint from_negative,
    const Py_ssize_t[::1] rows,  # IN
    const Py_ssize_t[::1] columns,  # IN
    double ridge,
    double[:, ::1] scratch,  # a row of (last - first) n + m per entry
    double[::1] solution,  # IN: the right-hand side; OUT: the step
):
    """Form the Jacobian on a few entries and solve by Cholesky. Returns whether that worked."""
    cdef Py_ssize_t e, a, b, i, j, n = spectrum.shape[0], width = (last - first) * n
    cdef int m = <int>rows.shape[0], stride = <int>scratch.shape[1], one = 1, info = 0
    cdef double root, cross
    cdef char triangle = b"L"
    with nogil:
        for a in range(first, last):
            for b in range(n):
                # The side's own block is counted twice.
                root = sqrt(
                    0.5 if first <= b < last
                    else abs(spectrum[a]) / (abs(spectrum[a]) + <double>abs(spectrum[b]))
                )
                for e in range(m):
                    i, j = rows[e], columns[e]
                    cross = <double>vectors[a, i] * vectors[b, j]
                    cross += <double>vectors[a, j] * vectors[b, i]
                    scratch[e, (a - first) * n + b] = root * cross
        syrk[double](
            False, m, <int>width, -0.5 if from_negative else 0.5, &scratch[0, 0], stride,
            0, &scratch[0, width], stride,
        )
        # With off-diagonal unknowns doubled, the system is symmetric.
        for e in range(m):
            scratch[e, width + e] += (ridge + from_negative) / (1 if rows[e] == columns[e] else 2)
        dposv(&triangle, &m, &one, &scratch[0, width], &stride, &solution[0], &m, &info)
        for e in range(m):
            solution[e] /= 1 if rows[e] == columns[e] else 2
    return info == 0
