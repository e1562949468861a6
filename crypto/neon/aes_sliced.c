/* AES without its instructions, on eight blocks at once.
 *
 * Slice k holds bit k of every byte: a byte of the slice for each byte of the state, and in it a
 * bit for each block. Between the first ShiftRows and the last, the state lies row by row, so that
 * MixColumns turns whole registers. */
#include "crypto/neon/tables.h"
#include "crypto/neon/vector.h"

typedef uint8x16_t aes_slice;

#define aes_rows_up(slice, rows) vextq_u8(slice, slice, 4 * (rows))

#include "crypto/aes/slices.h"

#define GROUP_BLOCKS 8

/* Up to this many blocks are quicker one by one. */
#ifdef __aarch64__
#define LOOKUP_BLOCKS 1
#else
#define LOOKUP_BLOCKS 4
#endif

/* ShiftRows from columns to rows, from rows to rows, and from rows to columns. */
struct shifts {
    uint8x16_t first, middle, last;
};

static const struct shifts forward = {
    .first = { 0, 4, 8, 12, 5, 9, 13, 1, 10, 14, 2, 6, 15, 3, 7, 11 },
    .middle = { 0, 1, 2, 3, 5, 6, 7, 4, 10, 11, 8, 9, 15, 12, 13, 14 },
    .last = { 0, 5, 10, 15, 1, 6, 11, 12, 2, 7, 8, 13, 3, 4, 9, 14 },
};

static const struct shifts backward = {
    .first = { 0, 4, 8, 12, 13, 1, 5, 9, 10, 14, 2, 6, 7, 11, 15, 3 },
    .middle = { 0, 1, 2, 3, 7, 4, 5, 6, 10, 11, 8, 9, 13, 14, 15, 12 },
    .last = { 0, 7, 10, 13, 1, 4, 11, 14, 2, 5, 8, 15, 3, 6, 9, 12 },
};

/* The first and the last round key are added to whole bytes. */
struct sliced_keys {
    aes_slice of_round[14][8];
};

_Static_assert(sizeof(struct sliced_keys) <= sizeof((struct aes_key *)0)->tables, "they must fit");

static void prepare(struct aes_key *key)
{
    const uint8x16_t by_rows = { 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15 };
    struct sliced_keys *keys = (struct sliced_keys *)key->tables;

    for (unsigned round = 1; round < key->rounds; round++) {
        const uint8x16_t bytes = permute(vld1q_u8(key->round_keys[round]), by_rows);
        for (unsigned k = 0; k < 8; k++)
            keys->of_round[round][k] = vtstq_u8(bytes, vdupq_n_u8(1U << k));
    }
}

VECTOR_INLINE void exchange_bits(aes_slice s[8], unsigned distance, uint8_t mask)
{
    for (unsigned i = 0; i < 8; i++) {
        if (i & distance)
            continue;
        const aes_slice low = s[i], high = s[i + distance];
        s[i] = vbslq_u8(vdupq_n_u8(mask), low, high << distance);
        s[i + distance] = vbslq_u8(vdupq_n_u8(mask), low >> distance, high);
    }
}

/* Between blocks and slices, either way. */
VECTOR_INLINE void transpose(aes_slice s[8])
{
    exchange_bits(s, 1, 0x55);
    exchange_bits(s, 2, 0x33);
    exchange_bits(s, 4, 0x0f);
}

VECTOR_INLINE void load_group(aes_slice s[8], const uint8_t *in, const uint8_t round_key[16])
{
    for (size_t i = 0; i < 8; i++)
        s[i] = vld1q_u8(in + 16 * i) ^ vld1q_u8(round_key);
    transpose(s);
}

VECTOR_INLINE void store_group(uint8_t *out, aes_slice s[8], const uint8_t round_key[16])
{
    const uint8x16_t whitening = vld1q_u8(round_key);
    transpose(s);
    for (size_t i = 0; i < 8; i++)
        vst1q_u8(out + 16 * i, s[i] ^ whitening);
}

VECTOR_INLINE void shift_rows(aes_slice s[8], uint8x16_t order)
{
    for (size_t k = 0; k < 8; k++)
        s[k] = permute(s[k], order);
}

VECTOR_INLINE void add_round_key(aes_slice s[8], const struct aes_key *key, unsigned round)
{
    for (size_t k = 0; k < 8; k++)
        s[k] ^= ((const struct sliced_keys *)key->tables)->of_round[round][k];
}

static void encrypt_group(const struct aes_key *key, uint8_t *out, const uint8_t *in)
{
    aes_slice s[8];
    load_group(s, in, key->round_keys[0]);
    const uint8x16_t *order = &forward.first;
    for (unsigned round = 1;; round++, order = &forward.middle) {
        aes_sub_bytes(s);
        if (round == key->rounds)
            break;
        shift_rows(s, *order);
        aes_mix_columns(s);
        add_round_key(s, key, round);
    }
    shift_rows(s, forward.last);
    store_group(out, s, key->round_keys[key->rounds]);
}

static void decrypt_group(const struct aes_key *key, uint8_t *out, const uint8_t *in)
{
    aes_slice s[8];
    load_group(s, in, key->round_keys[key->rounds]);
    const uint8x16_t *order = &backward.first;
    for (unsigned round = key->rounds - 1;; round--, order = &backward.middle) {
        aes_inverse_sub_bytes(s);
        if (round == 0)
            break;
        shift_rows(s, *order);
        add_round_key(s, key, round);
        aes_inverse_mix_columns(s);
    }
    shift_rows(s, backward.last);
    store_group(out, s, key->round_keys[0]);
}

typedef void transform(const struct aes_key *key, uint8_t *out, const uint8_t *in);

static void in_groups(transform *of_group, transform *of_block, const struct aes_key *key,
                      uint8_t *out, const uint8_t *in, size_t block_count)
{
    for (; block_count >= GROUP_BLOCKS; block_count -= GROUP_BLOCKS) {
        of_group(key, out, in);
        in += 16 * GROUP_BLOCKS;
        out += 16 * GROUP_BLOCKS;
    }
    if (block_count <= LOOKUP_BLOCKS) {
        for (size_t i = 0; i < block_count; i++)
            of_block(key, out + 16 * i, in + 16 * i);
        return;
    }
    uint8_t group[16 * GROUP_BLOCKS] = { 0 };
    memcpy(group, in, 16 * block_count);
    of_group(key, group, group);
    memcpy(out, group, 16 * block_count);
    explicit_bzero(group, sizeof group);
}

static void encrypt(const struct aes_key *key, uint8_t *out, const uint8_t *in, size_t block_count)
{
    in_groups(encrypt_group, aes_lookup_encrypt_neon, key, out, in, block_count);
}

static void decrypt(const struct aes_key *key, uint8_t *out, const uint8_t *in, size_t block_count)
{
    in_groups(decrypt_group, aes_lookup_decrypt_neon, key, out, in, block_count);
}

const struct aes_ops aes_ops_neon = { .prepare = prepare, .encrypt = encrypt, .decrypt = decrypt };
