/* The intrinsics of the path being compiled. They are slow to parse: include them only if needed. */
#include "dispatch.h"

#if KM_AVX2
#include <immintrin.h>
#elif KM_NEON
#include <arm_neon.h>
#endif

/* Before a short loop: spell out every turn, so that arrays of vectors stay in registers; or keep
   the loop, because GCC vectorises it only if it has not unrolled it first. */
#if defined(__GNUC__) && !defined(__clang__)
#define KM_UNROLL _Pragma("GCC unroll 16")
#define KM_VECTOR_LOOP _Pragma("GCC unroll 1")
#elif defined(__clang__)
#define KM_UNROLL _Pragma("unroll")
#define KM_VECTOR_LOOP
#else
#define KM_UNROLL
#define KM_VECTOR_LOOP
#endif

#if defined(__GNUC__) || defined(__clang__)
#define KM_PREFETCH(address) __builtin_prefetch(address)
#else
#define KM_PREFETCH(address) ((void)0)
#endif
