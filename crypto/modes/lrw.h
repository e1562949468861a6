/* The tweakable block ciphers LRW and LRW2 over PolyHash and AES, and TCTR over them: sections 3.1,
 * 3.2 and 4.4 of "Tweakable Ciphers: Constructions and Applications".
 *
 * LRW is one stage, E(X ^ H(T)) ^ H(T). LRW2 is two, with separate keys and the same tweak. */
#pragma once

#include "crypto/aes/aes.h"
#include "crypto/modes/modes.h"

#define LRW_MAX_TWEAK_BLOCKS 6
#define LRW_MAX_KEY_BYTES (2 * (32 + 16))

struct lrw_key {
    struct aes_key aes[2];
    uint8_t powers[2][LRW_MAX_TWEAK_BLOCKS][16]; /* of each stage's hash key, from the first */
    size_t stages;
    const struct mode_ops *ops;
};

/* H(T) for each stage. All zero for the empty tweak. */
struct lrw_masks {
    alignas(16) uint8_t of_stage[2][16];
};

/* Each stage takes an AES key and 16 bytes of hash key. Keeps ops. Returns the next unused byte. */
const uint8_t *lrw_set_key(struct lrw_key *key, size_t stages, const struct simd_kernel *simd,
                           const struct mode_ops *ops, const uint8_t *bytes, size_t aes_key_bytes);

/* Hash the tweak's blocks from number `first` on. PolyHash is linear, so tweaks that share blocks
 * can share that work. */
void lrw_add_tweak(const struct lrw_key *key, struct lrw_masks *masks, size_t first,
                   const uint8_t *blocks, size_t block_count);

/* In place; block i under masks[i]. */
void lrw_crypt(const struct lrw_key *key, enum direction direction, const struct lrw_masks *masks,
               uint8_t (*blocks)[16], size_t count);

/* TCTR: XOR with the counters 1, 2 and so on, all enciphered under the one tweak. */
void lrw_tctr(const struct lrw_key *key, const uint8_t *tweak, size_t tweak_blocks, uint8_t *out,
              const uint8_t *in, size_t bytes);
