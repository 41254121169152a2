/* Conditions rows on their observed cells, for conditional.pyx. Each vector lane inverts the block
 * of one pattern. A short block is padded with the index p: a unit diagonal, coupled to nothing. */
#include "dispatch.h"

#if defined(__GNUC__) || defined(__clang__)
typedef double lanes __attribute__((vector_size(KM_VECTOR_BYTES), may_alias));
#define PREFETCH __builtin_prefetch
#else
typedef double lanes;
#define PREFETCH (void)
#endif
enum { W = sizeof(lanes) / sizeof(double), BATCH = 8, ROWS_AHEAD = 8 };
#define LANE(vector, s) ((double *)&(vector))[s]
#define TRIANGLE(n) ((n) * ((n) + 1) / 2)

/* Pattern g selects `cells[cell_starts[g]:cell_starts[g + 1]]`, and likewise has some `rows`.
 * Matrices and vectors of the model are padded with zeros to `stride`. Outputs may be null. */
typedef struct {
    km_index p, n_rows, stride, data_stride;
    const km_index *cell_starts, *row_starts, *rows;
    const int32_t *cells;
    const double *data, *weights, *mean, *covariance, *precision;
    double log_determinant;
    double *filled, *variances, *logs;
} Sweep;

/* out[a][b] is the sum over k in [from, to) of left[a][k] right[b][k]. */
static KM_INLINE void dots(const lanes *left, const lanes *right, km_index step, km_index from,
                           km_index to, lanes out[4][2])
{
    const lanes zero = {0};
    for (int a = 0; a < 4; a++) out[a][0] = out[a][1] = zero;
    for (km_index k = from; k < to; k++)
        for (int a = 0; a < 4; a++) {
            out[a][0] += left[a * step + k] * right[k];
            out[a][1] += left[a * step + k] * right[step + k];
        }
}

/* From the lower triangle of `square`, whose side n is a multiple of 4, to its packed inverse.
 * The Cholesky factor L overwrites it, and the transposed inverse U of L goes four places right
 * of the diagonal. `roots` gets the reciprocal diagonal of L. */
static KM_INLINE void invert(lanes *square, km_index n, km_index step, lanes *roots, lanes *inverse)
{
    lanes sums[4][2], *const upper = square + 4;
    for (km_index top = 0; top < n; top += 4)
        for (km_index j = 0; j < top + 4; j += 2) {
            dots(square + top * step, square + j * step, step, 0, j, sums);
            for (int a = 0; a < 4; a++) {
                const km_index i = top + a;
                lanes *row = square + i * step;
                for (int b = 0; b < 2 && j + b <= i; b++) {
                    lanes rest = row[j + b] - sums[a][b];
                    if (b) rest -= row[j] * square[(j + 1) * step + j];
                    if (j + b < i) row[j + b] = rest * roots[j + b];
                    else for (int s = 0; s < W; s++) LANE(roots[i], s) = 1 / sqrt(LANE(rest, s));
                }
            }
        }
    for (km_index top = 0; top < n; top += 4)
        for (km_index j = top; j < n; j += 2) {
            dots(upper + top * step, square + j * step, step, top, j, sums);
            for (int a = 0; a < 4; a++) {
                lanes *row = upper + (top + a) * step;
                row[j] = ((double)(j == top + a) - sums[a][0]) * roots[j];
                sums[a][1] += row[j] * square[(j + 1) * step + j];
                row[j + 1] = ((double)(j + 1 == top + a) - sums[a][1]) * roots[j + 1];
            }
        }
    for (km_index top = 0; top < n; top += 4)
        for (km_index j = 0; j < top + 4; j += 2) {
            dots(upper + top * step, upper + j * step, step, top, n, sums);
            for (int a = 0; a < 4; a++)
                for (int b = 0; b < 2 && j + b <= top + a; b++)
                    inverse[TRIANGLE(top + a) + j + b] = sums[a][b];
        }
}

static KM_INLINE void multiply(const lanes *packed, km_index n, const lanes *x, lanes *out)
{
    for (km_index i = 0; i < n; packed += ++i) {
        const lanes own = x[i];
        lanes total = packed[i] * own;
        for (km_index j = 0; j < i; j++) {
            total += packed[j] * x[j];
            out[j] += packed[j] * own;
        }
        out[i] = total;
    }
}

