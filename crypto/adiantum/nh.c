#include "crypto/adiantum/nh.h"

#include "crypto/adiantum/poly1305.h"
#include "crypto/bytes.h"

/* Two passes at a time are what fits in the registers of 32-bit ARM. */
__attribute__((noinline)) static void add_two_passes(uint64_t sums[2], const uint32_t *key,
                                                     const uint8_t *data, size_t bytes)
{
    uint64_t first = sums[0], second = sums[1];
    for (size_t word = 0; word < 2; word++) {
        const uint32_t *k = key + word;
#pragma GCC unroll 2
        for (size_t at = 4 * word; at < bytes; at += 16, k += 4) {
            uint32_t a = load_le32(data + at), b = load_le32(data + at + 8);
            first += (uint64_t)(a + k[0]) * (b + k[2]);
            second += (uint64_t)(a + k[4]) * (b + k[6]);
        }
    }
    sums[0] = first;
    sums[1] = second;
}

void nh_chunk(const uint32_t key[NH_KEY_WORDS], const uint8_t *data, size_t bytes,
              uint8_t digest[32])
{
    size_t whole = bytes - bytes % 16;
    uint64_t sums[4] = { 0 };
    for (size_t pass = 0; pass < 4; pass += 2) {
        add_two_passes(sums + pass, key + 4 * pass, data, whole);
        if (whole < bytes) {
            uint8_t last[16] = { 0 };
            memcpy(last, data + whole, bytes - whole);
            add_two_passes(sums + pass, key + 4 * pass + whole / 4, last, sizeof last);
        }
    }
    for (size_t pass = 0; pass < 4; pass++)
        store_le64(digest + 8 * pass, sums[pass]);
}

void nhpoly1305_portable(const struct nhpoly1305_key *key, const struct spans *messages,
                         uint8_t (*digests)[16])
{
    for (size_t i = 0; i < messages->count; i++) {
        struct poly1305 hash;
        poly1305_start(&hash, &key->poly1305);
        for (size_t at = 0; at < messages->bytes; at += NH_CHUNK_BYTES) {
            uint8_t compressed[32];
            nh_chunk(key->nh, messages->in + i * messages->stride_bytes + at,
                     min_size(messages->bytes - at, NH_CHUNK_BYTES), compressed);
            poly1305_add(&hash, compressed, sizeof compressed);
        }
        poly1305_finish(&hash, digests[i]);
    }
}
