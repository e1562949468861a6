/* Writes and discards that commit together, in the order they were made. */
#pragma once

#include "volume/auth/area.h"

#include <stdalign.h>
#include <stdatomic.h>

/* Limits of the format. */
#define BATCH_MAX_RECORDS 1024
#define BATCH_MAX_BYTES (4 * MIB)
#define RECORD_MAX_SECTORS 2048

#define BATCH_MAX_SECTORS (BATCH_MAX_BYTES / 512)
#define BATCH_INDEX_BYTES (276 * KIB)

struct batch_record {
    uint64_t first_sector;
    uint32_t position; /* how many sectors the records before it write */
    uint16_t sector_count;
    bool discard;
};

/* Holds no pointer, so that it can pass from one process to another. Empty when zeroed. A record
 * exists once record_count covers it, which makes adding one a single store. */
struct batch {
    atomic_uint record_count;
    struct batch_record records[BATCH_MAX_RECORDS];
    alignas(STORE_ALIGNMENT) struct aead_entry entries[BATCH_MAX_SECTORS];
    /* A slot's index is put together at the end of this, so that one write carries both. */
    uint8_t index[BATCH_INDEX_BYTES];
    uint8_t ciphertext[BATCH_MAX_BYTES];
};

/* Consecutive sectors as they are stored. */
struct sealed {
    uint64_t first_sector;
    size_t sector_count;
    uint8_t *ciphertext; /* null for a discard */
    struct aead_entry *entries;
};

/* How many sectors the batch writes. */
size_t batch_sector_count(const struct batch *batch);

/* Whether the records keep to the limits and lie inside the volume. */
bool batch_is_sound(const struct batch *batch, const struct area *area);

/* The caller has made sure of room. */
void batch_add(struct batch *batch, const struct area *area, const struct sealed *sectors);

/* All but record_count: the copy stays as empty as it was until the caller sets that. */
void batch_copy(struct batch *copy, const struct batch *batch, const struct area *area);

/* For each of the sectors that is not yet found, copy out its last state in the batch, if it has
 * one, and set found. A discarded sector gets the empty entry and no ciphertext. */
void batch_find(const struct batch *batch, const struct area *area, const struct sealed *sectors,
                bool *found);

/* Write every record in its place. Returns 0 or the store's negative errno. */
int batch_apply(const struct batch *batch, const struct area *area);
