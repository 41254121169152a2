/* The metrics of real rows from their sums, in loops that the compiler vectorises. */
#ifndef real
#include "dispatch.h"
#include "pair_rule.h"

static KM_INLINE double quick_cosine(double xy, double xx, double yy, double tiny)
{
    double value = km_within_one(xy / sqrt(xx * yy));
    value = ((xx >= tiny) & (yy >= tiny)) ? value : INFINITY;
    return ((xx == 0) | (yy == 0)) ? NAN : value;
}

#define KM_TEMPLATE "sum_formulas.h"
#include "each_real.h"
#else

/* Turn n sets of sums, whose kinds lie `stride` apart, into entries. An entry that the sums cannot
 * give accurately, or whose sums are NaN, becomes +infinity. Returns whether there is one. */
KM_KERNEL(int, TYPED(finish_sums),
          (km_rule rule, const real *sums, km_index stride, km_index n, real *KM_RESTRICT out))
{
    const real *xy = sums + KM_XY * stride, *count = sums + KM_COUNT * stride;
    const real *xx = sums + KM_XX * stride, *yy = sums + KM_YY * stride;
    const real *x = sums + KM_X * stride, *y = sums + KM_Y * stride;
    int unfinished = 0;
    if (rule.metric == KM_COSINE)
        for (km_index c = 0; c < n; c++)
            out[c] = (real)quick_cosine(xy[c], xx[c], yy[c], rule.tiny);
    else if (rule.metric == KM_JACCARD)
        for (km_index c = 0; c < n; c++)
            out[c] = (real)km_within_one(xy[c] / ((double)xx[c] + yy[c] - xy[c]));
    else if (rule.metric == KM_INNER)
        for (km_index c = 0; c < n; c++) out[c] = (real)(xy[c] * (rule.n_features / count[c]));
    else if (rule.metric == KM_RBF)
        for (km_index c = 0; c < n; c++) {
            const double total = (double)xx[c] + yy[c], distance = total - 2 * (double)xy[c];
            const int accurate = (distance >= rule.cancellation * total) & (distance < INFINITY);
            out[c] = (real)(accurate ? -distance * (rule.n_features / count[c]) : INFINITY);
        }
    else
        for (km_index c = 0; c < n; c++) {
            const double share = 1 / (double)count[c], a = x[c], b = y[c], aa = xx[c], bb = yy[c];
            const double x_spread = aa - a * a * share, y_spread = bb - b * b * share;
            double value = quick_cosine(xy[c] - a * b * share, x_spread, y_spread, rule.tiny);
            value = ((x_spread > rule.cancellation * aa) & (y_spread > rule.cancellation * bb))
                        ? value
                        : INFINITY;
            out[c] = (real)((((double)count[c] < 2) | (aa == 0) | (bb == 0)) ? NAN : value);
        }
    if (km_needs_count(&rule))
        for (km_index c = 0; c < n; c++) out[c] = count[c] < rule.min_overlap ? (real)NAN : out[c];
    for (km_index c = 0; c < n; c++) unfinished |= out[c] == (real)INFINITY;
    return unfinished;
}

#endif
