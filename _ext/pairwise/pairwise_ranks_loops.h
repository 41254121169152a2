/* The sums of pairwise_ranks.pyx over a block of dense rows. */
#include "dispatch.h"

enum { LANES = 8, PAIRS = LANES * LANES }; /* one row is ranked against LANES rows at once */

/* No count overflows its lane, so adding words adds four lanes at once on any CPU. */
typedef union {
    int16_t each[LANES];
    uint64_t words[2];
} km_lanes;

/* A few consecutive dense rows. */
typedef struct {
    const int16_t *order; /* the features by rising value, missing ones last */
    const int16_t *ends;  /* for each place in that order, where its tie ends; 0 if it is missing */
    km_index n;
} km_side;

/* The column ties are by column and row; the other sums by row and column. */
typedef struct {
    double products[PAIRS], row_ties[PAIRS], column_ties[PAIRS], counts[PAIRS];
} km_sums;

/* Set each feature's lane to 2 where that row observes it, and to 0 elsewhere. */
static void mark_seen(km_side side, km_index p, km_lanes *seen)
{
    memset(seen, 0, p * sizeof(km_lanes));
    for (km_index row = 0; row < side.n; row++)
        for (km_index place = row * p; place < row * p + p; place++)
            seen[side.order[place]].each[row] = 2 * (side.ends[place] > 0);
}

/* Write twice the rank less one against each lane, and 0 where the row itself is missing.
 * `ranks` has a stride of LANES. `ties` receives the sum of size^3 - size over the ties. */
static KM_INLINE void rank_row(const int16_t *order, const int16_t *ends, km_index p,
                               const km_lanes *seen, km_lanes *ranks, double *ties, double *counts)
{
    km_lanes below, tied;
    km_index start = 0;
    uint64_t low = 0, high = 0, cubes[LANES] = {0};
    while (start < p && ends[start]) {
        const km_index stop = ends[start], feature = order[start];
        if (stop == start + 1) {
            const uint64_t own_low = seen[feature].words[0], own_high = seen[feature].words[1];
            ranks[feature * LANES].words[0] = low + (own_low >> 1);
            ranks[feature * LANES].words[1] = high + (own_high >> 1);
            low += own_low, high += own_high, start++;
            continue;
        }
        tied.words[0] = tied.words[1] = 0;
        for (km_index place = start; place < stop; place++) {
            tied.words[0] += seen[order[place]].words[0];
            tied.words[1] += seen[order[place]].words[1];
        }
        for (km_index place = start; place < stop; place++) {
            ranks[order[place] * LANES].words[0] = low + (tied.words[0] >> 1);
            ranks[order[place] * LANES].words[1] = high + (tied.words[1] >> 1);
        }
        for (int lane = 0; lane < LANES; lane++) {
            const uint64_t size = tied.each[lane] >> 1;
            cubes[lane] += size * size * size - size;
        }
        low += tied.words[0], high += tied.words[1], start = stop;
    }
    for (; start < p; start++) memset(ranks + order[start] * LANES, 0, sizeof(km_lanes));
    below.words[0] = low, below.words[1] = high;
    for (int lane = 0; lane < LANES; lane++)
        ties[lane] = (double)cubes[lane], counts[lane] = below.each[lane] >> 1;
}

KM_KERNEL(void, sum_block,
          (km_side rows, km_side columns, km_index p, km_lanes *scratch, km_sums *sums))
{
    km_lanes *seen = scratch, *down = scratch + p, *across = down + p * LANES;
    int16_t straight[PAIRS], turned[PAIRS];
    double products[PAIRS] = {0};
    mark_seen(rows, p, seen);
    for (km_index j = 0; j < columns.n; j++)
        rank_row(columns.order + j * p, columns.ends + j * p, p, seen, across + j,
                 sums->column_ties + j * LANES, sums->counts);
    mark_seen(columns, p, seen);
    for (km_index i = 0; i < rows.n; i++)
        rank_row(rows.order + i * p, rows.ends + i * p, p, seen, down + i,
                 sums->row_ties + i * LANES, sums->counts + i * LANES);
    for (km_index feature = 0; feature < p; feature++) {
        memcpy(straight, across + feature * LANES, sizeof straight);
        for (int i = 0; i < LANES; i++)
            for (int j = 0; j < LANES; j++) turned[i * LANES + j] = straight[j * LANES + i];
        memcpy(straight, down + feature * LANES, sizeof straight);
        for (int i = 0; i < PAIRS; i++) products[i] += straight[i] * turned[i];
    }
    memcpy(sums->products, products, sizeof products);
}
