/* Poly1305 for HPolyC and for Adiantum's tweak.
 *
 * With n 64-bit words to a vector, word j sums every n-th block by Horner's rule in r^n, two
 * vectors of blocks to each reduction. At the end each word is multiplied by the power of r that
 * it still lacks. */
#include "crypto/x86/poly1305_scalar.h"

/* IFMA multiplies 52-bit numbers; elsewhere the factors have 32 bits. The limbs span WRAP_BITS
 * more than 130 bits, so a product that passes the last limb comes back times 5 << WRAP_BITS. */
#ifdef __AVX512IFMA__
enum {
    LIMBS = 3,
    LIMB_BITS = 44
};
#else
enum {
    LIMBS = 5,
    LIMB_BITS = 26
};
#endif

enum {
    WRAP_BITS = LIMBS * LIMB_BITS - 130,
    TOP_BITS = LIMB_BITS - WRAP_BITS,
    TOP_LIMB_START = (LIMBS - 1) * LIMB_BITS,
    GROUP_BYTES = 16 * WORDS64,
    MIN_GROUPS = 2, /* below this the scalar code is faster */
};

#define MASK(bits) ((1ULL << (bits)) - 1)

struct number {
    vec limb[LIMBS];
};

struct factor {
    struct number plain, wrapped;
};

/* Sums of products by limb. With IFMA, `high` counts in units of 2^52. */
struct product {
    struct number low, high;
};

struct powers {
    uint64_t by_one_group[LIMBS], by_two_groups[LIMBS];
    struct number closing;
};

_Static_assert(sizeof(struct powers) <= sizeof((struct poly1305_key *)0)->tables, "powers fit");

INLINE uint64_t limb_of(struct poly_sum h, unsigned index)
{
    uint64_t bits = (uint64_t)(((uint128)h.high << 64 | h.low) >> index * LIMB_BITS);
    return index < LIMBS - 1 ? bits & MASK(LIMB_BITS) : bits | h.top << (128 - TOP_LIMB_START);
}

void EXPORTED(prepare_poly1305)(struct poly1305_key *key)
{
    struct powers *powers = (struct powers *)key->tables;
    struct poly_sum power = { .low = 1 };
    for (unsigned exponent = 1; exponent <= 2 * WORDS64; exponent++) {
        poly_multiply(&power, key);
        for (unsigned i = 0; i < LIMBS; i++) {
            uint64_t limb = limb_of(power, i);
            powers->by_two_groups[i] = limb;
            if (exponent > WORDS64)
                continue;
            /* load_group puts block b of a group in this word. */
            unsigned block = WORDS64 - exponent, word = block % LANES * 2 + block / LANES;
            powers->closing.limb[i][word] = (long long)limb;
            powers->by_one_group[i] = limb;
        }
    }
}

INLINE struct number load_group(const uint8_t *in)
{
    vec first = vec_load(in), second = vec_load(in + VECTOR_BYTES);
    vec low = MM(unpacklo_epi64)(first, second), high = MM(unpackhi_epi64)(first, second);
    struct number n;
    UNROLLED
    for (int i = 0; i < LIMBS; i++) {
        int start = i * LIMB_BITS;
        vec bits = start < 64 ? MM(srli_epi64)(low, start) : MM(srli_epi64)(high, start - 64);
        if (start < 64 && start + LIMB_BITS > 64)
            bits |= MM(slli_epi64)(high, 64 - start);
        n.limb[i] = i < LIMBS - 1 ? bits & vec_splat64(MASK(LIMB_BITS))
                                  : bits | vec_splat64(1ULL << (128 - TOP_LIMB_START));
    }
    return n;
}

INLINE vec times_five(vec v)
{
    return v + MM(slli_epi64)(v, 2);
}

INLINE struct factor factor_of(struct number n)
{
    struct factor factor = { .plain = n };
    UNROLLED
    for (unsigned i = 1; i < LIMBS; i++)
        factor.wrapped.limb[i] = MM(slli_epi64)(times_five(n.limb[i]), WRAP_BITS);
    return factor;
}

INLINE struct factor splat_factor(const uint64_t limbs[LIMBS])
{
    struct number n;
    UNROLLED
    for (unsigned i = 0; i < LIMBS; i++)
        n.limb[i] = vec_splat64(limbs[i]);
    return factor_of(n);
}

INLINE void add_product(struct product *sum, struct number n, const struct factor *factor)
{
    UNROLLED
    for (unsigned i = 0; i < LIMBS; i++) {
        UNROLLED
        for (unsigned to = 0; to < LIMBS; to++) {
            vec by = to >= i ? factor->plain.limb[to - i] : factor->wrapped.limb[LIMBS + to - i];
#ifdef __AVX512IFMA__
            sum->low.limb[to] = MM(madd52lo_epu64)(sum->low.limb[to], n.limb[i], by);
            sum->high.limb[to] = MM(madd52hi_epu64)(sum->high.limb[to], n.limb[i], by);
#else
            sum->low.limb[to] += MM(mul_epu32)(n.limb[i], by);
            vec_settle(&sum->low.limb[to]);
#endif
        }
    }
}

