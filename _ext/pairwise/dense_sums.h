/* The sums over shared features, for a block of pairs of dense rows.
 *
 * The features come in words of 64, so that a set of them is one integer. A word of many rows of
 * one side is transposed into a panel that stays in the first-level cache. Each row of the other
 * side then adds up only the lines of the panel that matter to it: for products, those of its
 * non-zero cells; for the other sums, those of its observed cells, or of its holes if they are
 * fewer. A pair's terms are added in one order, whatever block it is in.
 */
#ifndef real
#include "pair_rule.h"
#include "simd.h"

enum {
    KM_BLOCK = 256, /* rows and columns of a block */
    KM_WORD = 64,
    KM_MOST_WORDS = 16, /* that are prepared at a time */
    /* The paddings keep neighbouring rows, and the kinds of sums, in different cache sets. */
    KM_PITCH = KM_BLOCK + 16,
    KM_SUMS = KM_BLOCK * KM_PITCH + 80,
    KM_PANEL_VECTORS = 8,
    KM_PANEL_BYTES = KM_PANEL_VECTORS * 64, /* of one line, at most */
    KM_WORK_BYTES = (KM_WORD + 2 * KM_BLOCK) * KM_PANEL_BYTES,
};

/* A block's rows or its columns, over `depth` of the features. */
typedef struct {
    int n, depth;
    void *values; /* [word][KM_BLOCK][KM_WORD], normalised, and 0 where missing */
    uint64_t non_zero[KM_MOST_WORDS][KM_BLOCK], seen[KM_MOST_WORDS][KM_BLOCK];
    uint64_t listed[KM_MOST_WORDS][KM_BLOCK]; /* `seen`, or the holes */
    double squares[KM_BLOCK], totals[KM_BLOCK], counts[KM_BLOCK];
    char lists_holes[KM_BLOCK];
} km_side;

enum km_term { PRODUCTS, SQUARES, VALUES };

#define PANEL (KM_PANEL_VECTORS * VECTOR_LANES)
#define WORD_OF(side, word, row) \
    ((real *)(side)->values + ((km_index)(word) * KM_BLOCK + (row)) * KM_WORD)
#define KM_TEMPLATE "dense_sums.h"
#include "each_real.h"
#else

/* Bit k says whether a[k] == b[k]. */
static KM_INLINE uint64_t TYPED(equal_bits)(const real *a, const real *b, int n)
{
    uint64_t bits = 0;
    int k = 0;
#ifdef vector_equal_bits
    for (; k + VECTOR_LANES <= n; k += VECTOR_LANES)
        bits |= (uint64_t)vector_equal_bits(vector_load(a + k), vector_load(b + k)) << k;
#endif
    for (; k < n; k++) bits |= (uint64_t)(a[k] == b[k]) << k;
    return bits;
}

/* Write (cells - centres) * scale - shift as one row of a side. */
KM_KERNEL(void, TYPED(prepare_row),
          (const real *cells, const real *centres, real scale, real shift, real tiny, km_side *side,
           int row))
{
    static const real zeros[KM_WORD] = {0};
    const real least = shift == 0 ? tiny : 0;
    const int depth = side->depth;
    real squares[16] = {0}, totals[16] = {0};
    int count = 0;
    for (int w = 0; w * KM_WORD < depth; w++, cells += KM_WORD, centres += KM_WORD) {
        const int n = KM_MIN(KM_WORD, depth - w * KM_WORD);
        real *KM_RESTRICT values = WORD_OF(side, w, row);
        for (int k = 0; k < n; k++) {
            real value = (cells[k] - centres[k]) * scale - shift;
            /* What is not zero must not underflow to it, because a zero norm is taken as exact. */
            value = ((value < least) & (value > -least) & (cells[k] != 0)) ? least : value;
            values[k] = cells[k] == cells[k] ? value : 0;
        }
        for (int k = n; k < KM_WORD; k++) values[k] = 0;
        for (int k = 0; k < n; k += 16)
            KM_VECTOR_LOOP for (int s = 0; s < 16; s++) {
                squares[s] += values[k + s] * values[k + s];
                totals[s] += values[k + s];
            }
        side->non_zero[w][row] = ~TYPED(equal_bits)(values, zeros, KM_WORD);
        count += count_bits(side->seen[w][row] = TYPED(equal_bits)(cells, cells, n));
    }
    double square = 0, total = 0;
    for (int s = 0; s < 16; s++) square += squares[s], total += totals[s];
    side->squares[row] = square, side->totals[row] = total, side->counts[row] = count;
    side->lists_holes[row] = count > depth - count + 16; /* taking from the whole costs too */
    for (int w = 0; w * KM_WORD < depth; w++) {
        const uint64_t all = ~UINT64_C(0) >> (KM_WORD - KM_MIN(KM_WORD, depth - w * KM_WORD));
        side->listed[w][row] = side->seen[w][row] ^ (side->lists_holes[row] ? all : 0);
    }
}

