/* HBSH's batch operations, two messages at a time. */
#include "crypto/neon/poly1305.h"
#include "crypto/neon/tables.h"
#include "crypto/neon/vector.h"
#include "crypto/neon/xchacha.h"

#include <string.h>

/* For functions whose frames must lie where wipe_stack reaches. */
#define NOINLINE static __attribute__((noinline))

#define NH_HASH_BYTES 32

/* Poly1305 takes the NH hashes of this much message at a time. */
#define NH_RUN_BYTES (4 * NH_CHUNK_BYTES)

struct nh_hashes {
    uint8_t of_message[2][NH_RUN_BYTES / NH_CHUNK_BYTES * NH_HASH_BYTES];
};

/* In assembly: hash one chunk of 1 to 64 units, which have 16 bytes each, under the tables that
 * prepare_nh fills. */
void nh_units_neon(const uint8_t *key_tables, const uint8_t *chunk, size_t units,
                   uint8_t hash[NH_HASH_BYTES]);

#ifdef __aarch64__
#define ROW_UNITS 16
#define ROW_ENTRIES (ROW_UNITS + 3)

/* For each half of a chunk, which is two rows, the entries that nh_aarch64.S describes. */
static void prepare_nh(struct nhpoly1305_key *key)
{
    _Static_assert(sizeof key->tables >= 2 * ROW_ENTRIES * 32, "the key must fit");
    uint8_t *entry = key->tables;

    for (size_t half = 0; half < 2; half++) {
        for (size_t i = 0; i < ROW_ENTRIES; i++, entry += 32) {
            const uint8_t *unit = (const uint8_t *)key->nh + 16 * (2 * ROW_UNITS * half + i);
            const uint64x2_t first = load_halves(unit), second = load_halves(unit + 16 * ROW_UNITS);
            store_halves(entry, low_halves(first, second));
            store_halves(entry + 16, high_halves(first, second));
        }
    }
}
#else
/* The key as it is, with room behind it for nh_armv7.S to load ahead. */
static void prepare_nh(struct nhpoly1305_key *key)
{
    _Static_assert(sizeof key->tables >= sizeof key->nh + 16, "the key must fit");
    memcpy(key->tables, key->nh, sizeof key->nh);
}
#endif

/* Clear the 512 bytes below the caller's frame, where the compiler has spilt Poly1305's sums and
 * powers of r. An array in C would leave its frame's padding as it was. */
VECTOR_INLINE void wipe_stack(void)
{
#ifdef __aarch64__
    __asm__ volatile("sub sp, sp, #512\n"
                     ".irp i, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
                     "stp %q0, %q0, [sp, #32 * \\i]\n"
                     ".endr\n"
                     "add sp, sp, #512"
                     :
                     : "w"(vdupq_n_u32(0))
                     : "memory");
#else
    __asm__ volatile("vmov.i32 q0, #0; vmov.i32 q1, #0; vmov.i32 q2, #0; vmov.i32 q3, #0\n"
                     ".rept 8\n"
                     "vpush {q0-q3}\n"
                     ".endr\n"
                     "add sp, sp, #512" ::
                         : "q0", "q1", "q2", "q3", "memory");
#endif
}

/* Messages index and index + 1, or the last one alone, for reading. */
static struct spans pair_at(const struct spans *messages, size_t index)
{
    return (struct spans){ .in = messages->in + index * messages->stride_bytes,
                           .stride_bytes = messages->stride_bytes,
                           .bytes = messages->bytes,
                           .count = min_size(messages->count - index, 2) };
}

