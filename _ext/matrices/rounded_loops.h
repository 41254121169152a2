/* The product of two matrices whose entries are rounded to bytes.
 *
 * A line is a row of the left matrix or a column of the right one. A strip holds KM_LINES lines
 * over KM_DEPTH terms of the sums, with one scale for each line. Its bytes are ordered by line
 * ([line][term]) or by group of four terms ([group][line][4]), whichever is quicker to write from
 * the source. The right matrix is always ordered by group.
 */
#include "intrinsics.h"

enum { KM_LINES = 16, KM_DEPTH = 512, KM_GROUP_BYTES = 4 * KM_LINES, KM_MOST_PACKED = 512 };

typedef struct {
    int8_t bytes[KM_LINES * KM_DEPTH];
    float scales[KM_LINES];
    int32_t sums[KM_LINES]; /* of each line's bytes, if they are ordered by group */
} km_strip;

/* x86 multiplies unsigned bytes by signed ones, so the left matrix is stored with OFFSET added.
 * One step takes STEP_ROWS rows by STEP_STRIPS strips, whose sums fill the registers. */
#if KM_AVX512
enum { LEVELS = 127, OFFSET = 128, STEP_ROWS = 8, STEP_STRIPS = 3 };
#define SPEED 5.0
#elif KM_AVX2
enum { LEVELS = 31, OFFSET = 32, STEP_ROWS = 4, STEP_STRIPS = 1 };
#define SPEED 2.3
#else
enum { LEVELS = 127, OFFSET = 0, STEP_ROWS = 4, STEP_STRIPS = 1 };
#define SPEED (KM_NEON_DOT ? 2.5 : 0.1)
#endif

KM_KERNEL(int, rounded_levels, (void)) { return LEVELS; }
KM_KERNEL(double, rounded_speed, (void)) { return SPEED; }

/* Adding this rounds a small float to a whole number, which is then its lowest byte. */
#define ROUNDER 12582912.0f
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#define BYTE_SHIFT(t) (24 - 8 * (t))
#else
#define BYTE_SHIFT(t) (8 * (t))
#endif

static KM_INLINE int32_t bits_of(float x)
{
    int32_t bits;
    memcpy(&bits, &x, 4);
    return bits;
}

/* Magnitudes are compared as integers, which vectorises and lets a NaN through. */
static KM_INLINE int32_t raise_peak(int32_t peak, float x)
{
    const int32_t magnitude = bits_of(x) & INT32_MAX;
    return magnitude > peak ? magnitude : peak;
}

static KM_INLINE float scale_of(int32_t peak)
{
    float magnitude;
    memcpy(&magnitude, &peak, 4);
    return magnitude / LEVELS;
}

static KM_INLINE float inverse_of(float scale) { return scale > 1e-37f ? 1 / scale : 0; }

/* Fill one strip of the left matrix from n <= KM_LINES lines that are `stride` apart. */
KM_KERNEL(void, pack_by_line,
          (const float *source, km_index stride, int n, int depth, km_strip *strip))
{
    for (int line = 0; line < KM_LINES; line++) {
        const int length = line < n ? depth : 0;
        const float *KM_RESTRICT x = source + KM_MIN(line, n - 1) * stride;
        uint8_t *KM_RESTRICT bytes = (uint8_t *)strip->bytes + line * KM_DEPTH;
        int32_t peak = 0;
        for (int t = 0; t < length; t++) peak = raise_peak(peak, x[t]);
        const float inverse = inverse_of(strip->scales[line] = scale_of(peak));
        for (int t = 0; t < length; t++)
            bytes[t] = (uint8_t)((uint32_t)bits_of(x[t] * inverse + ROUNDER) + OFFSET);
        if (length < KM_DEPTH) memset(bytes + length, 0, KM_DEPTH - length);
    }
}

static KM_INLINE void pack_group(const float *x, km_index stride, int n, int n_terms, int offset,
                                 const float *inverses, km_strip *strip, int group)
{
    uint32_t words[KM_LINES] = {0};
    int32_t sums[KM_LINES] = {0};
    for (int t = 0; t < n_terms; t++)
        KM_VECTOR_LOOP for (int line = 0; line < n; line++) {
            const uint32_t bits = bits_of(x[t * stride + line] * inverses[line] + ROUNDER);
            words[line] |= ((bits + offset) & 255) << BYTE_SHIFT(t);
            sums[line] += (int32_t)((bits + 128) & 255) - 128;
        }
    memcpy(strip->bytes + group * KM_GROUP_BYTES, words, sizeof words);
    KM_VECTOR_LOOP for (int line = 0; line < KM_LINES; line++) strip->sums[line] += sums[line];
}

/* Fill strips from n <= KM_MOST_PACKED adjacent lines, whose terms are `stride` apart. Unless
 * `rounded` is NULL, it is the source, and receives the values that the strips stand for. */