/* Move the excess of one limb, and `high` times 2^52, to the next. */
INLINE void carry(struct number *n, unsigned from, vec high)
{
    int bits = from < LIMBS - 1 ? LIMB_BITS : TOP_BITS;
    vec excess = MM(srli_epi64)(n->limb[from], bits) + MM(slli_epi64)(high, 52 - bits);
    n->limb[from] &= vec_splat64(MASK(bits));
    n->limb[(from + 1) % LIMBS] += from < LIMBS - 1 ? excess : times_five(excess);
}

/* Leaves each limb at most one bit over its size. */
INLINE struct number reduce(struct product sum)
{
#ifdef __AVX512IFMA__
    UNROLLED
    for (unsigned i = 0; i < LIMBS; i++)
        carry(&sum.low, i, sum.high.limb[i]);
    carry(&sum.low, 0, vec_zero());
#else
    static const unsigned two_chains[] = { 3, 0, 4, 1, 2, 0, 3 };
    UNROLLED
    for (unsigned i = 0; i < 7; i++)
        carry(&sum.low, two_chains[i], vec_zero());
#endif
    return sum.low;
}

INLINE struct poly_sum sum_words(struct number n)
{
    struct poly_sum h = { 0 };
    UNROLLED
    for (unsigned i = 0; i < LIMBS; i++) {
        __m128i pair = vec_sum_lanes(n.limb[i]);
        uint128 limb = (uint64_t)(pair[0] + pair[1]), shifted = limb << i * LIMB_BITS;
        poly_add(&h, (uint64_t)shifted, (uint64_t)(shifted >> 64),
                 i == LIMBS - 1 ? (uint64_t)(limb >> (128 - TOP_LIMB_START)) : 0);
    }
    uint64_t excess = h.top / 4;
    h.top %= 4;
    poly_add(&h, 5 * excess, 0, 0);
    return h;
}

NOINLINE void hash_groups(const struct powers *powers, struct poly_sum *h, const uint8_t *in,
                          size_t groups)
{
    const struct factor by_one = splat_factor(powers->by_one_group);
    const struct factor by_two = splat_factor(powers->by_two_groups);
    struct number n = load_group(in);
    UNROLLED
    for (unsigned i = 0; i < LIMBS; i++)
        n.limb[i] += (vec){ (long long)limb_of(*h, i) };
    for (; groups > 2; groups -= 2, in += 2 * GROUP_BYTES) {
        struct product sum = { .low = load_group(in + 2 * GROUP_BYTES) };
        add_product(&sum, load_group(in + GROUP_BYTES), &by_one);
        add_product(&sum, n, &by_two);
        n = reduce(sum);
    }
    if (groups == 2) {
        struct product sum = { .low = load_group(in + GROUP_BYTES) };
        add_product(&sum, n, &by_one);
        n = reduce(sum);
    }
    const struct factor closing = factor_of(powers->closing);
    struct product sum = { 0 };
    add_product(&sum, n, &closing);
    *h = sum_words(reduce(sum));
}

INLINE void hash_blocks(const struct poly1305_key *key, struct poly_sum *h, const uint8_t *in,
                        size_t bytes)
{
    for (; bytes >= 16; bytes -= 16, in += 16)
        poly_block(h, key, load_le64(in), load_le64(in + 8));
    if (bytes) {
        uint8_t padded[16] = { 0 };
        memcpy(padded, in, bytes);
        padded[bytes] = 1;
        poly_add(h, load_le64(padded), load_le64(padded + 8), 0);
        poly_multiply(h, key);
    }
}

NOINLINE void hash_messages(const struct poly1305_key *key, const uint8_t (*prefixes)[48],
                            const struct spans *messages, uint8_t (*digests)[16])
{
    size_t groups = messages->bytes / GROUP_BYTES;
    size_t vector_bytes = groups >= MIN_GROUPS ? groups * GROUP_BYTES : 0;
    for (size_t i = 0; i < messages->count; i++) {
        struct poly_sum h = { 0 };
        hash_blocks(key, &h, prefixes[i], sizeof prefixes[i]);
        if (messages->bytes) {
            const uint8_t *in = messages->in + i * messages->stride_bytes;
            if (vector_bytes)
                hash_groups((const struct powers *)key->tables, &h, in, groups);
            hash_blocks(key, &h, in + vector_bytes, messages->bytes - vector_bytes);
        }
        poly_finish(h, digests[i]);
    }
}

void EXPORTED(poly1305)(const struct poly1305_key *key, const uint8_t (*prefixes)[48],
                        const struct spans *messages, uint8_t (*digests)[16])
{
    hash_messages(key, prefixes, messages, digests);
    wipe_stack(messages->bytes ? 64 : 256 / VECTOR_BYTES);
}
