/* One vocabulary for SSSE3, AVX2 and AVX-512.
 *
 * meson.build compiles each file of this folder once for each instruction set, with VECTOR_BYTES
 * and VARIANT set. A vector is one, two or four 128-bit lanes. C's operators treat it as 64-bit
 * words. */
#pragma once

#include "crypto/x86/variants.h"

#include <immintrin.h>
#include <string.h>

/* Instrumenting the unrolled code would take a sanitizer minutes. */
#ifdef SANITIZED
#define INLINE static inline
#define UNROLLED
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define NOINLINE static __attribute__((noinline))

/* The name under which this build of a file exports something: x86_hbsh_avx2. */
#define EXPORTED(name) JOIN_NAME(name, VARIANT)
#define JOIN_NAME(name, variant) JOIN_EXPANDED_NAME(name, variant)
#define JOIN_EXPANDED_NAME(name, variant) x86_##name##_##variant

/* MM(add_epi32) is that intrinsic at this width. */
#if VECTOR_BYTES == 64
typedef __m512i vec;
#define MM(operation) _mm512_##operation
#define MM_AES(operation) _mm512_##operation##_epi128
#elif VECTOR_BYTES == 32
typedef __m256i vec;
#define MM(operation) _mm256_##operation
#define MM_AES(operation) _mm256_##operation##_epi128
#else
typedef __m128i vec;
#define MM(operation) _mm_##operation
#define MM_AES(operation) _mm_##operation##_si128
#endif

typedef unsigned __int128 uint128;

enum {
    LANES = VECTOR_BYTES / 16,
    WORDS32 = VECTOR_BYTES / 4,
    WORDS64 = VECTOR_BYTES / 8,
};

INLINE __m128i lane_load(const void *from)
{
    return _mm_loadu_si128(from);
}

INLINE void lane_store(void *to, __m128i lane)
{
    _mm_storeu_si128(to, lane);
}

