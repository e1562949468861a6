#include "crypto/modes/piv.h"

#include "crypto/aes/aes.h"

#include <errno.h>

int piv_start(struct piv_state *state, const struct piv_parts *parts,
              const struct simd_kernel *simd, const uint8_t *key, size_t key_bytes,
              uint8_t identifier, uint8_t *subkeys, size_t subkey_bytes)
{
    if (key_bytes != 16 && key_bytes != 32)
        return -EINVAL;
    state->parts = parts;
    state->ops = mode_ops_of(simd);

    struct aes_key master;
    struct u128 counter = { .high = (uint64_t)identifier << 56 };
    aes_set_key(&master, simd, key, key_bytes);
    memset(subkeys, 0, subkey_bytes);
    ctr_add_bytes(&state->ops, &master, counter, subkeys, subkeys, subkey_bytes);
    explicit_bzero(&master, sizeof master);
    return 0;
}

static void copy_left(uint8_t *to, const uint8_t *from, size_t bytes)
{
    memcpy(to, from, 16);
    if (bytes > 16)
        memcpy(to + 16, from + 16, 16);
}

/* Deciphering has the same shape, with F inverted. */
void piv_crypt(const void *state, enum direction direction, const struct wide_batch *batch)
{
    const struct piv_parts *parts = ((const struct piv_state *)state)->parts;
    const struct spans left = batch->narrow, right = batch->bulk;
    alignas(64) union piv_digest digests[WIDE_MAX_BATCH];
    alignas(64) uint8_t lefts[WIDE_MAX_BATCH][WIDE_MAX_NARROW_BYTES];
    if (!left.count)
        return;

    for (size_t i = 0; i < left.count; i++) {
        parts->hash(state, batch->tweaks[i], right.in + i * right.stride_bytes, right.bytes,
                    &digests[i]);
        copy_left(lefts[i], left.in + i * left.stride_bytes, left.bytes);
    }
    parts->fixed(state, direction, digests, lefts, left.count);

    for (size_t i = 0; i < left.count; i++) {
        const uint8_t *tweak = batch->tweaks[i], *in = right.in + i * right.stride_bytes;
        uint8_t *out = right.out + i * right.stride_bytes;
        if (parts->variable_and_hash &&
            parts->variable_and_hash(state, lefts[i], tweak, out, in, right.bytes, &digests[i]))
            continue;
        parts->variable(state, lefts[i], out, in, right.bytes);
        parts->hash(state, tweak, out, right.bytes, &digests[i]);
    }

    parts->fixed(state, direction, digests, lefts, left.count);
    for (size_t i = 0; i < left.count; i++)
        copy_left(left.out + i * left.stride_bytes, lefts[i], left.bytes);
}