static KM_INLINE double padded_dot(const double *a, const double *b, km_index size)
{
    lanes sums = {0};
    for (km_index k = 0; k < size / W; k++) sums += ((const lanes *)a)[k] * ((const lanes *)b)[k];
    double total = 0;
    for (int s = 0; s < W; s++) total += LANE(sums, s);
    return total;
}

/* Rows come in the order of their patterns, which the processor cannot foresee. */
static KM_INLINE void prefetch(const Sweep *job, km_index at)
{
    const km_index r = job->rows[KM_MIN(at, job->n_rows - 1)];
    for (km_index j = 0; j < KM_MIN(job->p, 128); j += 8) {
        PREFETCH(job->data + r * job->data_stride + j);
        if (job->filled) PREFETCH(job->filled + r * job->p + j);
    }
}

static KM_INLINE void gather(const Sweep *job, const double *matrix, const int32_t *cells,
                             km_index n, km_index step, lanes *square)
{
    for (km_index i = 0; i < n; i++, square += step)
        for (int s = 0; s < W; s++) {
            const int32_t *own = cells + s * n;
            const double *row = matrix + own[i] * job->stride;
            for (km_index j = 0; j <= i; j++) LANE(square[j], s) = row[own[j]];
            if (own[i] == job->p) LANE(square[i], s) = 1;
        }
}

static KM_INLINE double log_determinant(const lanes *roots, km_index size, int s)
{
    double total = 0, product = 1;
    for (km_index i = 0; i < size; i++) {
        product *= LANE(roots[i], s);
        if (!(1e-100 < product && product < 1e100)) total += log(product), product = 1;
    }
    return -2 * (total + log(product));
}

/* Finish row `r`, from its deviations `d` and lane s of its solution `y`. `d` becomes the filled
 * deviations; if `direct`, their product with the precision. */
static KM_INLINE void finish(const Sweep *job, int direct, km_index r, const int32_t *cells,
                             km_index size, const lanes *y, int s, double *KM_RESTRICT d)
{
    const km_index p = job->p;
    const double *row = job->data + r * job->data_stride;
    for (km_index i = 0; i < size; i++) d[cells[i]] = direct ? LANE(y[i], s) : -LANE(y[i], s);
    if (!job->filled) return;
    double *KM_RESTRICT out = job->filled + r * p;
    memcpy(out, direct ? job->mean : row, p * sizeof(double));
    for (km_index i = 0; direct && i < size; i++) {
        const double *column = job->covariance + cells[i] * job->stride, share = d[cells[i]];
        for (km_index j = 0; j < p; j++) out[j] += share * column[j];
    }
    for (km_index i = 0; i < size; i++)
        out[cells[i]] = direct ? row[cells[i]] : job->mean[cells[i]] + d[cells[i]];
}

/* Write the variances of the holes of the first row of each pattern, and copy them to the rest. */
static KM_INLINE void write_variances(const Sweep *job, int direct, km_index first, int count,
                                      const int32_t *cells, km_index n, const lanes *inverse,
                                      lanes *x, lanes *y)
{
    const km_index p = job->p, *starts = job->row_starts + first;
    for (km_index j = 0; direct && j < p; j++) {
        const double *column = job->covariance + j * job->stride;
        lanes explained = {0};
        for (km_index i = 0; i < n; i++)
            for (int s = 0; s < W; s++) LANE(x[i], s) = column[cells[s * n + i]];
        multiply(inverse, n, x, y);
        for (km_index i = 0; i < n; i++) explained += x[i] * y[i];
        for (int s = 0; s < count; s++) {
            const double left = column[j] - LANE(explained, s);
            job->variances[job->rows[starts[s]] * p + j] = left > 0 ? left : 0;
        }
    }
    for (int s = 0; s < count; s++) {
        double *out = job->variances + job->rows[starts[s]] * p;
        for (km_index i = 0; i < n && cells[s * n + i] < p; i++)
            out[cells[s * n + i]] = direct ? 0 : LANE(inverse[TRIANGLE(i) + i], s);
        for (km_index at = starts[s] + 1; at < starts[s + 1]; at++)
            memcpy(job->variances + job->rows[at] * p, out, p * sizeof(double));
    }
}

