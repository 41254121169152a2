/* The product of a matrix of terms with a matrix of zeros and ones, in a quarter of the additions.
 *
 * The features form groups of four. For a cache line's worth of rows of terms, the sums over all
 * sixteen subsets of a group are tabulated once; each row of the mask then picks one per group.
 * Group g of n_groups holds the features g, g + n_groups, g + 2 n_groups and g + 3 n_groups.
 */
#ifndef real
#include "dispatch.h"

#define KM_MASK_ROWS 256
/* The tables of this many groups, at 1 kB each, stay in the first-level cache. */
#define KM_GROUPS 20

typedef struct {
    const void *terms;    /* n_terms x (4 n_groups) */
    const uint8_t *masks; /* n_masks, rounded up to fours, x n_groups: 8 times the subset */
    void *sums;           /* entry (mask m, terms t) is at m * mask_step + t * term_step */
    km_index n_terms, n_masks, n_groups, mask_step, term_step;
    int square; /* sum the squares of the terms */
    int first;  /* overwrite the sums instead of adding to them */
} km_masked;

/* A line is 64 bytes: one sum for each of several rows of terms. */
#define KM_LANES(real) ((int)(64 / sizeof(real)))

#define KM_PLUS(a, b) ((a) + (b))
#define KM_TEMPLATE "masked_sums.h"
#include "each_real.h"
#else

#if defined(__GNUC__)
typedef real TYPED(vector) __attribute__((vector_size(KM_AVX2 ? 32 : 16)));
#else
typedef real TYPED(vector);
#endif

typedef union KM_ALIGNED {
    TYPED(vector) parts[64 / sizeof(TYPED(vector))];
    real lanes[KM_LANES(real)];
} TYPED(line);

static KM_INLINE void TYPED(tabulate)(const km_masked *job, km_index t, int n_lanes,
                                             km_index start, int n, TYPED(line) tables[][16])
{
    const km_index step = job->n_groups;
    const int square = job->square;
    for (int l = 0; l < n_lanes; l++)
        for (int bit = 0; bit < 4; bit++) {
            const real *terms = (const real *)job->terms + (4 * (t + l) + bit) * step + start;
            for (int g = 0; g < n; g++)
                tables[g][1 << bit].lanes[l] = square ? terms[g] * terms[g] : terms[g];
        }
    for (int g = 0; g < n; g++)
        for (int high = 2; high < 16; high *= 2)
            for (int p = 0; p < (int)(64 / sizeof(TYPED(vector))); p++) {
                const TYPED(vector) term = tables[g][high].parts[p];
                for (int low = 1; low < high; low++)
                    tables[g][high + low].parts[p] = KM_PLUS(tables[g][low].parts[p], term);
            }
}

/* Four rows of the mask at once keep enough independent additions in flight. */
static KM_INLINE void TYPED(pick)(TYPED(line) tables[][16], const uint8_t *masks,
                                         km_index step, km_index n, TYPED(line) *totals)
{
    for (int p = 0; p < (int)(64 / sizeof(TYPED(vector))); p += 2) {
        TYPED(vector) sums[4][2];
        for (int m = 0; m < 4; m++)
            for (int h = 0; h < 2; h++) sums[m][h] = totals[m].parts[p + h];
        for (km_index g = 0; g < n; g++)
            for (int m = 0; m < 4; m++) {
                const TYPED(vector) *line = (TYPED(vector) *)((char *)tables[g] + 8u * masks[m * step + g]);
                for (int h = 0; h < 2; h++) sums[m][h] = KM_PLUS(sums[m][h], line[p + h]);
            }
        for (int m = 0; m < 4; m++)
            for (int h = 0; h < 2; h++) totals[m].parts[p + h] = sums[m][h];
    }
}

KM_KERNEL(void, TYPED(masked_sums), (const km_masked *job))
{
    TYPED(line) tables[KM_GROUPS][16] = {0}, totals[KM_MASK_ROWS];
    const km_index n_masks = job->n_masks, n_groups = job->n_groups;
    for (km_index t = 0; t < job->n_terms; t += KM_LANES(real)) {
        const int n_lanes = (int)KM_MIN(KM_LANES(real), job->n_terms - t);
        memset(totals, 0, (n_masks + 3) / 4 * 4 * sizeof totals[0]);
        for (km_index start = 0; start < n_groups; start += KM_GROUPS) {
            const int n = (int)KM_MIN(KM_GROUPS, n_groups - start);
            TYPED(tabulate)(job, t, n_lanes, start, n, tables);
            for (km_index m = 0; m < n_masks; m += 4)
                TYPED(pick)(tables, job->masks + m * n_groups + start, n_groups, n, totals + m);
        }
        for (km_index m = 0; m < n_masks; m++) {
            real *sums = (real *)job->sums + m * job->mask_step + t * job->term_step;
            for (int l = 0; l < n_lanes; l++)
                sums[l * job->term_step] =
                    totals[m].lanes[l] + (job->first ? 0 : sums[l * job->term_step]);
        }
    }
}

#endif
