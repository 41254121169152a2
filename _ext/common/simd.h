/* Vectors of `real`, for loops whose sums must stay in registers. In a template of each_real.h,
 * VECTOR is the type, VECTOR_LANES its length, and vector_load and the like act on it.
 * Loads and stores need no alignment. */
#ifndef KM_SIMD_H
#define KM_SIMD_H

#include "intrinsics.h"

#define VECTOR KM_JOIN(km_vector_, real)
#define VECTOR_LANES ((int)(sizeof(VECTOR) / sizeof(real)))

#if KM_AVX2
#if KM_AVX512
typedef __m512 km_vector_float;
typedef __m512d km_vector_double;
#define KM_OP_float(op) _mm512_##op##_ps
#define KM_OP_double(op) _mm512_##op##_pd
#define vector_equal_bits(a, b) KM_JOIN(KM_OP(cmp), _mask)(a, b, _CMP_EQ_OQ)
#else
typedef __m256 km_vector_float;
typedef __m256d km_vector_double;
#define KM_OP_float(op) _mm256_##op##_ps
#define KM_OP_double(op) _mm256_##op##_pd
#define vector_equal_bits(a, b) KM_OP(movemask)(KM_OP(cmp)(a, b, _CMP_EQ_OQ))
#endif
#define KM_OP(op) KM_JOIN(KM_OP_, real)(op)
#define vector_load(at) KM_OP(loadu)(at)
#define vector_store(at, x) KM_OP(storeu)(at, x)
#define vector_of(x) KM_OP(set1)(x)
#define vector_add(a, b) KM_OP(add)(a, b)
#define vector_add_product(sum, a, b) KM_OP(fmadd)(a, b, sum)

#elif KM_NEON
typedef float32x4_t km_vector_float;
typedef float64x2_t km_vector_double;
#define KM_OP_float(op) op##_f32
#define KM_OP_double(op) op##_f64
#define KM_OP(op) KM_JOIN(KM_OP_, real)(op)
#define vector_load(at) KM_OP(vld1q)(at)
#define vector_store(at, x) KM_OP(vst1q)(at, x)
#define vector_of(x) KM_OP(vdupq_n)(x)
#define vector_add(a, b) KM_OP(vaddq)(a, b)
#define vector_add_product(sum, a, b) KM_OP(vfmaq)(sum, a, b)

#else
#if defined(__GNUC__)
typedef float km_vector_float __attribute__((vector_size(16)));
typedef double km_vector_double __attribute__((vector_size(16)));
#define KM_LOOSE __attribute__((packed, may_alias))
#else
typedef float km_vector_float;
typedef double km_vector_double;
#define KM_LOOSE
#endif
typedef struct KM_LOOSE { km_vector_float lanes; } km_loose_float;
typedef struct KM_LOOSE { km_vector_double lanes; } km_loose_double;
#define vector_load(at) (((const KM_JOIN(km_loose_, real) *)(at))->lanes)
#define vector_store(at, x) (((KM_JOIN(km_loose_, real) *)(at))->lanes = (x))
#define vector_of(x) ((real)(x) - (VECTOR){0})
#define vector_add(a, b) ((a) + (b))
#define vector_add_product(sum, a, b) ((sum) + (a) * (b))
#endif

/* Write the transpose of a KM_SQUARE x KM_SQUARE block, or add it to what is there. */
#define KM_SQUARE 8

static KM_INLINE void transpose_square_float(const float *from, km_index from_stride, float *to,
                                             km_index to_stride, int add)
{
#if KM_AVX2
    /* The loads do the exchange between the halves of a vector. */
    KM_UNROLL for (int c = 0; c < 8; c += 4) {
        __m256 in[4];
        KM_UNROLL for (int r = 0; r < 4; r++)
            in[r] = _mm256_insertf128_ps(
                _mm256_castps128_ps256(_mm_loadu_ps(from + r * from_stride + c)),
                _mm_loadu_ps(from + (r + 4) * from_stride + c), 1);
        const __m256 a = _mm256_unpacklo_ps(in[0], in[1]), b = _mm256_unpacklo_ps(in[2], in[3]);
        const __m256 x = _mm256_unpackhi_ps(in[0], in[1]), y = _mm256_unpackhi_ps(in[2], in[3]);
        const __m256 out[4] = {_mm256_shuffle_ps(a, b, 0x44), _mm256_shuffle_ps(a, b, 0xee),
                               _mm256_shuffle_ps(x, y, 0x44), _mm256_shuffle_ps(x, y, 0xee)};
        KM_UNROLL for (int r = 0; r < 4; r++) {
            float *row = to + (c + r) * to_stride;
            _mm256_storeu_ps(row, add ? _mm256_add_ps(_mm256_loadu_ps(row), out[r]) : out[r]);
        }
    }
#else
    for (int r = 0; r < KM_SQUARE; r++, to += to_stride)
        for (int c = 0; c < KM_SQUARE; c++)
            to[c] = add ? to[c] + from[c * from_stride + r] : from[c * from_stride + r];
#endif
}

static KM_INLINE void transpose_square_double(const double *from, km_index from_stride, double *to,
                                              km_index to_stride, int add)
{
#if KM_AVX2
    KM_UNROLL for (int c = 0; c < 8; c += 2)
        KM_UNROLL for (int top = 0; top < 8; top += 4) {
            __m256d in[2];
            KM_UNROLL for (int r = 0; r < 2; r++)
                in[r] = _mm256_insertf128_pd(
                    _mm256_castpd128_pd256(_mm_loadu_pd(from + (top + r) * from_stride + c)),
                    _mm_loadu_pd(from + (top + r + 2) * from_stride + c), 1);
            const __m256d out[2] = {_mm256_unpacklo_pd(in[0], in[1]),
                                    _mm256_unpackhi_pd(in[0], in[1])};
            KM_UNROLL for (int r = 0; r < 2; r++) {
                double *row = to + (c + r) * to_stride + top;
                _mm256_storeu_pd(row, add ? _mm256_add_pd(_mm256_loadu_pd(row), out[r]) : out[r]);
            }
        }
#else
    for (int r = 0; r < KM_SQUARE; r++, to += to_stride)
        for (int c = 0; c < KM_SQUARE; c++)
            to[c] = add ? to[c] + from[c * from_stride + r] : from[c * from_stride + r];
#endif
}

static KM_INLINE int count_bits(uint64_t x)
{
    x -= x >> 1 & UINT64_C(0x5555555555555555);
    x = (x & UINT64_C(0x3333333333333333)) + (x >> 2 & UINT64_C(0x3333333333333333));
    return (int)(((x + (x >> 4)) & UINT64_C(0x0f0f0f0f0f0f0f0f)) * UINT64_C(0x0101010101010101) >> 56);
}

/* The position of the lowest bit of x, which is not zero. */
static KM_INLINE km_index lowest_bit(uint64_t x)
{
#if defined(__GNUC__) || defined(__clang__)
    return __builtin_ctzll(x);
#else
    return count_bits(~x & (x - 1));
#endif
}

#endif
