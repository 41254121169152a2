/* Short vector loops that compilers vectorise without reordering sums, as in vectors.pxd. */
#if defined(real)

static KM_INLINE real TYPED(dot)(const real *a, const real *b, km_index size)
{
    const km_index whole = size - size % 16;
    real lanes[16] = {0}, total = 0;
    for (km_index i = 0; i < whole; i += 16)
        for (int s = 0; s < 16; s++) lanes[s] += a[i + s] * b[i + s];
    for (km_index i = whole; i < size; i++) total += a[i] * b[i];
    for (int s = 0; s < 16; s++) total += lanes[s];
    return total;
}

static KM_INLINE void TYPED(axpy)(real alpha, const real *x, real *y, km_index size)
{
    for (km_index i = 0; i < size; i++) y[i] += alpha * x[i];
}

#elif !defined(KM_VECTORS_H)
#define KM_VECTORS_H
#include "dispatch.h"
#define KM_TEMPLATE "vectors.h"
#include "each_real.h"
#endif
