/* One source for every instruction set. docs/internals/cython.md shows how to add a kernel.
 *
 * A header that defines kernels is compiled once for each path. Path 0, the plain one, is compiled
 * with the module that includes the header. setup.py compiles the others, with their own flags.
 */
#ifndef KM_DISPATCH_H
#define KM_DISPATCH_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifndef KM_PATH
#define KM_PATH 0
#endif

#if (defined(__x86_64__) || defined(_M_X64)) && !defined(_M_ARM64EC)
#define KM_X86 1
#else
#define KM_X86 0
#endif

/* What the path being compiled may use. Each path has all that the paths below it have. */
#define KM_AVX2 (KM_X86 && KM_PATH >= 1)   /* with FMA */
#define KM_AVX512 (KM_X86 && KM_PATH >= 2) /* F, BW, DQ, VL and VNNI */
#define KM_NEON (!KM_X86 && KM_PATH >= 1)
#define KM_NEON_DOT (!KM_X86 && KM_PATH >= 2)
#define KM_VECTOR_BYTES (KM_AVX512 ? 64 : KM_AVX2 ? 32 : 16)

#if defined(__GNUC__) || defined(__clang__)
#define KM_INLINE inline __attribute__((always_inline))
#define KM_ALIGNED __attribute__((aligned(64)))
#define KM_HIDDEN __attribute__((visibility("hidden")))
#else
#define KM_INLINE __forceinline
#define KM_ALIGNED __declspec(align(64))
#define KM_HIDDEN
#endif
#define KM_RESTRICT __restrict
#define KM_MIN(a, b) ((a) < (b) ? (a) : (b))

/* Py_ssize_t, without Python's headers. */
typedef ptrdiff_t km_index;

#define KM_PASTE(a, b) a##b
#define KM_JOIN(a, b) KM_PASTE(a, b)
#define KM_ON(name, path) KM_JOIN(KM_JOIN(km_, name), KM_JOIN(_path, path))

/* Begins a kernel's definition: KM_KERNEL(void, halve, (float *x, km_index n)) { ... } */
#if KM_PATH > 0
#define KM_KERNEL(result, name, parameters) KM_HIDDEN result KM_ON(name, KM_PATH) parameters
#else
#define KM_KERNEL(result, name, parameters)                              \
    static result KM_ON(name, 0) parameters;                             \
    KM_HIDDEN result KM_ON(name, 1) parameters, KM_ON(name, 2) parameters; \
    static result(*const KM_ON(name, s)[]) parameters = KM_BUILT(name);  \
    static result KM_ON(name, 0) parameters
#endif

/* setup.py says how many paths the compiler could build. */
#if KM_N_PATHS == 3
#define KM_BUILT(name) {KM_ON(name, 0), KM_ON(name, 1), KM_ON(name, 2)}
#elif KM_N_PATHS == 2
#define KM_BUILT(name) {KM_ON(name, 0), KM_ON(name, 1)}
#else
#define KM_BUILT(name) {KM_ON(name, 0)}
#endif

/* A kernel on the path in use. `km_path` comes from runtime.pyx, through dispatch.pxd. */
#define KM_BEST(name) KM_ON(name, s)[km_path]
/* Cython puts these prefixes on the float and the double form of a `floating` function. */
#define __pyx_fuse_0KM_BEST(name) KM_BEST(name##_float)
#define __pyx_fuse_1KM_BEST(name) KM_BEST(name##_double)

#endif