/* `from` is height x width. Both are rounded up to whole squares. */
static KM_INLINE void TYPED(transpose)(const real *from, km_index from_stride, int height,
                                       int width, real *to, km_index to_stride, int add)
{
    for (int r = 0; r < height; r += KM_SQUARE)
        for (int c = 0; c < width; c += KM_SQUARE)
            TYPED(transpose_square)(from + r * from_stride + c, from_stride,
                                    to + c * to_stride + r, to_stride, add);
}

/* Sum a term over the lines of the panel that `bits` selects, and write or add the result. */
static KM_INLINE void TYPED(add_lines)(enum km_term term, uint64_t bits, const real *weights,
                                       const real *panel, real *out, int add)
{
    VECTOR sums[KM_PANEL_VECTORS];
    if (add && !bits) return;
    KM_UNROLL for (int v = 0; v < KM_PANEL_VECTORS; v++) sums[v] = vector_of(0);
    for (; bits; bits &= bits - 1) {
        const km_index k = lowest_bit(bits);
        const VECTOR weight = vector_of(term == PRODUCTS ? weights[k] : 0);
        KM_UNROLL for (int v = 0; v < KM_PANEL_VECTORS; v++) {
            const VECTOR y = vector_load(panel + k * PANEL + v * VECTOR_LANES);
            sums[v] = term == VALUES ? vector_add(sums[v], y)
                                     : vector_add_product(sums[v], y, term == SQUARES ? y : weight);
        }
    }
    KM_UNROLL for (int v = 0; v < KM_PANEL_VECTORS; v++, out += VECTOR_LANES)
        vector_store(out, add ? vector_add(vector_load(out), sums[v]) : sums[v]);
}

/* The products of four rows with every line: with few zeros, sharing the loads is worth more. */
static KM_INLINE void TYPED(add_all_products)(const real *weights, int n_lines, const real *panel,
                                              int width, real *out, int add)
{
    enum { ACROSS = KM_AVX512 || KM_NEON ? 4 : 2 };
    for (int first = 0; first < width; first += ACROSS * VECTOR_LANES) {
        VECTOR sums[4][ACROSS], y[ACROSS];
        KM_UNROLL for (int r = 0; r < 4; r++)
            KM_UNROLL for (int v = 0; v < ACROSS; v++) sums[r][v] = vector_of(0);
        for (km_index k = 0; k < n_lines; k++) {
            KM_UNROLL for (int v = 0; v < ACROSS; v++)
                y[v] = vector_load(panel + k * PANEL + first + v * VECTOR_LANES);
            KM_UNROLL for (int r = 0; r < 4; r++) {
                const VECTOR weight = vector_of(weights[r * KM_WORD + k]);
                KM_UNROLL for (int v = 0; v < ACROSS; v++)
                    sums[r][v] = vector_add_product(sums[r][v], y[v], weight);
            }
        }
        KM_UNROLL for (int r = 0; r < 4; r++)
            KM_UNROLL for (int v = 0; v < ACROSS; v++) {
                real *at = out + r * KM_PITCH + first + v * VECTOR_LANES;
                vector_store(at, add ? vector_add(vector_load(at), sums[r][v]) : sums[r][v]);
            }
    }
}

