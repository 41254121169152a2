/* The inner loop of tiles.pyx. */
#ifndef real
#include "dispatch.h"

#define KM_TEMPLATE "tiles_loops.h"
#include "each_real.h"
#else

/* Add the distances from x to `others`. `products` holds -2 <x, y>, and is overwritten. */
KM_KERNEL(void, TYPED(finish_row),
          (real *products, const real *x, const real *others, km_index count, km_index width,
           real own_norm, const real *norms, int root, double *out))
{
    /* Below this share of the norms, cancellation has taken too many digits. */
    const real trusted = (real)(KM_DOUBLE ? 1e-6 : 4e-3);
    int cancelled = 0;
    for (km_index j = 0; j < count; j++) {
        products[j] += own_norm + norms[j];
        cancelled |= products[j] < trusted * (own_norm + norms[j]);
    }
    for (km_index j = 0; cancelled && j < count; j++)
        if (products[j] < trusted * (own_norm + norms[j])) {
            const real *y = others + j * width;
            real total = 0;
            for (km_index k = 0; k < width; k++) total += (x[k] - y[k]) * (x[k] - y[k]);
            products[j] = total;
        }
    if (root)
        for (km_index j = 0; j < count; j++) out[j] += MATH(sqrt)(products[j]);
    else
        for (km_index j = 0; j < count; j++) out[j] += products[j];
}

#endif
