/* The inner loops of factors.pyx. */
#ifndef real
#include "vectors.h"

#define KM_TEMPLATE "factors_loops.h"
#include "each_real.h"
#else

/* `terms` has room for 2 k numbers. */
KM_KERNEL(void, TYPED(place_row),
          (real *row, const real *weights, double radius, real *terms, km_index k, double *shift))
{
    real *slopes = terms + k, mu = 0;
    if (radius > 0) /* start where no single term is too long */
        for (km_index j = 0; j < k; j++) {
            const real least = (real)(fabs(row[j]) / radius) - weights[j];
            mu = least > mu ? least : mu;
        }
    for (int step = 0; step < 40; step++) {
        for (km_index j = 0; j < k; j++) {
            const real inverse = 1 / (weights[j] + mu);
            terms[j] = row[j] * inverse;
            slopes[j] = terms[j] * inverse;
        }
        const double squares = TYPED(dot)(terms, terms, k);
        if (radius <= 0 || !(squares > 1.001 * radius * radius)) break;
        /* Newton's method on 1 / |v|, which is concave in mu: the steps never overshoot. */
        mu += (real)(squares / TYPED(dot)(terms, slopes, k) * (sqrt(squares) / radius - 1));
    }
    for (km_index j = 0; j < k; j++) row[j] = radius != 0 ? terms[j] : 0;
    *shift = mu;
}

#endif