static void TYPED(add_products)(const km_side *own, int w, const real *panel, int width, real *out,
                                int add)
{
    const int n_lines = KM_MIN(KM_WORD, own->depth - w * KM_WORD);
    for (int top = 0; top < own->n; top += 4) {
        const int stop = KM_MIN(top + 4, own->n);
        int n_terms = 0;
        for (int r = top; r < stop; r++) n_terms += count_bits(own->non_zero[w][r]);
        if (n_terms * PANEL > 2 * n_lines * width && stop == top + 4)
            TYPED(add_all_products)(WORD_OF(own, w, top), n_lines, panel, width,
                                    out + top * KM_PITCH, add);
        else
            for (int r = top; r < stop; r++)
                TYPED(add_lines)(PRODUCTS, own->non_zero[w][r], WORD_OF(own, w, r), panel,
                                 out + r * KM_PITCH, add);
    }
}

static KM_INLINE void TYPED(add_listed)(enum km_term term, const km_side *own, int w,
                                        const real *panel, real *out)
{
    for (int r = 0; r < own->n; r++)
        TYPED(add_lines)(term, own->listed[w][r], NULL, panel, out + r * PANEL, w > 0);
}

/* Sum row c of `other`, and its squares, over what row r of `own` observes. */
static void TYPED(sum_directly)(const km_side *own, int r, const km_side *other, int c,
                                real *square, real *total)
{
    double squares = 0, totals = 0;
    for (int w = 0; w * KM_WORD < own->depth; w++) {
        const real *y = WORD_OF(other, w, c);
        for (uint64_t bits = own->seen[w][r] & other->non_zero[w][c]; bits; bits &= bits - 1) {
            const double value = y[lowest_bit(bits)];
            squares += value * value, totals += value;
        }
    }
    *square = (real)squares, *total = (real)totals;
}

/* Turn sums over holes into sums over observed cells. `totals` may be NULL. */
static void TYPED(take_from_whole)(const km_side *own, const km_side *other, int first, int width,
                                   real *squares, real *totals)
{
    real whole[PANEL], whole_totals[PANEL], unused;
    for (int c = 0; c < width; c++)
        whole[c] = (real)other->squares[first + c], whole_totals[c] = (real)other->totals[first + c];
    for (int r = 0; r < own->n; r++) {
        real *square = squares + r * PANEL, *total = totals ? totals + r * PANEL : NULL;
        int cancelled = 0;
        if (!own->lists_holes[r]) continue;
        /* Where the holes held most of a row, the difference has lost too many digits. */
        for (int c = 0; c < width; c++) {
            square[c] = whole[c] - square[c];
            cancelled |= !(4 * square[c] >= whole[c]);
        }
        if (total)
            for (int c = 0; c < width; c++) total[c] = whole_totals[c] - total[c];
        for (int c = 0; cancelled && c < width; c++)
            if (!(4 * square[c] >= whole[c]))
                TYPED(sum_directly)(own, r, other, first + c, square + c, total ? total + c : &unused);
    }
}

/* Move sums of all rows of one side, against `width` rows of the other, into the block. */
static void TYPED(deliver)(const real *from, int height, int first, int width, int turn, int add,
                           real *sums)
{
    if (turn)
        TYPED(transpose)(from, PANEL, height, width, sums + first * KM_PITCH, KM_PITCH, add);
    else
        for (int r = 0; r < height; r++) {
            real *KM_RESTRICT row = sums + r * KM_PITCH + first;
            for (int c = 0; c < width; c++) row[c] = (add ? row[c] : 0) + from[r * PANEL + c];
        }
}

