/* Counter modes over AES. */
#include "crypto/aes/aes.h"
#include "crypto/modes/modes.h"

#define GROUP_BLOCKS 32

void ctr_add_portable(const struct aes_key *key, struct u128 counter, uint8_t *out,
                      const uint8_t *in, size_t block_count)
{
    alignas(64) uint8_t stream[GROUP_BLOCKS][16];
    for (size_t done = 0; done < block_count; done += GROUP_BLOCKS) {
        size_t count = min_size(block_count - done, GROUP_BLOCKS);
        for (size_t i = 0; i < count; i++) {
            store_be128(stream[i], counter);
            counter = u128_add(counter, (struct u128){ .low = 1 });
            /* Or the compiler ends the loop by comparing the secret counter. */
            counter.low = hide_from_optimizer(counter.low);
        }
        aes_encrypt(key, stream, stream, count);
        xor_bytes(out + 16 * done, in + 16 * done, (uint8_t *)stream, 16 * count);
    }
}

void ctr_masked_portable(const struct masked_counter *counter, uint8_t *out, const uint8_t *in,
                         size_t block_count)
{
    alignas(64) uint8_t stream[GROUP_BLOCKS][16];
    for (size_t done = 0; done < block_count; done += GROUP_BLOCKS) {
        size_t count = min_size(block_count - done, GROUP_BLOCKS);
        for (size_t i = 0; i < count; i++) {
            struct u128 number = { .low = counter->first + done + i };
            store_le128(stream[i], u128_xor(number, load_le128(counter->masks[0])));
        }
        for (size_t stage = 0; stage < 2 && counter->keys[stage]; stage++) {
            aes_encrypt(counter->keys[stage], stream, stream, count);
            for (size_t i = 0; i < count; i++)
                xor_block(stream[i], stream[i], counter->masks[stage + 1]);
        }
        xor_bytes(out + 16 * done, in + 16 * done, (uint8_t *)stream, 16 * count);
    }
}

void ctr_add_bytes(const struct mode_ops *ops, const struct aes_key *key, struct u128 counter,
                   uint8_t *out, const uint8_t *in, size_t bytes)
{
    size_t whole = bytes - bytes % 16;
    if (whole)
        ops->ctr_add(key, counter, out, in, whole / 16);
    if (whole < bytes) {
        uint8_t stream[16] = { 0 };
        ops->ctr_add(key, u128_add(counter, (struct u128){ .low = whole / 16 }), stream, stream, 1);
        xor_bytes(out + whole, in + whole, stream, bytes - whole);
    }
}

void ctr_masked_bytes(const struct mode_ops *ops, const struct masked_counter *counter,
                      uint8_t *out, const uint8_t *in, size_t bytes)
{
    size_t whole = bytes - bytes % 16;
    ops->ctr_masked(counter, out, in, whole / 16);
    if (whole < bytes) {
        uint8_t stream[16] = { 0 };
        struct masked_counter last = *counter;
        last.first += whole / 16;
        ops->ctr_masked(&last, stream, stream, 1);
        xor_bytes(out + whole, in + whole, stream, bytes - whole);
    }
}