INLINE vec vec_load(const void *from)
{
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void vec_store(void *to, vec v)
{
    memcpy(to, &v, sizeof v);
}

INLINE vec vec_zero(void)
{
    return (vec){ 0 };
}

/* Addition of 64-bit words that may wrap, which C's + on these signed vectors may not. */
INLINE vec vec_add64(vec a, vec b)
{
    return MM(add_epi64)(a, b);
}

/* Have the value computed here. Otherwise gcc regroups a long sum, and spills every term. */
INLINE void vec_settle(vec *v)
{
    __asm__ volatile("" : "+v"(*v));
}

INLINE vec vec_splat64(uint64_t word)
{
    return vec_zero() | (long long)word;
}

INLINE vec vec_splat32(uint32_t word)
{
    return MM(set1_epi32)((int)word);
}

INLINE vec vec_splat_lane(__m128i lane)
{
#if VECTOR_BYTES == 64
    return _mm512_broadcast_i32x4(lane);
#elif VECTOR_BYTES == 32
    return _mm256_broadcastsi128_si256(lane);
#else
    return lane;
#endif
}

INLINE __m128i vec_lane(vec v, unsigned index)
{
    return (__m128i){ v[2 * index], v[2 * index + 1] };
}

INLINE vec vec_with_lane(vec v, unsigned index, __m128i lane)
{
#if VECTOR_BYTES == 64
    return _mm512_mask_broadcast_i32x4(v, 15U << 4 * index, lane);
#elif VECTOR_BYTES == 32
    return index ? _mm256_inserti128_si256(v, lane, 1) : _mm256_inserti128_si256(v, lane, 0);
#else
    (void)v, (void)index;
    return lane;
#endif
}

/* The first `lanes` lanes, or all if there are fewer, and zeroes after them. Memory beyond them is
 * not touched. */
INLINE vec vec_load_lanes(const void *from, size_t lanes)
{
    if (lanes >= LANES)
        return vec_load(from);
#if VECTOR_BYTES == 64
    return _mm512_maskz_loadu_epi64((1U << 2 * lanes) - 1, from);
#elif VECTOR_BYTES == 32
    return lanes ? _mm256_zextsi128_si256(lane_load(from)) : vec_zero();
#else
    return vec_zero();
#endif
}

INLINE void vec_store_lanes(void *to, vec v, size_t lanes)
{
    if (lanes >= LANES)
        vec_store(to, v);
#if VECTOR_BYTES == 64
    else
        _mm512_mask_storeu_epi64(to, (1U << 2 * lanes) - 1, v);
#elif VECTOR_BYTES == 32
    else if (lanes)
        lane_store(to, _mm256_castsi256_si128(v));
#endif
}

/* The first `lanes` lanes of a vector, and zeroes after them. */
INLINE vec vec_first_lanes(vec v, size_t lanes)
{
    return vec_load_lanes(&v, lanes);
}

/* How many of `count` lanes are left for the vector with that index. */
INLINE size_t lanes_left(size_t count, size_t index)
{
    return count > index * LANES ? count - index * LANES : 0;
}

/* Transpose the 32-bit words of four vectors, within each lane. */
INLINE void vec_transpose_words(vec v[4])
{
    vec low01 = MM(unpacklo_epi32)(v[0], v[1]), high01 = MM(unpackhi_epi32)(v[0], v[1]);
    vec low23 = MM(unpacklo_epi32)(v[2], v[3]), high23 = MM(unpackhi_epi32)(v[2], v[3]);
    v[0] = MM(unpacklo_epi64)(low01, low23);
    v[1] = MM(unpackhi_epi64)(low01, low23);
    v[2] = MM(unpacklo_epi64)(high01, high23);
    v[3] = MM(unpackhi_epi64)(high01, high23);
}

/* Transpose the lanes of as many vectors as a vector has lanes. */
INLINE void vec_transpose_lanes(vec v[LANES])
{
#if VECTOR_BYTES == 64
    vec low01 = _mm512_shuffle_i64x2(v[0], v[1], 0x44);
    vec high01 = _mm512_shuffle_i64x2(v[0], v[1], 0xee);
    vec low23 = _mm512_shuffle_i64x2(v[2], v[3], 0x44);
    vec high23 = _mm512_shuffle_i64x2(v[2], v[3], 0xee);
    v[0] = _mm512_shuffle_i64x2(low01, low23, 0x88);
    v[1] = _mm512_shuffle_i64x2(low01, low23, 0xdd);
    v[2] = _mm512_shuffle_i64x2(high01, high23, 0x88);
    v[3] = _mm512_shuffle_i64x2(high01, high23, 0xdd);
#elif VECTOR_BYTES == 32
    vec low = _mm256_permute2x128_si256(v[0], v[1], 0x20);
    v[1] = _mm256_permute2x128_si256(v[0], v[1], 0x31);
    v[0] = low;
#else
    (void)v;
#endif
}

/* The lanes' sum, as pairs of 64-bit words. */
INLINE __m128i vec_sum_lanes(vec v)
{
#if VECTOR_BYTES == 64
    __m256i half = _mm256_add_epi64(_mm512_castsi512_si256(v), _mm512_extracti64x4_epi64(v, 1));
    return _mm_add_epi64(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
#elif VECTOR_BYTES == 32
    return _mm_add_epi64(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
#else
    return v;
#endif
}

/* The sums of the 64-bit words of a and of b. */
INLINE __m128i vec_sum_words(vec a, vec b)
{
    return vec_sum_lanes(vec_add64(MM(unpacklo_epi64)(a, b), MM(unpackhi_epi64)(a, b)));
}

INLINE __m128i vec_xor_lanes(vec v)
{
    __m128i sum = vec_lane(v, 0);
    UNROLLED
    for (unsigned i = 1; i < LANES; i++)
        sum ^= vec_lane(v, i);
    return sum;
}

#ifdef __AVX__
#define STORE_VECTOR "vmovups "
#else
#define STORE_VECTOR "movups "
#endif

/* Clear what a NOINLINE function that has just returned left on the stack, to a depth of an even
 * number of vectors: the compiler spills those that hold keys. An aligned array in C would leave
 * its padding as it was. Having made a call, the caller keeps nothing in the red zone. */
static inline __attribute__((always_inline)) void wipe_stack(size_t vectors)
{
    uintptr_t top, at;
    // clang-format off
    __asm__ volatile("mov %%rsp, %[top]; and %[mask], %%rsp; mov %%rsp, %[at]; sub %[bytes], %%rsp;"
                     STORE_VECTOR "%[zero], -%c[size](%[top]);"
                     "1:"
                     STORE_VECTOR "%[zero], -%c[size](%[at]);"
                     STORE_VECTOR "%[zero], -2 * %c[size](%[at]);"
                     "sub $2 * %c[size], %[at]; cmp %%rsp, %[at]; ja 1b;"
                     "mov %[top], %%rsp"
                     : [top] "=&r"(top), [at] "=&r"(at)
                     : [zero] "x"(vec_zero()), [bytes] "r"(vectors * VECTOR_BYTES),
                       [size] "i"(VECTOR_BYTES), [mask] "i"(-VECTOR_BYTES)
                     : "cc", "memory");
    // clang-format on
}