/* The sums of `other`'s values over what `own` observes. With `turn`, `own` is the columns. */
static void TYPED(add_values)(const km_rule *rule, const km_side *own, const km_side *other,
                              int turn, int add, real *work, real *sums)
{
    real *panel = work, *squares = panel + KM_WORD * PANEL;
    real *totals = rule->metric == KM_PEARSON ? squares + KM_BLOCK * PANEL : NULL;
    for (int first = 0; first < other->n; first += PANEL) {
        const int width = KM_MIN(PANEL, other->n - first);
        for (int w = 0; w * KM_WORD < own->depth; w++) {
            TYPED(transpose)(WORD_OF(other, w, first), KM_WORD, width,
                             KM_MIN(KM_WORD, own->depth - w * KM_WORD), panel, PANEL, 0);
            if (!turn)
                TYPED(add_products)(own, w, panel, width, sums + KM_XY * KM_SUMS + first, add || w);
            if (rule->metric != KM_INNER) TYPED(add_listed)(SQUARES, own, w, panel, squares);
            if (totals) TYPED(add_listed)(VALUES, own, w, panel, totals);
        }
        if (rule->metric == KM_INNER) continue;
        TYPED(take_from_whole)(own, other, first, width, squares, totals);
        TYPED(deliver)(squares, own->n, first, width, turn, add,
                       sums + (turn ? KM_XX : KM_YY) * KM_SUMS);
        if (totals)
            TYPED(deliver)(totals, own->n, first, width, turn, add,
                           sums + (turn ? KM_X : KM_Y) * KM_SUMS);
    }
}

static void TYPED(add_counts)(const km_side *rows, const km_side *columns, int add, real *work,
                              real *sums)
{
    real *panel = work, *counts = panel + KM_WORD * PANEL, whole[PANEL];
    uint32_t halves[2][PANEL];
    for (int first = 0; first < columns->n; first += PANEL) {
        const int width = KM_MIN(PANEL, columns->n - first);
        for (int w = 0; w * KM_WORD < rows->depth; w++) {
            const int n_lines = KM_MIN(KM_WORD, rows->depth - w * KM_WORD);
            const uint64_t *seen = columns->seen[w] + first;
            for (int c = 0; c < width; c++)
                halves[0][c] = (uint32_t)seen[c], halves[1][c] = (uint32_t)(seen[c] >> 32);
            for (int k = 0; k < n_lines; k++)
                for (int c = 0; c < width; c++)
                    panel[k * PANEL + c] = (real)(int32_t)(halves[k / 32][c] >> k % 32 & 1);
            TYPED(add_listed)(VALUES, rows, w, panel, counts);
        }
        for (int c = 0; c < width; c++) whole[c] = (real)columns->counts[first + c];
        for (int r = 0; r < rows->n; r++) {
            real *count = counts + r * PANEL;
            if (rows->lists_holes[r])
                for (int c = 0; c < width; c++) count[c] = whole[c] - count[c];
        }
        TYPED(deliver)(counts, rows->n, first, width, 0, add, sums + KM_COUNT * KM_SUMS);
    }
}

/* Write or add the sums that the metric needs: [kind][row][column], KM_SUMS and KM_PITCH apart. */
KM_KERNEL(void, TYPED(sum_sides),
          (const km_rule *rule, const km_side *rows, const km_side *columns, int add, real *work,
           real *sums))
{
    TYPED(add_values)(rule, rows, columns, 0, add, work, sums);
    if (rule->metric != KM_INNER) TYPED(add_values)(rule, columns, rows, 1, add, work, sums);
    if (km_needs_count(rule)) TYPED(add_counts)(rows, columns, add, work, sums);
}

/* The sum of ((x - y) * scale)^2 over the shared features, for close rows. */
KM_KERNEL(double, TYPED(shared_distance), (const real *x, const real *y, km_index n, double scale))
{
    double lanes[16] = {0}, total = 0;
    for (km_index k = 0; k < n; k += 16) {
        const int width = (int)KM_MIN(16, n - k);
        for (int s = 0; s < width; s++) {
            const double gap = ((double)x[k + s] - y[k + s]) * scale;
            lanes[s] += gap == gap ? gap * gap : 0;
        }
    }
    for (int s = 0; s < 16; s++) total += lanes[s];
    return total;
}

#endif
