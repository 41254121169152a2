/* The metrics of binary rows from their counts, in loops that the compiler vectorises. */
#ifndef KM_COUNT_FORMULAS_H
#define KM_COUNT_FORMULAS_H

#include <math.h>
#include <stdint.h>

#include "dispatch.h"
#include "pair_rule.h"

/* Over the features that both rows observe: the ones of both, of each, and the features. */
typedef struct {
    const int32_t *both, *left, *right, *shared;
} km_counts;

/* An undefined pair comes out as 0 / 0. Rounding is monotone, so no ratio can pass 1. */
#define KM_DEFINE_FINISH(name, real, root)                                                    \
    static void name(const km_rule *rule, km_counts counts, int n, real *KM_RESTRICT out)     \
    {                                                                                         \
        const int32_t *both = counts.both, *left = counts.left, *right = counts.right;        \
        const int32_t *shared = counts.shared, least = (int32_t)rule->min_overlap;            \
        const double width = rule->n_features, rate = rule->root_gamma * rule->root_gamma;    \
        if (rule->metric == KM_COSINE)                                                        \
            for (int c = 0; c < n; c++)                                                       \
                out[c] = (real)both[c] / root((real)left[c] * (real)right[c]);                \
        else if (rule->metric == KM_JACCARD)                                                  \
            for (int c = 0; c < n; c++)                                                       \
                out[c] = (real)both[c] / (real)(left[c] + right[c] - both[c]);                \
        else if (rule->metric == KM_INNER)                                                    \
            for (int c = 0; c < n; c++) out[c] = (real)(width * both[c] / shared[c]);         \
        else if (rule->metric == KM_RBF)                                                      \
            for (int c = 0; c < n; c++)                                                       \
                out[c] = (real)(width * (2 * both[c] - left[c] - right[c]) / shared[c] * rate); \
        else                                                                                  \
            for (int c = 0; c < n; c++) {                                                     \
                const double m = shared[c], x = left[c], y = right[c];                        \
                out[c] = (real)((m * both[c] - x * y) / sqrt((x * (m - x)) * (y * (m - y)))); \
            }                                                                                 \
        if (least > 1)                                                                        \
            for (int c = 0; c < n; c++) out[c] = shared[c] < least ? (real)NAN : out[c];      \
    }

KM_DEFINE_FINISH(km_finish_float, float, sqrtf)
KM_DEFINE_FINISH(km_finish_double, double, sqrt)
#if KM_X86
KM_TARGET("avx2") KM_DEFINE_FINISH(km_finish_float_avx2, float, sqrtf)
KM_TARGET("avx2") KM_DEFINE_FINISH(km_finish_double_avx2, double, sqrt)
#else
#define km_finish_float_avx2 km_finish_float
#define km_finish_double_avx2 km_finish_double
#endif

#define km_finish_floats(level, rule, counts, n, out) \
    ((level) == KM_AVX2 ? km_finish_float_avx2 : km_finish_float)(rule, counts, n, out)
#define km_finish_doubles(level, rule, counts, n, out) \
    ((level) == KM_AVX2 ? km_finish_double_avx2 : km_finish_double)(rule, counts, n, out)

#endif