KM_KERNEL(void, pack_by_group,
          (const float *source, km_index stride, int n, int depth, int is_left, km_strip *strips,
           float *rounded))
{
    const int offset = is_left ? OFFSET : 0;
    int32_t peaks[KM_MOST_PACKED] = {0};
    float scales[KM_MOST_PACKED], inverses[KM_MOST_PACKED];
    for (int t = 0; t < depth; t++)
        for (int line = 0; line < n; line++)
            peaks[line] = raise_peak(peaks[line], source[t * stride + line]);
    for (int line = 0; line < KM_MOST_PACKED; line++)
        inverses[line] = inverse_of(scales[line] = scale_of(peaks[line]));
    for (int first = 0; first < n; first += KM_LINES) {
        memcpy(strips[first / KM_LINES].scales, scales + first, sizeof strips->scales);
        memset(strips[first / KM_LINES].sums, 0, sizeof strips->sums);
    }
    for (int start = 0; start < depth; start += 4) {
        const int n_terms = KM_MIN(4, depth - start);
        for (int first = 0; first < n; first += KM_LINES) {
            const float *x = source + start * stride + first;
            km_strip *strip = strips + first / KM_LINES;
            if (n - first >= KM_LINES && n_terms == 4)
                pack_group(x, stride, KM_LINES, 4, offset, inverses + first, strip, start / 4);
            else
                pack_group(x, stride, KM_MIN(n - first, KM_LINES), n_terms, offset,
                           inverses + first, strip, start / 4);
        }
        for (int t = start; rounded && t < start + n_terms; t++) {
            float *x = rounded + t * stride;
            for (int line = 0; line < n; line++)
                x[line] = (x[line] * inverses[line] + ROUNDER - ROUNDER) * scales[line];
        }
    }
}

static KM_INLINE int32_t word_at(const int8_t *bytes)
{
    int32_t word;
    memcpy(&word, bytes, 4);
    return word;
}

typedef int32_t km_totals[STEP_ROWS][STEP_STRIPS * KM_LINES];

/* totals = STEP_ROWS rows of bytes, less OFFSET, times `n_strips` strips. */
static KM_INLINE void multiply_bytes(const int8_t *left, int row_step, int group_step,
                                     const km_strip *right, int n_strips, int n_groups,
                                     km_totals totals)
{
#if KM_AVX512
    __m512i sums[STEP_ROWS][STEP_STRIPS], columns[STEP_STRIPS];
    KM_UNROLL for (int s = 0; s < n_strips; s++) {
        const __m512i start =
            _mm512_mullo_epi32(_mm512_loadu_si512(right[s].sums), _mm512_set1_epi32(-OFFSET));
        KM_UNROLL for (int r = 0; r < STEP_ROWS; r++) sums[r][s] = start;
    }
    for (km_index g = 0; g < n_groups; g++) {
        KM_UNROLL for (int s = 0; s < n_strips; s++)
            columns[s] = _mm512_loadu_si512(right[s].bytes + g * KM_GROUP_BYTES);
        KM_UNROLL for (int r = 0; r < STEP_ROWS; r++) {
            const __m512i row = _mm512_set1_epi32(word_at(left + r * row_step + g * group_step));
            KM_UNROLL for (int s = 0; s < n_strips; s++)
                sums[r][s] = _mm512_dpbusd_epi32(sums[r][s], row, columns[s]);
        }
    }
    KM_UNROLL for (int r = 0; r < STEP_ROWS; r++)
        KM_UNROLL for (int s = 0; s < n_strips; s++)
            _mm512_storeu_si512(totals[r] + s * KM_LINES, sums[r][s]);
#elif KM_AVX2
    enum { RUN = 8 }; /* this many pairs of products, each at most 2 * 63 * 31, fit in 16 bits */
    for (int r = 0; r < STEP_ROWS; r++)
        for (int c = 0; c < KM_LINES; c++) totals[r][c] = -OFFSET * right->sums[c];
    for (km_index start = 0; start < n_groups; start += RUN) {
        const km_index stop = KM_MIN(start + RUN, n_groups);
        __m256i sums[STEP_ROWS][2];
        KM_UNROLL for (int r = 0; r < STEP_ROWS; r++)
            sums[r][0] = sums[r][1] = _mm256_setzero_si256();
        for (km_index g = start; g < stop; g++) {
            const __m256i *columns = (const __m256i *)(right->bytes + g * KM_GROUP_BYTES);
            KM_UNROLL for (int r = 0; r < STEP_ROWS; r++) {
                const __m256i row = _mm256_set1_epi32(word_at(left + r * row_step + g * group_step));
                KM_UNROLL for (int h = 0; h < 2; h++)
                    sums[r][h] = _mm256_add_epi16(
                        sums[r][h], _mm256_maddubs_epi16(row, _mm256_loadu_si256(columns + h)));
            }
        }
        KM_UNROLL for (int r = 0; r < STEP_ROWS; r++)
            KM_UNROLL for (int h = 0; h < 2; h++) {
                __m256i *total = (__m256i *)totals[r] + h;
                const __m256i wide = _mm256_madd_epi16(sums[r][h], _mm256_set1_epi16(1));
                _mm256_storeu_si256(total, _mm256_add_epi32(_mm256_loadu_si256(total), wide));
            }
    }
#elif KM_NEON_DOT
    int32x4_t sums[STEP_ROWS][4];
    KM_UNROLL for (int r = 0; r < STEP_ROWS; r++)
        KM_UNROLL for (int q = 0; q < 4; q++) sums[r][q] = vdupq_n_s32(0);
    for (km_index g = 0; g < n_groups; g++)
        KM_UNROLL for (int r = 0; r < STEP_ROWS; r++) {
            const int8x16_t row =
                vreinterpretq_s8_s32(vdupq_n_s32(word_at(left + r * row_step + g * group_step)));
            KM_UNROLL for (int q = 0; q < 4; q++)
                sums[r][q] =
                    vdotq_s32(sums[r][q], row, vld1q_s8(right->bytes + g * KM_GROUP_BYTES + 16 * q));
        }
    KM_UNROLL for (int r = 0; r < STEP_ROWS; r++)
        KM_UNROLL for (int q = 0; q < 4; q++) vst1q_s32(totals[r] + 4 * q, sums[r][q]);
#else
    memset(totals, 0, sizeof(km_totals));
    for (int r = 0; r < STEP_ROWS; r++)
        for (km_index g = 0; g < n_groups; g++) {
            const int8_t *x = left + r * row_step + g * group_step;
            const int8_t *y = right->bytes + g * KM_GROUP_BYTES;
            for (int c = 0; c < KM_LINES; c++, y += 4)
                totals[r][c] += x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3];
        }
