/* The hashes of TCT1, TCT2 and VCV.
 *
 * From AVX2 on, four 32-bit multiplications in the vector unit are faster than one of 64 bits in
 * the integer unit, which they also leave free for VHASH's polynomial. */
#include "crypto/x86/nh64.h"

enum {
    VECTORS_PAY = VECTOR_BYTES >= 32,
};

struct word_pairs {
    vec low, high;
};

#ifdef __AVX512IFMA__

/* In each word, a sum of up to 2^10 products: low + 2^52 * middle + 2^104 * high. The longest
 * message, 4096 bytes, has 2^8 in all. */
struct product_sum {
    vec low, middle, high;
};

/* IFMA reads the lower 52 bits of its factors. */
INLINE void add_products(struct product_sum *sum, vec a, vec b)
{
    vec a_upper = MM(srli_epi64)(a, 52), b_upper = MM(srli_epi64)(b, 52);
    sum->low = MM(madd52lo_epu64)(sum->low, a, b);
    sum->middle = MM(madd52hi_epu64)(sum->middle, a, b);
    sum->middle = MM(madd52lo_epu64)(sum->middle, a_upper, b);
    sum->middle = MM(madd52lo_epu64)(sum->middle, a, b_upper);
    sum->high = MM(madd52hi_epu64)(sum->high, a_upper, b);
    sum->high = MM(madd52hi_epu64)(sum->high, a, b_upper);
    sum->high = MM(madd52lo_epu64)(sum->high, a_upper, b_upper);
    vec_settle(&sum->high);
}

/* Modulo 2^128. */
INLINE struct word_pairs resolve(struct product_sum sum)
{
    vec middle = vec_add64(sum.middle, MM(srli_epi64)(sum.low, 52));
    return (struct word_pairs){
        vec_add64(sum.low, MM(slli_epi64)(sum.middle, 52)),
        vec_add64(MM(srli_epi64)(middle, 12), MM(slli_epi64)(sum.high, 40)),
    };
}

#else

/* A sum that wraps, and the sum of the terms' upper halves, which tells how often. */
struct exact_sum {
    vec wrapped, upper_halves;
};

/* In each word, a sum of up to 2^30 products: low + 2^32 * middle + 2^64 * high. */
struct product_sum {
    struct exact_sum low, middle;
    vec high;
};

INLINE void add_to(vec *sum, vec term)
{
    *sum = vec_add64(*sum, term);
    vec_settle(sum);
}

INLINE void add_exactly(struct exact_sum *sum, vec term)
{
    add_to(&sum->wrapped, term);
    add_to(&sum->upper_halves, MM(srli_epi64)(term, 32));
}

INLINE void add_products(struct product_sum *sum, vec a, vec b)
{
    vec a_upper = MM(shuffle_epi32)(a, 0xf5), b_upper = MM(shuffle_epi32)(b, 0xf5);
    vec low = MM(mul_epu32)(a, b), middle = MM(mul_epu32)(a_upper, b);
    vec other_middle = MM(mul_epu32)(a, b_upper), high = MM(mul_epu32)(a_upper, b_upper);
    add_exactly(&sum->low, low);
    add_exactly(&sum->middle, middle);
    add_exactly(&sum->middle, other_middle);
    add_to(&sum->high, high);
}

INLINE vec lower_halves(struct exact_sum sum)
{
    return MM(sub_epi64)(sum.wrapped, MM(slli_epi64)(sum.upper_halves, 32));
}

/* Modulo 2^128. */
INLINE struct word_pairs resolve(struct product_sum sum)
{
    vec middle =
        lower_halves(sum.middle) + sum.low.upper_halves + MM(srli_epi64)(lower_halves(sum.low), 32);
    return (struct word_pairs){
        vec_add64(sum.low.wrapped, MM(slli_epi64)(sum.middle.wrapped, 32)),
        vec_add64(sum.high, sum.middle.upper_halves + MM(srli_epi64)(middle, 32)),
    };
}

#endif

INLINE struct u128 word_at(const struct word_pairs *pairs, size_t index)
{
    return (struct u128){ pairs->low[index], pairs->high[index] };
}

/* Two passes over a multiple of WORDS64 blocks. */
NOINLINE void add_vectors(const uint64_t *key, const uint8_t *data, size_t block_count,
                          struct u128 sums[2])
{
    struct product_sum totals[2] = { 0 };
    for (size_t i = 0; i < block_count; i += WORDS64) {
        vec first = vec_load(data + 16 * i), second = vec_load(data + 16 * i + VECTOR_BYTES);
        UNROLLED
        for (size_t pass = 0; pass < 2; pass++) {
            vec x = vec_add64(first, vec_load(key + 2 * (i + pass)));
            vec y = vec_add64(second, vec_load(key + 2 * (i + pass) + WORDS64));
            add_products(&totals[pass], MM(unpacklo_epi64)(x, y), MM(unpackhi_epi64)(x, y));
        }
    }
    UNROLLED
    for (size_t pass = 0; pass < 2; pass++) {
        struct word_pairs total = resolve(totals[pass]);
        UNROLLED
        for (size_t word = 0; word < WORDS64; word++)
            accumulate(&sums[pass], word_at(&total, word));
    }
}

