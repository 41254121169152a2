"""The gain of a dense result, from a positive semi-definite dual slack."""
from cython cimport floating
from libc.math cimport INFINITY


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
