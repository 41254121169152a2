/* Which vector instructions this CPU has, and how to compile one function for them. */
#ifndef KM_DISPATCH_H
#define KM_DISPATCH_H

enum { KM_PORTABLE, KM_SSSE3, KM_AVX2 };

#if defined(__GNUC__) || defined(__clang__)
#define KM_INLINE inline __attribute__((always_inline))
#define KM_ALIGNED __attribute__((aligned(64)))
#define KM_TARGET(features) __attribute__((target(features)))
#else
#define KM_INLINE __forceinline
#define KM_ALIGNED __declspec(align(64))
#define KM_TARGET(features)
#endif
#define KM_RESTRICT __restrict

#if defined(__x86_64__) && defined(__GNUC__)
#define KM_X86 1
#include <immintrin.h>

static inline int km_best_level(void)
{
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2")) return KM_AVX2;
    return __builtin_cpu_supports("ssse3") ? KM_SSSE3 : KM_PORTABLE;
}
#elif defined(_M_X64) && !defined(_M_ARM64EC) && !defined(__clang__)
#define KM_X86 1
#include <intrin.h>

static inline int km_best_level(void)
{
    int highest[4], basic[4], extended[4];
    __cpuid(highest, 0);
    __cpuid(basic, 1);
    __cpuidex(extended, 7, 0);
    /* AVX2 also needs an operating system that saves the wide registers. */
    const int saved = (basic[2] >> 27 & 1) && (_xgetbv(0) & 6) == 6;
    if (highest[0] >= 7 && saved && (extended[1] >> 5 & 1)) return KM_AVX2;
    return (basic[2] >> 9 & 1) ? KM_SSSE3 : KM_PORTABLE;
}
#else
#define KM_X86 0

static inline int km_best_level(void) { return KM_PORTABLE; }
#endif

#endif
