/* The stream of a struct masked_counter, a group at a time. */
#pragma once

#include "crypto/x86/aes_rounds.h"

INLINE vec masked_key(const struct aes_key *key, unsigned round, const uint8_t mask[16])
{
    return round_key(key, round) ^ vec_splat_lane(lane_load(mask));
}

/* The stream from some block on, whose number is a multiple of GROUP_BLOCKS unless it has ended. */
struct masked_stream {
    const struct masked_counter *counter;
    vec numbers;
    uint8_t *out;
    const uint8_t *in;
    size_t blocks_left;
};

/* The next group of counters, masked and with the first round key added. Within a group, adding
 * is the same as XOR. */
INLINE void start_group(struct masked_stream *stream, vec x[AES_WAYS])
{
    vec base = stream->numbers ^ masked_key(stream->counter->keys[0], 0, stream->counter->masks[0]);
    vec_settle(&base);
    UNROLLED
    for (size_t i = 0; i < AES_WAYS; i++)
        x[i] = base ^ in_low_words(i * LANES);
    stream->numbers = vec_add64(stream->numbers, in_low_words(GROUP_BLOCKS));
}

/* All that follows the first key's middle rounds. */
INLINE void finish_group(struct masked_stream *stream, vec x[AES_WAYS], size_t blocks)
{
    const struct masked_counter *counter = stream->counter;
    const struct aes_key *second = counter->keys[1];
    vec k = masked_key(counter->keys[0], counter->keys[0]->rounds, counter->masks[1]);
    if (second) {
        k ^= round_key(second, 0);
        UNROLLED
        for (size_t i = 0; i < AES_WAYS; i++)
            x[i] = MM_AES(aesenclast)(x[i], k);
        aes_middle_rounds(second, x, AES_WAYS);
        k = masked_key(second, second->rounds, counter->masks[2]);
    }
    aes_finish_onto(x, AES_WAYS, k, stream->out, stream->in, blocks);
    stream->out += 16 * blocks;
    stream->in += 16 * blocks;
    stream->blocks_left -= blocks;
}

/* Takes the blocks before the first multiple. */
INLINE struct masked_stream start_stream(const struct masked_counter *counter, uint8_t *out,
                                         const uint8_t *in, size_t block_count)
{
    vec numbers = vec_add64(vec_splat64(counter->first), lane_numbers()) & in_low_words(UINT64_MAX);
    struct masked_stream stream = { counter, numbers, out, in, block_count };
    size_t lead = min_size(-counter->first % GROUP_BLOCKS, block_count);
    if (lead) {
        vec x[AES_WAYS], k = masked_key(counter->keys[0], 0, counter->masks[0]);
        UNROLLED
        for (size_t i = 0; i < AES_WAYS; i++)
            x[i] = vec_add64(numbers, in_low_words(i * LANES)) ^ k;
        aes_middle_rounds(counter->keys[0], x, AES_WAYS);
        finish_group(&stream, x, lead);
        stream.numbers = vec_add64(numbers, in_low_words(lead));
    }
    return stream;
}

INLINE void xor_group(struct masked_stream *stream, size_t blocks)
{
    vec x[AES_WAYS];
    start_group(stream, x);
    aes_middle_rounds(stream->counter->keys[0], x, AES_WAYS);
    finish_group(stream, x, blocks);
}

INLINE void xor_rest(struct masked_stream *stream)
{
    while (stream->blocks_left >= GROUP_BLOCKS)
        xor_group(stream, GROUP_BLOCKS);
    if (stream->blocks_left)
        xor_group(stream, stream->blocks_left);
}