#endif
}

static KM_INLINE void add_scaled(const int32_t *totals, float scale, const float *scales, int n,
                                 float *KM_RESTRICT out)
{
    KM_VECTOR_LOOP for (int c = 0; c < n; c++) out[c] += (float)totals[c] * scales[c] * scale;
}

static KM_INLINE void add_columns(const km_strip *left, int by_group, int n_rows,
                                  const km_strip *right, int n_strips, int n_columns, int depth,
                                  float *out, km_index stride)
{
    const int row_step = by_group ? 4 : KM_DEPTH, group_step = by_group ? KM_GROUP_BYTES : 4;
    KM_ALIGNED km_totals totals;
    for (int top = 0; top < n_rows; top += STEP_ROWS) {
        const km_strip *strip = left + top / KM_LINES;
        const int line = top % KM_LINES, height = KM_MIN(STEP_ROWS, n_rows - top);
        for (int r = 0; r < height; r++)
            for (int s = 0; s < n_strips; s++) KM_PREFETCH(out + (top + r) * stride + s * KM_LINES);
        multiply_bytes(strip->bytes + line * row_step, row_step, group_step, right, n_strips,
                       (depth + 3) / 4, totals);
        for (int r = 0; r < height; r++)
            for (int s = 0; s < n_strips; s++) {
                const int first = s * KM_LINES;
                const float scale = strip->scales[line + r];
                float *row = out + (top + r) * stride + first;
                if (n_columns - first >= KM_LINES)
                    add_scaled(totals[r] + first, scale, right[s].scales, KM_LINES, row);
                else
                    add_scaled(totals[r] + first, scale, right[s].scales, n_columns - first, row);
            }
    }
}

/* out += left @ right, over the `depth` terms of one layer of strips. */
KM_KERNEL(void, add_layer,
          (const km_strip *left, int by_group, int n_rows, const km_strip *right,
           km_index n_columns, int depth, float *out, km_index stride))
{
    for (km_index first = 0; first < n_columns; first += STEP_STRIPS * KM_LINES) {
        const int n = (int)KM_MIN(STEP_STRIPS * KM_LINES, n_columns - first);
        const km_strip *strips = right + first / KM_LINES;
        /* A constant count of strips keeps the sums in registers. */
        if (STEP_STRIPS > 2 && n > 2 * KM_LINES)
            add_columns(left, by_group, n_rows, strips, 3, n, depth, out + first, stride);
        else if (STEP_STRIPS > 1 && n > KM_LINES)
            add_columns(left, by_group, n_rows, strips, 2, n, depth, out + first, stride);
        else
            add_columns(left, by_group, n_rows, strips, 1, n, depth, out + first, stride);
    }
}