NOINLINE void poly1305_messages(const struct poly1305_key *key, const uint8_t (*prefixes)[48],
                                const struct spans *messages, uint8_t (*digests)[16])
{
    const size_t tail_bytes = messages->bytes % 16, whole_bytes = messages->bytes - tail_bytes;
    struct poly1305_pair state = { 0 };

    for (size_t i = 0; i < messages->count; i += 2) {
        const bool paired = i + 1 < messages->count;
        poly1305_blocks_neon(key, &state, prefixes[i], paired ? prefixes[i + 1] : NULL, 3);
        if (messages->bytes) {
            const uint8_t *first = messages->in + i * messages->stride_bytes;
            const uint8_t *second = paired ? first + messages->stride_bytes : NULL;
            poly1305_blocks_neon(key, &state, first, second, whole_bytes / 16);
            if (tail_bytes)
                poly1305_tail_neon(key, &state, first + whole_bytes,
                                   paired ? second + whole_bytes : NULL, tail_bytes);
        }
        poly1305_finish_neon(&state, digests + i, 1 + paired);
    }
}

static void poly1305(const struct poly1305_key *key, const uint8_t (*prefixes)[48],
                     const struct spans *messages, uint8_t (*digests)[16])
{
    poly1305_messages(key, prefixes, messages, digests);
    wipe_stack();
}

NOINLINE void nhpoly1305_pair(const struct nhpoly1305_key *key, const struct spans *pair,
                              struct nh_hashes *hashes, uint8_t (*digests)[16])
{
    struct poly1305_pair state = { 0 };

    for (size_t offset = 0; offset < pair->bytes;) {
        size_t filled = 0;
        for (; offset < pair->bytes && filled < sizeof hashes->of_message[0];
             offset += NH_CHUNK_BYTES, filled += NH_HASH_BYTES) {
            const size_t units = min_size(pair->bytes - offset, NH_CHUNK_BYTES) / 16;
            nh_units_neon(key->tables, pair->in + offset, units, hashes->of_message[0] + filled);
            if (pair->count == 2)
                nh_units_neon(key->tables, pair->in + pair->stride_bytes + offset, units,
                              hashes->of_message[1] + filled);
        }
        poly1305_blocks_neon(&key->poly1305, &state, hashes->of_message[0],
                             pair->count == 2 ? hashes->of_message[1] : NULL, filled / 16);
    }
    poly1305_finish_neon(&state, digests, pair->count);
}

static void nhpoly1305(const struct nhpoly1305_key *key, const struct spans *messages,
                       uint8_t (*digests)[16])
{
    struct nh_hashes hashes;
    for (size_t i = 0; i < messages->count; i += 2) {
        const struct spans pair = pair_at(messages, i);
        nhpoly1305_pair(key, &pair, &hashes, digests + i);
    }
    wipe_stack();
    explicit_bzero(&hashes, sizeof hashes);
}

/* A batch of 4096-byte sectors outgrows the level 1 cache, so each pair is hashed as soon as it is
 * written. Without a hash key this is the plain XOR. */
static void xchacha_xor_nhpoly1305(const struct xchacha_key *key, const uint8_t (*nonces)[16],
                                   const struct nhpoly1305_key *hash_key,
                                   const struct spans *messages, uint8_t (*digests)[16])
{
    struct chacha_stream streams[HBSH_MAX_BATCH];
    struct nh_hashes hashes;

    xchacha_start_neon(key, nonces, messages->count, streams);
    for (size_t i = 0; i < messages->count; i += 2) {
        struct spans pair = pair_at(messages, i);
        pair.out = messages->out + i * messages->stride_bytes;
        xchacha_xor_pair_neon(streams + i, key->rounds, &pair);
        pair.in = pair.out;
        if (hash_key)
            nhpoly1305_pair(hash_key, &pair, &hashes, digests + i);
    }
    wipe_stack();
    explicit_bzero(streams, messages->count * sizeof *streams);
    explicit_bzero(&hashes, sizeof hashes);
}

static void xchacha_xor(const struct xchacha_key *key, const uint8_t (*nonces)[16],
                        const struct spans *messages)
{
    xchacha_xor_nhpoly1305(key, nonces, NULL, messages, NULL);
}

const struct hbsh_ops hbsh_ops_neon = {
    .prepare_poly1305 = poly1305_prepare_neon,
    .prepare_nh = prepare_nh,
    .poly1305 = poly1305,
    .nhpoly1305 = nhpoly1305,
    .xchacha_xor = xchacha_xor,
    .xchacha_xor_nhpoly1305 = xchacha_xor_nhpoly1305,
};
