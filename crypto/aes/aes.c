/* The key schedule, and the portable AES, without tables or branches.
 *
 * Eight 32-bit slices hold two blocks: slice k has bit k of every byte, at position
 * 8 * row + 2 * column + block. A 64-bit CPU has vector registers in its base instruction set, and
 * runs four such pairs side by side. */
#include "crypto/aes/aes.h"

#include "crypto/bytes.h"

#if UINTPTR_MAX > UINT32_MAX
#define LANES 4
typedef uint32_t slice __attribute__((vector_size(4 * LANES)));
#else
#define LANES 1
typedef uint32_t slice;
#endif
#define GROUP_BLOCKS (2 * LANES)

typedef slice aes_slice;

static inline slice aes_rows_up(slice x, unsigned rows)
{
    return x >> 8 * rows | x << (32 - 8 * rows);
}

#include "crypto/aes/slices.h"

union group {
    slice slices[8];
    uint32_t words[8][LANES];
};

/* Exchange each byte's bit index with the slice index. Its own inverse. */
static void transpose(slice s[8])
{
    static const uint32_t masks[] = { 0x55555555, 0x33333333, 0x0f0f0f0f };
    for (unsigned level = 0; level < 3; level++) {
        unsigned distance = 1U << level;
        for (unsigned i = 0; i < 8; i++) {
            if (i & distance)
                continue;
            slice change = (s[i] >> distance ^ s[i + distance]) & masks[level];
            s[i + distance] ^= change;
            s[i] ^= change << distance;
        }
    }
}

static void load_group(union group *group, const uint8_t *in, size_t block_count)
{
    memset(group, 0, sizeof *group);
    for (size_t block = 0; block < block_count; block++)
        for (size_t column = 0; column < 4; column++)
            group->words[2 * column + block % 2][block / 2] =
                load_le32(in + 16 * block + 4 * column);
    transpose(group->slices);
}

static void store_group(uint8_t *out, union group *group, size_t block_count)
{
    transpose(group->slices);
    for (size_t block = 0; block < block_count; block++)
        for (size_t column = 0; column < 4; column++)
            store_le32(out + 16 * block + 4 * column,
                       group->words[2 * column + block % 2][block / 2]);
}

/* In the rows under `rows`, exchange columns 0 and 1 with columns 2 and 3. */
static inline slice turn_half(slice x, uint32_t rows)
{
    slice change = (x ^ x >> 4) & (rows & 0x0f0f0f0f);
    return x ^ change ^ change << 4;
}

/* Move the odd rows left by one column. */
static inline slice turn_odd_rows(slice x)
{
    return (x & 0x00ff00ff) | (x >> 2 & 0x3f003f00) | (x << 6 & 0xc000c000);
}

static inline void shift_rows(slice s[8])
{
    for (unsigned k = 0; k < 8; k++)
        s[k] = turn_half(turn_odd_rows(s[k]), 0xffff0000);
}

static inline void inverse_shift_rows(slice s[8])
{
    for (unsigned k = 0; k < 8; k++)
        s[k] = turn_half(turn_odd_rows(s[k]), 0x00ffff00);
}

static inline void add_round_key(slice s[8], const struct aes_key *key, unsigned round)
{
    const slice *sliced = (const slice *)key->tables + 8 * round;
    for (unsigned k = 0; k < 8; k++)
        s[k] ^= sliced[k];
}

static void prepare_portable(struct aes_key *key)
{
    _Static_assert(15 * sizeof(union group) <= sizeof key->tables, "the round keys must fit");
    uint8_t copies[GROUP_BLOCKS][16];
    for (unsigned round = 0; round <= key->rounds; round++) {
        for (size_t block = 0; block < GROUP_BLOCKS; block++)
            memcpy(copies[block], key->round_keys[round], 16);
        load_group((union group *)key->tables + round, (const uint8_t *)copies, GROUP_BLOCKS);
    }
    explicit_bzero(copies, sizeof copies);
}

static void encrypt_group(const struct aes_key *key, slice s[8])
{
    add_round_key(s, key, 0);
    for (unsigned round = 1; round <= key->rounds; round++) {
        aes_sub_bytes(s);
        shift_rows(s);
        if (round < key->rounds)
            aes_mix_columns(s);
        add_round_key(s, key, round);
    }
}

static void decrypt_group(const struct aes_key *key, slice s[8])
{
    for (unsigned round = key->rounds; round > 0; round--) {
        add_round_key(s, key, round);
        if (round < key->rounds)
            aes_inverse_mix_columns(s);
        inverse_shift_rows(s);
        aes_inverse_sub_bytes(s);
    }
    add_round_key(s, key, 0);
}

static void in_groups(void (*transform)(const struct aes_key *, slice[8]),
                      const struct aes_key *key, uint8_t *out, const uint8_t *in,
                      size_t block_count)
{
    for (size_t done = 0; done < block_count; done += GROUP_BLOCKS) {
        size_t count = min_size(block_count - done, GROUP_BLOCKS);
        union group group;
        load_group(&group, in + 16 * done, count);
        transform(key, group.slices);
        store_group(out + 16 * done, &group, count);
    }
}

static void encrypt_portable(const struct aes_key *key, uint8_t *out, const uint8_t *in,
                             size_t block_count)
{
    in_groups(encrypt_group, key, out, in, block_count);
}

static void decrypt_portable(const struct aes_key *key, uint8_t *out, const uint8_t *in,
                             size_t block_count)
{
    in_groups(decrypt_group, key, out, in, block_count);
}

static const struct aes_ops aes_ops_portable = {
    .prepare = prepare_portable,
    .encrypt = encrypt_portable,
    .decrypt = decrypt_portable,
};

/* The S-box on each byte of a word. */
static uint32_t substitute_word(uint32_t word)
{
    union group group = { .words = { { word } } };
    transpose(group.slices);
    aes_sub_bytes(group.slices);
    transpose(group.slices);
    return group.words[0][0];
}

/* FIPS 197, section 5.2, on little-endian words. */
void aes_set_key(struct aes_key *key, const struct simd_kernel *simd, const uint8_t *bytes,
                 size_t key_bytes)
{
    uint8_t *schedule = (uint8_t *)key->round_keys;
    memset(key, 0, sizeof *key);
    memcpy(schedule, bytes, key_bytes);
    key->rounds = key_bytes / 4 + 6;

    uint32_t constant = 1;
    for (size_t at = key_bytes; at < 16 * (key->rounds + 1); at += 4) {
        uint32_t word = load_le32(schedule + at - 4);
        if (at % key_bytes == 0) {
            word = substitute_word(word >> 8 | word << 24) ^ constant;
            constant = constant << 1 ^ (constant >> 7) * 0x11b;
        } else if (key_bytes == 32 && at % key_bytes == 16) {
            word = substitute_word(word);
        }
        store_le32(schedule + at, word ^ load_le32(schedule + at - key_bytes));
    }

    key->ops = simd->aes ? simd->aes : &aes_ops_portable;
    if (key->ops->prepare)
        key->ops->prepare(key);
}
