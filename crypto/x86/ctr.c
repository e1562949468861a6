/* The counter modes of VCV, TCT1, TCT2 and RIV. */
#include "crypto/x86/masked_counter.h"
#include "crypto/x86/nh64.h"

/* A secret 128-bit counter. A group's counters lie between two multiples of its size, and each
 * place in a group always has the same low bits, and always the same one of the two multiples. So
 * the carry is worked out once a group, and a mask for each place chooses. */
struct counter {
    struct u128 multiple;
    vec current, next; /* this group's two, big-endian, worked out a group ahead */
    vec choices[AES_WAYS];
};

INLINE vec big_endian(struct u128 number)
{
    return reverse_bytes(vec_splat_lane(_mm_set_epi64x(number.high, number.low)));
}

INLINE void advance(struct counter *counter)
{
    accumulate(&counter->multiple, (struct u128){ .low = GROUP_BLOCKS });
    counter->current = counter->next;
    counter->next = big_endian(counter->multiple);
}

INLINE void start_counter(struct counter *counter, struct u128 first, unsigned ways)
{
    vec low_bits = in_low_words(GROUP_BLOCKS - 1);
    vec place = vec_splat64(first.low % GROUP_BLOCKS) + lane_numbers();
    counter->multiple = (struct u128){ first.low & -(uint64_t)GROUP_BLOCKS, first.high };
    counter->next = big_endian(counter->multiple);
    advance(counter);
    UNROLLED
    for (size_t i = 0; i < ways; i++, place += LANES) {
        vec carried = -MM(srli_epi64)(place, __builtin_ctz(GROUP_BLOCKS));
        counter->choices[i] = reverse_bytes((carried & ~low_bits) | (place & low_bits));
    }
}

/* The next group of counters, with the first round key added. */
INLINE void next_counters(struct counter *counter, const struct aes_key *key, vec *x, unsigned ways)
{
    vec base = counter->current ^ round_key(key, 0);
    vec change =
        (counter->current ^ counter->next) | big_endian((struct u128){ .low = GROUP_BLOCKS - 1 });
    advance(counter);
    UNROLLED
    for (size_t i = 0; i < ways; i++)
        x[i] = base ^ (change & counter->choices[i]);
}

INLINE void add_group(struct counter *counter, const struct aes_key *key, uint8_t *out,
                      const uint8_t *in, size_t blocks, unsigned ways)
{
    vec x[AES_WAYS];
    next_counters(counter, key, x, ways);
    aes_middle_rounds(key, x, ways);
    aes_finish_onto(x, ways, round_key(key, key->rounds), out, in, blocks);
}

/* A message that fits in so many vectors. */
INLINE void add_short(const struct aes_key *key, struct u128 first, uint8_t *out, const uint8_t *in,
                      size_t blocks, unsigned ways)
{
    struct counter counter;
    start_counter(&counter, first, ways);
    add_group(&counter, key, out, in, blocks, ways);
}

void EXPORTED(ctr_add)(const struct aes_key *key, struct u128 first, uint8_t *out,
                       const uint8_t *in, size_t count)
{
    /* The ends of each of VCV's sectors, for which a whole group would be mostly waste. */
    if (count <= LANES) {
        add_short(key, first, out, in, count, 1);
        return;
    }
    if (LANES > 1 && count <= VHASH_UNITS) {
        add_short(key, first, out, in, count, VHASH_UNITS / LANES);
        return;
    }
    struct counter counter;
    start_counter(&counter, first, AES_WAYS);
    for (; count >= GROUP_BLOCKS; count -= GROUP_BLOCKS, in += GROUP_BYTES, out += GROUP_BYTES)
        add_group(&counter, key, out, in, GROUP_BLOCKS, AES_WAYS);
    if (count)
        add_group(&counter, key, out, in, count, AES_WAYS);
}

