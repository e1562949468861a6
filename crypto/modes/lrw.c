#include "crypto/modes/lrw.h"

const uint8_t *lrw_set_key(struct lrw_key *key, size_t stages, const struct simd_kernel *simd,
                           const struct mode_ops *ops, const uint8_t *bytes, size_t aes_key_bytes)
{
    memset(key, 0, sizeof *key);
    key->stages = stages;
    key->ops = ops;
    for (size_t stage = 0; stage < stages; stage++, bytes += aes_key_bytes + 16) {
        uint8_t(*powers)[16] = key->powers[stage];
        aes_set_key(&key->aes[stage], simd, bytes, aes_key_bytes);
        memcpy(powers[0], bytes + aes_key_bytes, 16);
        for (size_t i = 1; i < LRW_MAX_TWEAK_BLOCKS; i++)
            ops->polyhash(powers, powers[i - 1], 1, powers[i]);
    }
    return bytes;
}

void lrw_add_tweak(const struct lrw_key *key, struct lrw_masks *masks, size_t first,
                   const uint8_t *blocks, size_t block_count)
{
    for (size_t stage = 0; stage < key->stages; stage++)
        key->ops->polyhash(key->powers[stage] + first, blocks, block_count, masks->of_stage[stage]);
}

static void apply_masks(const struct lrw_masks *masks, size_t stage, uint8_t (*blocks)[16],
                        size_t count)
{
    for (size_t i = 0; i < count; i++)
        xor_block(blocks[i], blocks[i], masks[i].of_stage[stage]);
}

void lrw_crypt(const struct lrw_key *key, enum direction direction, const struct lrw_masks *masks,
               uint8_t (*blocks)[16], size_t count)
{
    for (size_t step = 0; step < key->stages; step++) {
        size_t stage = direction == ENCRYPT ? step : key->stages - 1 - step;
        apply_masks(masks, stage, blocks, count);
        aes_crypt(&key->aes[stage], direction, blocks, blocks, count);
        apply_masks(masks, stage, blocks, count);
    }
}

void lrw_tctr(const struct lrw_key *key, const uint8_t *tweak, size_t tweak_blocks, uint8_t *out,
              const uint8_t *in, size_t bytes)
{
    struct lrw_masks masks = { 0 };
    lrw_add_tweak(key, &masks, 0, tweak, tweak_blocks);

    struct masked_counter counter = {
        .keys = { &key->aes[0], key->stages == 2 ? &key->aes[1] : NULL },
        .first = 1,
    };
    memcpy(counter.masks[0], masks.of_stage[0], 16);
    xor_block(counter.masks[1], masks.of_stage[0], masks.of_stage[1]);
    memcpy(counter.masks[2], masks.of_stage[1], 16);
    ctr_masked_bytes(key->ops, &counter, out, in, bytes);
}