void EXPORTED(nh64)(const uint64_t *key, size_t passes, const uint8_t *data, size_t block_count,
                    struct u128 *sums)
{
    size_t in_vectors = VECTORS_PAY ? block_count - block_count % WORDS64 : 0;
    for (size_t pass = 0; pass < passes; pass += 2, key += 4) {
        if (in_vectors)
            add_vectors(key, data, in_vectors, sums + pass);
        struct u128 first = sums[pass], second = sums[pass + 1];
        for (size_t i = in_vectors; i < block_count; i++) {
            nh64_add_block(&first, key + 2 * i, data + 16 * i);
            nh64_add_block(&second, key + 2 * i + 2, data + 16 * i);
        }
        sums[pass] = first;
        sums[pass + 1] = second;
    }
}

/* AVX-512 runs VHASH at half its width. At the whole, gathering the lanes costs more, and up to
 * seven blocks are left to the integer unit. */
#if VECTOR_BYTES < 64

/* Lane l of the result is the unit at data + l * stride_bytes. */
INLINE vec gather_lanes(const uint8_t *data, size_t stride_bytes)
{
    vec v = vec_splat_lane(lane_load(data));
    UNROLLED
    for (unsigned lane = 1; lane < LANES; lane++)
        v = vec_with_lane(v, lane, lane_load(data + lane * stride_bytes));
    return v;
}

/* Word w of a vector serves block w of a group. Each group's polynomial steps run between the
 * multiplications of the next. */
NOINLINE void hash_groups(const struct vhash_key *key, const uint8_t *data, size_t groups,
                          struct u128 results[2])
{
    struct u128 sums[2] = { results[0], results[1] };
    vec splat_key[2 * VHASH_UNITS + 2];
    struct word_pairs waiting[2];
    UNROLLED
    for (size_t i = 0; i < ARRAY_COUNT(splat_key); i++)
        splat_key[i] = vec_splat64(key->nh[i]);
    for (size_t group = 0; group < groups; group++, data += WORDS64 * VHASH_BLOCK_BYTES) {
        struct product_sum totals[2] = { 0 };
        key = unhoisted(key);
        __asm__("" : "+m"(waiting), "+m"(splat_key));
        UNROLLED
        for (size_t i = 0; i < VHASH_UNITS; i++) {
            vec even = gather_lanes(data + 16 * i, 2 * VHASH_BLOCK_BYTES);
            vec odd = gather_lanes(data + 16 * i + VHASH_BLOCK_BYTES, 2 * VHASH_BLOCK_BYTES);
            vec a = MM(unpacklo_epi64)(even, odd), b = MM(unpackhi_epi64)(even, odd);
            UNROLLED
            for (size_t pass = 0; pass < 2; pass++) {
                const vec *k = &splat_key[2 * (i + pass)];
                size_t step = (2 * i + pass) * WORDS64;
                add_products(&totals[pass], vec_add64(a, k[0]), vec_add64(b, k[1]));
                if (group && step % VHASH_UNITS == 0) {
                    step /= VHASH_UNITS;
                    vhash_absorb(&sums[step % 2], &key->polynomial[step % 2],
                                 word_at(&waiting[step % 2], step / 2));
                }
            }
        }
        waiting[0] = resolve(totals[0]);
        waiting[1] = resolve(totals[1]);
    }
    UNROLLED
    for (size_t step = 0; step < 2 * WORDS64; step++)
        vhash_absorb(&sums[step % 2], &key->polynomial[step % 2],
                     word_at(&waiting[step % 2], step / 2));
    results[0] = sums[0];
    results[1] = sums[1];
}

void EXPORTED(vhash)(const struct vhash_key *key, const uint8_t *data, size_t count,
                     struct u128 sums[2])
{
    size_t groups = VECTORS_PAY ? count / WORDS64 : 0;
    if (groups) {
        hash_groups(key, data, groups, sums);
        wipe_stack(32);
        data += groups * WORDS64 * VHASH_BLOCK_BYTES;
    }
    for (size_t block = groups * WORDS64; block < count; block++, data += VHASH_BLOCK_BYTES) {
        struct u128 nh[2] = { 0 };
        key = unhoisted(key);
        UNROLLED
        for (size_t i = 0; i < 2 * VHASH_UNITS; i++)
            nh64_add_block(&nh[i % 2], key->nh + i / 2 * 2 + i % 2 * 2, data + i / 2 * 16);
        vhash_absorb(&sums[0], &key->polynomial[0], nh[0]);
        vhash_absorb(&sums[1], &key->polynomial[1], nh[1]);
    }
}

#endif
