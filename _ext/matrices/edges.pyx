"""Edge lists: adjacency, connected components, contraction, and the nearest candidates."""

import numpy as np


def adjacency(const Py_ssize_t[::1] heads, const Py_ssize_t[::1] tails, Py_ssize_t n):
    """Return (starts, neighbours, edge ids): the edges at each node, in compressed rows."""
    cdef Py_ssize_t m = heads.shape[0], e, i, k
    arrays = np.zeros(n + 2, np.intp), np.empty(2 * m, np.intp), np.empty(2 * m, np.intp)
    cdef Py_ssize_t[::1] starts = arrays[0], neighbours = arrays[1], ids = arrays[2]
    with nogil:
        for e in range(m):
            starts[heads[e] + 2] += 1
            starts[tails[e] + 2] += 1
        for i in range(n):
            starts[i + 2] += starts[i + 1]
        for e in range(m):
            i, k = heads[e], tails[e]
            neighbours[starts[i + 1]], ids[starts[i + 1]] = k, e
            neighbours[starts[k + 1]], ids[starts[k + 1]] = i, e
            starts[i + 1] += 1
            starts[k + 1] += 1
    return arrays[0][: n + 1], arrays[1], arrays[2]


cdef inline Py_ssize_t root_of(Py_ssize_t* parent, Py_ssize_t i) noexcept nogil:
    while parent[i] != i:
        parent[i] = parent[parent[i]]
        i = parent[i]
    return i


def components(const Py_ssize_t[::1] heads, const Py_ssize_t[::1] tails, Py_ssize_t n):
    """Label the connected components, numbered in the order of their first nodes."""
    result = np.empty(n, np.intp)
    cdef Py_ssize_t[::1] labels = result, parent = np.arange(n, dtype=np.intp)
    cdef Py_ssize_t e, i, k, count = 0
    with nogil:
        for e in range(heads.shape[0]):
            i, k = root_of(&parent[0], heads[e]), root_of(&parent[0], tails[e])
            parent[max(i, k)] = min(i, k)
        for i in range(n):
            if parent[i] == i:
                labels[i] = count
                count += 1
            else:
                labels[i] = labels[parent[i]]
    return result


def contract(
    const Py_ssize_t[::1] heads,
    const Py_ssize_t[::1] tails,
    const double[::1] weights,
    Py_ssize_t n,
):
    """Return the edges without loops, with head < tail, by head, and parallel ones added up."""
    cdef Py_ssize_t m = heads.shape[0], e, i, k, first, count = 0
    arrays = np.empty(m, np.intp), np.empty(m, np.intp), np.empty(m)
    cdef Py_ssize_t[::1] new_heads = arrays[0], new_tails = arrays[1]
    cdef double[::1] new_weights = arrays[2]
    cdef Py_ssize_t[::1] bucket = np.full(n, -1, np.intp), slot = np.full(n, -1, np.intp)
    cdef Py_ssize_t[::1] following = np.empty(m, np.intp)
    with nogil:
        for e in range(m - 1, -1, -1):
            if heads[e] != tails[e]:
                i = min(heads[e], tails[e])
                following[e], bucket[i] = bucket[i], e
        for i in range(n):
            e, first = bucket[i], count
            while e >= 0:
                k = max(heads[e], tails[e])
                if slot[k] < first:
                    slot[k] = count
                    new_heads[count], new_tails[count], new_weights[count] = i, k, 0
                    count += 1
                new_weights[slot[k]] += weights[e]
                e = following[e]
    return arrays[0][:count], arrays[1][:count], arrays[2][:count]


cdef inline void offer(
    double* best, Py_ssize_t* chosen, Py_ssize_t k, double distance, Py_ssize_t candidate
) noexcept nogil:
    cdef Py_ssize_t place
    for place in range(k):
        if chosen[place] == candidate:
            return
    place = k - 1
    while place > 0 and best[place - 1] > distance:
        best[place], chosen[place] = best[place - 1], chosen[place - 1]
        place -= 1
    best[place], chosen[place] = distance, candidate


def keep_nearest(
    const double[:, ::1] distances,  # IN: rows by candidates
    const Py_ssize_t[::1] rows,  # IN: distinct
    const Py_ssize_t[::1] candidates,  # IN
    double[:, ::1] best,  # IN, OUT: each row's smallest distances, ascending
    Py_ssize_t[:, ::1] chosen,  # IN, OUT: whose they are
):
    """Update the nearest neighbours of `rows` with a tile of distances. No row picks itself."""
    cdef Py_ssize_t i, j, row, k = best.shape[1]
    with nogil:
        for i in range(rows.shape[0]):
            row = rows[i]
            for j in range(candidates.shape[0]):
                if distances[i, j] < best[row, k - 1] and candidates[j] != row:
                    offer(&best[row, 0], &chosen[row, 0], k, distances[i, j], candidates[j])


def first_observed(
    const double[:, ::1] values,
    const Py_ssize_t[:, ::1] order,
    const Py_ssize_t[::1] rows,
    const Py_ssize_t[::1] columns,
    Py_ssize_t k,
):
    """For each cell, return the first k values in its column along its row's `order`.

    A negative entry ends an order, and NaN pads the result.
    """
    result = np.full((rows.shape[0], k), np.nan)
    cdef double[:, ::1] out = result
    cdef Py_ssize_t cell, place, found, donor
    cdef double value
    with nogil:
        for cell in range(rows.shape[0]):
            found = 0
            for place in range(order.shape[1]):
                donor = order[rows[cell], place]
                if donor < 0 or found == k:
                    break
                value = values[donor, columns[cell]]
                if value == value:
                    out[cell, found] = value
                    found += 1
    return result
