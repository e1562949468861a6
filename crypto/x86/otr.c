/* OTR's whole pairs. A vector holds the first or the second blocks of as many pairs as it has
 * lanes. Masks are doubled as little-endian numbers, and reversed for use. */
#include "crypto/x86/aes_rounds.h"

enum {
    POLYNOMIAL = 0x87
};

INLINE vec double_masks(vec masks)
{
    vec top_bits = MM(srai_epi32)(MM(shuffle_epi32)(masks, 0x13), 31);
    return vec_add64(masks, masks) ^ (top_bits & vec_splat_lane(_mm_set_epi64x(1, POLYNOMIAL)));
}

/* Each mask doubled once for each lane. */
INLINE vec advance_masks(vec masks)
{
#if VECTOR_BYTES == 16
    return double_masks(masks);
#else
    vec excess = MM(srli_epi64)(masks, 64 - LANES);
    return MM(slli_epi64)(masks, LANES) ^ MM(bslli_epi128)(excess, 8) ^
           MM_AES(clmulepi64)(excess, vec_splat64(POLYNOMIAL), 0x01);
#endif
}

struct pairs {
    vec first, second;
};

#if VECTOR_BYTES == 64

INLINE struct pairs part_blocks(struct pairs v)
{
    return (struct pairs){ _mm512_shuffle_i64x2(v.first, v.second, 0x88),
                           _mm512_shuffle_i64x2(v.first, v.second, 0xdd) };
}

INLINE struct pairs join_blocks(struct pairs v)
{
    return (struct pairs){
        _mm512_permutex2var_epi64(v.first, (vec){ 0, 1, 8, 9, 2, 3, 10, 11 }, v.second),
        _mm512_permutex2var_epi64(v.first, (vec){ 4, 5, 12, 13, 6, 7, 14, 15 }, v.second),
    };
}

#elif VECTOR_BYTES == 32

INLINE struct pairs part_blocks(struct pairs v)
{
    vec both[LANES] = { v.first, v.second };
    vec_transpose_lanes(both);
    return (struct pairs){ both[0], both[1] };
}

#define join_blocks part_blocks

#else

#define part_blocks(v) (v)
#define join_blocks(v) (v)

#endif

/* Vector `index` of a group that has `count` pairs; zeroes beyond them. */
INLINE struct pairs load_pairs(const uint8_t *in, size_t index, size_t count)
{
    struct pairs v = {
        vec_load_lanes(in + 2 * index * VECTOR_BYTES, lanes_left(2 * count, 2 * index)),
        vec_load_lanes(in + (2 * index + 1) * VECTOR_BYTES, lanes_left(2 * count, 2 * index + 1)),
    };
    return part_blocks(v);
}

INLINE void store_pairs(uint8_t *out, size_t index, size_t count, struct pairs v)
{
    v = join_blocks(v);
    vec_store_lanes(out + 2 * index * VECTOR_BYTES, v.first, lanes_left(2 * count, 2 * index));
    vec_store_lanes(out + (2 * index + 1) * VECTOR_BYTES, v.second,
                    lanes_left(2 * count, 2 * index + 1));
}

/* The masks of a group, big-endian. */
struct group_masks {
    vec single[AES_WAYS + 1]; /* L; the last one starts the next group */
    vec next;                 /* that last one, little-endian */
};

/* 3L = L ^ 2L. */
INLINE vec mask_of(const struct group_masks *masks, size_t index, bool triple)
{
    vec single = masks->single[index];
#if VECTOR_BYTES == 64
    vec doubled = _mm512_alignr_epi64(masks->single[index + 1], single, 2);
#elif VECTOR_BYTES == 32
    vec doubled = _mm256_permute2x128_si256(single, masks->single[index + 1], 0x21);
#else
    vec doubled = masks->single[index + 1];
#endif
    if (triple)
        single ^= doubled;
    return single;
}

INLINE void crypt_group(const struct aes_key *key, bool decrypt, struct group_masks *masks,
                        vec *checksum, uint8_t *out, const uint8_t *in, size_t count)
{
    vec x[AES_WAYS], firsts[AES_WAYS];
    masks->single[0] = masks->single[AES_WAYS];
    UNROLLED
    for (size_t i = 0; i < AES_WAYS; i++) {
        masks->next = advance_masks(masks->next);
        masks->single[i + 1] = reverse_bytes(masks->next);
        x[i] = load_pairs(in, i, count).first ^ mask_of(masks, i, decrypt) ^ round_key(key, 0);
    }
    aes_middle_rounds(key, x, AES_WAYS);
    vec last_key = round_key(key, key->rounds);
    UNROLLED
    for (size_t i = 0; i < AES_WAYS; i++) {
        vec second = load_pairs(in, i, count).second;
        firsts[i] = MM_AES(aesenclast)(x[i], last_key ^ second);
        x[i] = firsts[i] ^ mask_of(masks, i, !decrypt) ^ round_key(key, 0);
        if (!decrypt)
            *checksum ^= second;
    }
    aes_middle_rounds(key, x, AES_WAYS);
    UNROLLED
    for (size_t i = 0; i < AES_WAYS; i++) {
        vec second = MM_AES(aesenclast)(x[i], last_key ^ load_pairs(in, i, count).first);
        store_pairs(out, i, count, (struct pairs){ firsts[i], second });
        if (decrypt)
            *checksum ^= vec_first_lanes(second, lanes_left(count, i));
    }
}

INLINE void crypt_pairs(const struct aes_key *key, bool decrypt, struct otr_progress *progress,
                        uint8_t *out, const uint8_t *in, size_t count)
{
    struct group_masks masks;
    vec mask = masks.next = reverse_bytes(vec_splat_lane(lane_load(progress->mask)));
    UNROLLED
    for (unsigned lane = 1; lane < LANES; lane++) {
        mask = double_masks(mask);
        masks.next = vec_with_lane(masks.next, lane, vec_lane(mask, 0));
    }
    masks.single[AES_WAYS] = reverse_bytes(masks.next);

    vec checksum = vec_zero();
    for (; count >= GROUP_BLOCKS; count -= GROUP_BLOCKS) {
        crypt_group(key, decrypt, &masks, &checksum, out, in, GROUP_BLOCKS);
        in += 2 * GROUP_BYTES, out += 2 * GROUP_BYTES;
    }
    if (count)
        crypt_group(key, decrypt, &masks, &checksum, out, in, count);
    memcpy(progress->mask, (uint8_t *)masks.single + 16 * (count ? count : GROUP_BLOCKS), 16);
    lane_store(progress->checksum, lane_load(progress->checksum) ^ vec_xor_lanes(checksum));
}

NOINLINE void crypt_either(const struct aes_key *key, bool decrypt, struct otr_progress *progress,
                           uint8_t *out, const uint8_t *in, size_t count)
{
    if (decrypt)
        crypt_pairs(key, true, progress, out, in, count);
    else
        crypt_pairs(key, false, progress, out, in, count);
}

void EXPORTED(otr_encrypt)(const struct aes_key *key, struct otr_progress *progress, uint8_t *out,
                           const uint8_t *in, size_t pair_count)
{
    crypt_either(key, false, progress, out, in, pair_count);
    wipe_stack(48);
}

void EXPORTED(otr_decrypt)(const struct aes_key *key, struct otr_progress *progress, uint8_t *out,
                           const uint8_t *in, size_t pair_count)
{
    crypt_either(key, true, progress, out, in, pair_count);
    wipe_stack(48);
}
