/* The innermost loop of a graph Laplacian, on 16 signals at once. Compilers leave its running
   sums scalar unless they are spelled as vectors. */
#ifndef KM_GRAPH_PULL_H
#define KM_GRAPH_PULL_H

#if defined(__GNUC__)
typedef float km_float_lanes __attribute__((vector_size(32), aligned(4), may_alias));
typedef double km_double_lanes __attribute__((vector_size(32), aligned(8), may_alias));
#else
typedef float km_float_lanes;
typedef double km_double_lanes;
#endif

/* out = the sum over e of conductances[e] * (own - x[neighbours[e] * stride]) */
#define KM_DEFINE_PULL(real, lanes)                                                        \
    static inline void km_pull_##real(const real *own, const real *x, Py_ssize_t stride,   \
                                      const Py_ssize_t *neighbours,                        \
                                      const real *conductances, Py_ssize_t first,          \
                                      Py_ssize_t end, real *out)                           \
    {                                                                                      \
        enum { PARTS = 16 * sizeof(real) / sizeof(lanes) };                                \
        const lanes zero = {0};                                                            \
        lanes total[PARTS];                                                                \
        for (int s = 0; s < PARTS; s++) total[s] = zero;                                   \
        for (Py_ssize_t e = first; e < end; e++) {                                         \
            const lanes *other = (const lanes *)(x + neighbours[e] * stride);              \
            for (int s = 0; s < PARTS; s++)                                                \
                total[s] += conductances[e] * (((const lanes *)own)[s] - other[s]);        \
        }                                                                                  \
        for (int s = 0; s < PARTS; s++) ((lanes *)out)[s] = total[s];                      \
    }

KM_DEFINE_PULL(float, km_float_lanes)
KM_DEFINE_PULL(double, km_double_lanes)

#endif
