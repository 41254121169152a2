/* Population counts of ANDed bit rows.
 *
 * One operand is a panel: KM_PANEL rows stored nibble by nibble, so that one vector holds the
 * same four features of many rows. The other is a list of a row's non-zero nibbles. Each listed
 * nibble selects a table of popcount(nibble & x), and one byte shuffle looks up a whole vector.
 * There is no AND and no horizontal sum left to do, and zero nibbles cost nothing.
 */
#include "intrinsics.h"

#define KM_PANEL 128
/* A list entry is KM_PANEL * (position of the nibble) + (its value). */
#define KM_OFFSET(entry) ((entry) & ~(uint32_t)15)
#define KM_NIBBLE(entry) ((entry) & 15)
/* A byte can add up this many counts of at most four. */
#define KM_RUN 63

static KM_INLINE void km_add_bytes(const uint8_t *KM_RESTRICT bytes, int first,
                                   int32_t *KM_RESTRICT counts)
{
    if (first)
        for (int c = 0; c < KM_PANEL; c++) counts[c] = bytes[c];
    else
        for (int c = 0; c < KM_PANEL; c++) counts[c] += bytes[c];
}

#if KM_PATH > 0
#define KM_BITS(x) (((x) & 1) + ((x) >> 1 & 1) + ((x) >> 2 & 1) + ((x) >> 3 & 1))
#define KM_FOUR(v, x) \
    KM_BITS((v) & (x)), KM_BITS((v) & ((x) + 1)), KM_BITS((v) & ((x) + 2)), KM_BITS((v) & ((x) + 3))
#define KM_TABLE(v) {KM_FOUR(v, 0), KM_FOUR(v, 4), KM_FOUR(v, 8), KM_FOUR(v, 12)}
#define KM_TABLES(v) KM_TABLE(v), KM_TABLE(v + 1), KM_TABLE(v + 2), KM_TABLE(v + 3)

static const uint8_t km_tables[16][16] = {KM_TABLES(0), KM_TABLES(4), KM_TABLES(8), KM_TABLES(12)};
#endif

#if KM_AVX512
typedef __m512i km_bytes;
#define km_table(at) _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)(at)))
#define km_tally(sums, table, at) \
    _mm512_add_epi8(sums, _mm512_shuffle_epi8(table, _mm512_loadu_si512(at)))
#elif KM_AVX2
typedef __m256i km_bytes;
#define km_table(at) _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(at)))
#define km_tally(sums, table, at) \
    _mm256_add_epi8(sums, _mm256_shuffle_epi8(table, _mm256_loadu_si256((const __m256i *)(at))))
#elif KM_NEON
typedef uint8x16_t km_bytes;
#define km_table(at) vld1q_u8(at)
#define km_tally(sums, table, at) vaddq_u8(sums, vqtbl1q_u8(table, vld1q_u8(at)))
#endif

#if KM_PATH > 0
static KM_INLINE void km_run(const uint32_t *entries, km_index length, const uint8_t *panel,
                             int first, int32_t *counts)
{
    enum { PARTS = KM_PANEL / sizeof(km_bytes) };
    km_bytes sums[PARTS], bytes[PARTS];
    for (int v = 0; v < PARTS; v++) sums[v] = km_table(km_tables[0]);
    for (km_index e = 0; e < length; e++) {
        const uint8_t *nibbles = panel + KM_OFFSET(entries[e]);
        const km_bytes table = km_table(km_tables[KM_NIBBLE(entries[e])]);
        for (int v = 0; v < PARTS; v++)
            sums[v] = km_tally(sums[v], table, nibbles + v * sizeof(km_bytes));
    }
    for (int v = 0; v < PARTS; v++) bytes[v] = sums[v];
    km_add_bytes((const uint8_t *)bytes, first, counts);
}
#else
static KM_INLINE void km_run(const uint32_t *entries, km_index length, const uint8_t *panel,
                             int first, int32_t *counts)
{
    const uint64_t bytes = UINT64_C(0x0101010101010101);
    uint64_t sums[KM_PANEL / 8] = {0};
    for (km_index e = 0; e < length; e++) {
        const uint8_t *nibbles = panel + KM_OFFSET(entries[e]);
        const uint64_t mask = bytes * KM_NIBBLE(entries[e]);
        for (int w = 0; w < KM_PANEL / 8; w++) {
            uint64_t x;
            memcpy(&x, nibbles + 8 * w, 8);
            x &= mask;
            x -= (x >> 1) & (5 * bytes);
            sums[w] += (x & (3 * bytes)) + ((x >> 2) & (3 * bytes));
        }
    }
    km_add_bytes((const uint8_t *)sums, first, counts);
}
#endif

/* counts[i][c] = popcount(row i AND row c of the panel), for n rows that `starts` delimits. */
KM_KERNEL(void, count_listed,
          (const uint32_t *entries, const km_index *starts, km_index n, const uint8_t *panel,
           int32_t *counts))
{
    for (km_index i = 0; i < n; i++, counts += KM_PANEL) {
        const km_index start = starts[i], stop = starts[i + 1];
        km_run(entries + start, KM_MIN(stop - start, KM_RUN), panel, 1, counts);
        for (km_index e = start + KM_RUN; e < stop; e += KM_RUN)
            km_run(entries + e, KM_MIN(stop - e, KM_RUN), panel, 0, counts);
    }
}

/* Transpose KM_PANEL x KM_PANEL counts. */
KM_KERNEL(void, transpose_counts, (const int32_t *KM_RESTRICT from, int32_t *KM_RESTRICT to))
{
#if KM_AVX2
    /* Four columns of eight rows at a time: the loads do the exchange between the vector halves. */
    for (int start = 0; start < KM_PANEL; start += 16)
        for (int r = 0; r < KM_PANEL; r += 4)
            for (int c = start; c < start + 16; c += 8) {
                __m256i in[4];
                for (int k = 0; k < 4; k++) {
                    const int32_t *low = from + (c + k) * KM_PANEL + r;
                    in[k] = _mm256_inserti128_si256(
                        _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)low)),
                        _mm_loadu_si128((const __m128i *)(low + 4 * KM_PANEL)), 1);
                }
                const __m256i a = _mm256_unpacklo_epi32(in[0], in[1]);
                const __m256i b = _mm256_unpacklo_epi32(in[2], in[3]);
                const __m256i x = _mm256_unpackhi_epi32(in[0], in[1]);
                const __m256i y = _mm256_unpackhi_epi32(in[2], in[3]);
                int32_t *row = to + r * KM_PANEL + c;
                _mm256_storeu_si256((__m256i *)row, _mm256_unpacklo_epi64(a, b));
                _mm256_storeu_si256((__m256i *)(row + KM_PANEL), _mm256_unpackhi_epi64(a, b));
                _mm256_storeu_si256((__m256i *)(row + 2 * KM_PANEL), _mm256_unpacklo_epi64(x, y));
                _mm256_storeu_si256((__m256i *)(row + 3 * KM_PANEL), _mm256_unpackhi_epi64(x, y));
            }
#else
    for (int start = 0; start < KM_PANEL; start += 16)
        for (int r = 0; r < KM_PANEL; r++)
            for (int c = start; c < start + 16; c++) to[r * KM_PANEL + c] = from[c * KM_PANEL + r];
#endif
}
