/* The metrics of binary rows from their counts, in loops that the compiler vectorises. */
#ifndef real
#include "dispatch.h"
#include "pair_rule.h"

/* Over the features that both rows observe: the ones of both, of each, and the features. */
typedef struct {
    const int32_t *both, *left, *right, *shared;
} km_counts;

#define KM_TEMPLATE "count_formulas.h"
#include "each_real.h"
#else

/* An undefined pair comes out as 0 / 0. Rounding is monotone, so no ratio can pass 1. */
KM_KERNEL(void, TYPED(finish_counts),
          (const km_rule *rule, km_counts counts, int n, real *KM_RESTRICT out))
{
    const int32_t *both = counts.both, *left = counts.left, *right = counts.right;
    const int32_t *shared = counts.shared, least = (int32_t)rule->min_overlap;
    const double width = rule->n_features, rate = rule->root_gamma * rule->root_gamma;
    if (rule->metric == KM_COSINE)
        for (int c = 0; c < n; c++)
            out[c] = (real)both[c] / MATH(sqrt)((real)left[c] * (real)right[c]);
    else if (rule->metric == KM_JACCARD)
        for (int c = 0; c < n; c++)
            out[c] = (real)both[c] / (real)(left[c] + right[c] - both[c]);
    else if (rule->metric == KM_INNER)
        for (int c = 0; c < n; c++) out[c] = (real)(width * both[c] / shared[c]);
    else if (rule->metric == KM_RBF)
        for (int c = 0; c < n; c++)
            out[c] = (real)(width * (2 * both[c] - left[c] - right[c]) / shared[c] * rate);
    else
        for (int c = 0; c < n; c++) {
            const double m = shared[c], x = left[c], y = right[c];
            out[c] = (real)((m * both[c] - x * y) / sqrt((x * (m - x)) * (y * (m - y))));
        }
    if (least > 1)
        for (int c = 0; c < n; c++) out[c] = shared[c] < least ? (real)NAN : out[c];
}

#endif
