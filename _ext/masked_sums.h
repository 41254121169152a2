/* The product of a matrix of terms with a matrix of zeros and ones, in a quarter of the additions.
 *
 * The features form groups of four. For a cache line's worth of rows of terms, the sums over all
 * sixteen subsets of a group are tabulated once; each row of the mask then picks one per group.
 * Group g of n_groups holds the features g, g + n_groups, g + 2 n_groups and g + 3 n_groups.
 */
#ifndef KM_MASKED_SUMS_H
#define KM_MASKED_SUMS_H

#include <Python.h>
#include <stdint.h>
#include <string.h>

#include "dispatch.h"

#define KM_MASK_ROWS 256
/* The tables of this many groups, at 1 kB each, stay in the first-level cache. */
#define KM_GROUPS 20

typedef struct {
    const void *terms;    /* n_terms x (4 n_groups) */
    const uint8_t *masks; /* n_masks, rounded up to fours, x n_groups: 8 times the subset */
    void *sums;           /* entry (mask m, terms t) is at m * mask_step + t * term_step */
    Py_ssize_t n_terms, n_masks, n_groups, mask_step, term_step;
    int square; /* sum the squares of the terms */
    int first;  /* overwrite the sums instead of adding to them */
} km_masked;

/* A line is 64 bytes: one sum for each of several rows of terms. */
#define KM_LANES(real) ((int)(64 / sizeof(real)))

#define KM_DEFINE_MASKED_SUMS(name, target, real, vector, add)                                       \
    typedef union KM_ALIGNED {                                                                       \
        vector parts[64 / sizeof(vector)];                                                           \
        real lanes[KM_LANES(real)];                                                                  \
    } name##_line;                                                                                   \
                                                                                                     \
    target static KM_INLINE void name##_tabulate(const km_masked *job, Py_ssize_t t, int n_lanes,    \
                                                 Py_ssize_t start, int n, name##_line tables[][16])  \
    {                                                                                                \
        const Py_ssize_t step = job->n_groups;                                                       \
        const int square = job->square;                                                              \
        for (int l = 0; l < n_lanes; l++)                                                            \
            for (int bit = 0; bit < 4; bit++) {                                                      \
                const real *terms = (const real *)job->terms + (4 * (t + l) + bit) * step + start;   \
                for (int g = 0; g < n; g++)                                                          \
                    tables[g][1 << bit].lanes[l] = square ? terms[g] * terms[g] : terms[g];          \
            }                                                                                        \
        for (int g = 0; g < n; g++)                                                                  \
            for (int high = 2; high < 16; high *= 2)                                                 \
                for (int p = 0; p < (int)(64 / sizeof(vector)); p++) {                               \
                    const vector term = tables[g][high].parts[p];                                    \
                    for (int low = 1; low < high; low++)                                             \
                        tables[g][high + low].parts[p] = add(tables[g][low].parts[p], term);         \
                }                                                                                    \
    }                                                                                                \
                                                                                                     \
    /* Four rows of the mask at once keep enough independent additions in flight. */                 \
    target static KM_INLINE void name##_pick(name##_line tables[][16], const uint8_t *masks,         \
                                             Py_ssize_t step, Py_ssize_t n, name##_line *totals)     \
    {                                                                                                \
        for (int p = 0; p < (int)(64 / sizeof(vector)); p += 2) {                                    \
            vector sums[4][2];                                                                       \
            for (int m = 0; m < 4; m++)                                                              \
                for (int h = 0; h < 2; h++) sums[m][h] = totals[m].parts[p + h];                     \
            for (Py_ssize_t g = 0; g < n; g++)                                                       \
                for (int m = 0; m < 4; m++) {                                                        \
                    const vector *line = (vector *)((char *)tables[g] + 8u * masks[m * step + g]);   \
                    for (int h = 0; h < 2; h++) sums[m][h] = add(sums[m][h], line[p + h]);           \
                }                                                                                    \
            for (int m = 0; m < 4; m++)                                                              \
                for (int h = 0; h < 2; h++) totals[m].parts[p + h] = sums[m][h];                     \
        }                                                                                            \
    }                                                                                                \
                                                                                                     \
    target static void name(const km_masked *job)                                                    \
    {                                                                                                \
        name##_line tables[KM_GROUPS][16] = {0}, totals[KM_MASK_ROWS];                               \
        const Py_ssize_t n_masks = job->n_masks, n_groups = job->n_groups;                           \
        for (Py_ssize_t t = 0; t < job->n_terms; t += KM_LANES(real)) {                              \
            const int n_lanes = (int)Py_MIN(KM_LANES(real), job->n_terms - t);                       \
            memset(totals, 0, (n_masks + 3) / 4 * 4 * sizeof totals[0]);                             \
            for (Py_ssize_t start = 0; start < n_groups; start += KM_GROUPS) {                       \
                const int n = (int)Py_MIN(KM_GROUPS, n_groups - start);                              \
                name##_tabulate(job, t, n_lanes, start, n, tables);                                  \
                for (Py_ssize_t m = 0; m < n_masks; m += 4)                                          \
                    name##_pick(tables, job->masks + m * n_groups + start, n_groups, n, totals + m); \
            }                                                                                        \
            for (Py_ssize_t m = 0; m < n_masks; m++) {                                               \
                real *sums = (real *)job->sums + m * job->mask_step + t * job->term_step;            \
                for (int l = 0; l < n_lanes; l++)                                                    \
                    sums[l * job->term_step] =                                                       \
                        totals[m].lanes[l] + (job->first ? 0 : sums[l * job->term_step]);            \
            }                                                                                        \
        }                                                                                            \
    }

#if defined(__GNUC__) || defined(__clang__)
typedef float km_floats __attribute__((vector_size(16)));
typedef double km_doubles __attribute__((vector_size(16)));
#else
typedef float km_floats;
typedef double km_doubles;
#endif
#define KM_PLUS(a, b) ((a) + (b))

KM_DEFINE_MASKED_SUMS(km_masked_floats, , float, km_floats, KM_PLUS)
KM_DEFINE_MASKED_SUMS(km_masked_doubles, , double, km_doubles, KM_PLUS)
#if KM_X86
KM_DEFINE_MASKED_SUMS(km_masked_floats_avx2, KM_TARGET("avx2"), float, __m256, _mm256_add_ps)
KM_DEFINE_MASKED_SUMS(km_masked_doubles_avx2, KM_TARGET("avx2"), double, __m256d, _mm256_add_pd)
#endif

static void km_masked_sums(int level, int is_double, const km_masked *job)
{
#if KM_X86
    if (level == KM_AVX2)
        (is_double ? km_masked_doubles_avx2 : km_masked_floats_avx2)(job);
    else
#endif
        (is_double ? km_masked_doubles : km_masked_floats)(job);
}

#endif