#if VECTOR_BYTES == 64
#define VECTOR_VHASH x86_vhash_avx512vl
#elif VECTOR_BYTES == 32
#define VECTOR_VHASH x86_vhash_avx2
#else
#define VECTOR_VHASH EXPORTED(vhash)
#endif

/* A group of the stream is LANES blocks of VHASH. The integer unit can hash this many in the time
 * that a group takes. */
enum {
    HASHED_PER_GROUP = (LANES + 1) / 2,
    PRODUCTS_PER_ROUND = 2 * HASHED_PER_GROUP,
};

/* A group of the stream, with the hash of earlier blocks between its rounds. */
INLINE void add_group_and_hash(struct counter *counter, const struct aes_key *key, uint8_t *out,
                               const uint8_t *in, const struct vhash_key *hash_key,
                               const uint8_t *earlier, struct u128 sums[2])
{
    vec x[AES_WAYS];
    next_counters(counter, key, x, AES_WAYS);
    UNROLLED
    for (size_t step = 0; step < 2 * HASHED_PER_GROUP; step++) {
        const uint8_t *block = earlier + step / 2 * VHASH_BLOCK_BYTES;
        size_t pass = step % 2;
        struct u128 nh = { 0 };
        UNROLLED
        for (size_t i = 0; i < VHASH_UNITS; i++) {
            if (i % PRODUCTS_PER_ROUND == 0)
                aes_round(key, 1 + (VHASH_UNITS * step + i) / PRODUCTS_PER_ROUND, x, AES_WAYS);
            nh64_add_block(&nh, hash_key->nh + 2 * (i + pass), block + 16 * i);
        }
        vhash_absorb(&sums[pass], &hash_key->polynomial[pass], nh);
    }
    aes_round(key, 9, x, AES_WAYS);
    aes_extra_rounds(key, x, AES_WAYS);
    aes_finish_onto(x, AES_WAYS, round_key(key, key->rounds), out, in, GROUP_BLOCKS);
}

/* With VAES the stream outruns the integer unit, and the vector unit hashes the rest afterwards. */
void EXPORTED(ctr_add_vhash)(const struct aes_key *key, struct u128 first,
                             const struct vhash_key *hash_key, uint8_t *out, const uint8_t *in,
                             size_t count, struct u128 sums[2])
{
    /* What does not fill a group goes first, and gives the hash something to start on. */
    size_t groups = count > HASHED_PER_GROUP ? (count - HASHED_PER_GROUP) / LANES : 0;
    size_t lead = count - groups * LANES;
    const uint8_t *unhashed = out;
    struct counter counter;
    if (LANES == 1 && groups) { /* the lead is a whole group, so one counter serves */
        start_counter(&counter, first, AES_WAYS);
        add_group(&counter, key, out, in, GROUP_BLOCKS, AES_WAYS);
    } else {
        EXPORTED(ctr_add)(key, first, out, in, lead * VHASH_UNITS);
        accumulate(&first, (struct u128){ .low = lead * VHASH_UNITS });
        start_counter(&counter, first, AES_WAYS);
    }
    in += lead * VHASH_BLOCK_BYTES, out += lead * VHASH_BLOCK_BYTES;
    count -= groups * HASHED_PER_GROUP;
    for (; groups; groups--, in += GROUP_BYTES, out += GROUP_BYTES) {
        hash_key = unhoisted(hash_key);
        if (LANES == 1) /* the same address, which then needs no register of its own */
            unhashed = out - GROUP_BYTES;
        add_group_and_hash(&counter, key, out, in, hash_key, unhashed, sums);
        unhashed += HASHED_PER_GROUP * VHASH_BLOCK_BYTES;
    }
    VECTOR_VHASH(hash_key, unhashed, count, sums);
}

void EXPORTED(ctr_masked)(const struct masked_counter *counter, uint8_t *out, const uint8_t *in,
                          size_t count)
{
    struct masked_stream stream = start_stream(counter, out, in, count);
    xor_rest(&stream);
}