/* Treat the patterns from `first` to `last`, at most BATCH, whose blocks fit a side of n.
 *
 * `direct` ones select their observed cells in the covariance, and the others their holes in the
 * precision. `store` is room for their inverses, and `scratch` for all other work. Each row
 * leaves a vector in `vectors`. With `sums`, that is weighted and ends in its weight's root, and
 * `sums` gains the lower triangle of what the holes add. Returns whether every block was definite.
 */
KM_KERNEL(int, condition,
          (const Sweep *job, km_index first, km_index last, int direct, km_index n, double *store,
           double *scratch, double *vectors, double *sums))
{
    const km_index p = job->p, stride = job->stride, step = n + 5;
    const double *matrix = direct ? job->covariance : job->precision;
    lanes *x = (lanes *)scratch, *y = x + n, *roots = y + n, *inverse = (lanes *)store;
    int32_t *cells = (int32_t *)(roots + n);
    lanes *square = roots + 2 * n;
    const km_index origin = job->row_starts[first];
    for (; first < last; first += W, inverse += TRIANGLE(n)) {
        const int count = (int)KM_MIN(last - first, W);
        const km_index *starts = job->row_starts + first;
        km_index sizes[W] = {0}, rounds = 0;
        double weights[W] = {0};
        for (int s = 0; s < W; s++) {
            km_index i = 0;
            if (s < count) {
                const int32_t *own = job->cells + job->cell_starts[first + s];
                sizes[s] = job->cell_starts[first + s + 1] - job->cell_starts[first + s];
                for (; i < sizes[s]; i++) cells[s * n + i] = own[i];
                if (starts[s + 1] - starts[s] > rounds) rounds = starts[s + 1] - starts[s];
            }
            for (; i < n; i++) cells[s * n + i] = (int32_t)p;
        }
        gather(job, matrix, cells, n, step, square);
        invert(square, n, step, roots, inverse);
        for (int s = 0; s < count; s++) {
            const double own = log_determinant(roots, sizes[s], s);
            if (!isfinite(own)) return 0;
            for (km_index at = starts[s]; job->logs && at < starts[s + 1]; at++)
                job->logs[at] = own + (direct ? 0 : job->log_determinant);
        }
        if (job->variances) write_variances(job, direct, first, count, cells, n, inverse, x, y);
        for (km_index round = 0; round < rounds; round++) {
            memset(x, 0, n * sizeof(lanes));
            for (int s = 0; s < count; s++) {
                if (starts[s] + round >= starts[s + 1]) continue;
                const double *row = job->data + job->rows[starts[s] + round] * job->data_stride;
                double *KM_RESTRICT d = vectors + (starts[s] + round - origin) * stride;
                prefetch(job, starts[s] + round + ROWS_AHEAD);
                for (km_index j = 0; j < p; j++) {
                    const double deviation = row[j] - job->mean[j];
                    d[j] = deviation == deviation ? deviation : 0;
                }
                for (km_index j = p; j < stride; j++) d[j] = 0;
                for (km_index i = 0; i < sizes[s]; i++) {
                    const km_index j = cells[s * n + i];
                    LANE(x[i], s) = direct ? d[j] : padded_dot(matrix + j * stride, d, stride);
                }
            }
            multiply(inverse, sizes[count - 1], x, y);
            for (int s = 0; s < count; s++) {
                if (starts[s] + round >= starts[s + 1]) continue;
                const km_index r = job->rows[starts[s] + round];
                double *d = vectors + (starts[s] + round - origin) * stride;
                finish(job, direct, r, cells + s * n, sizes[s], y, s, d);
                d[p] = 1;
                weights[s] += job->weights ? job->weights[r] : 1;
                if (job->weights) {
                    const double root = sqrt(job->weights[r]);
                    for (km_index j = 0; j < stride; j++) d[j] *= root;
                }
            }
        }
        for (km_index i = 0; sums && i < sizes[count - 1]; i++)
            for (int s = 0; s < count; s++) {
                if (i >= sizes[s]) continue;
                const int32_t *own = cells + s * n;
                const lanes *entries = inverse + TRIANGLE(i);
                const double weight = direct ? -weights[s] : weights[s];
                double *row = sums + own[i] * stride;
                for (km_index j = 0; j <= i; j++) row[own[j]] += weight * LANE(entries[j], s);
            }
    }
    return 1;
}
