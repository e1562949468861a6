/* The journal's two slots, as stored. Calls return 0 or a negative errno. */
#pragma once

#include "volume/auth/batch.h"

/* All numbers are little-endian. The records follow the header, and the entries the records; the
 * MAC covers everything from sequence to the last entry. Each entry's tag covers its ciphertext,
 * which starts at the next block. */
struct slot_header {
    uint8_t mac[AUTH_MAC_BYTES];
    uint64_t sequence;
    uint32_t record_count;
    uint32_t sector_count; /* written by all the records together */
};

struct slot_record {
    uint64_t first_sector;
    uint32_t sector_count;
    uint32_t kind;
};

enum {
    SLOT_RECORD_WRITE = 1,
    SLOT_RECORD_DISCARD = 2,
};

#define SLOT_MAX_SEQUENCE INT64_MAX

/* The length of the header, the records and the entries; 0 if the counts are beyond the limits. */
size_t slot_index_bytes(const struct slot_header *header, uint32_t sector_bytes);

/* Changes nothing in the batch that batch_find looks at. */
int slot_write(const struct area *area, unsigned slot, uint64_t sequence, struct batch *batch);

/* A slot without records says that every batch up to sequence is durable in place. */
int slot_write_empty(const struct area *area, unsigned slot, uint64_t sequence);

/* How much of a slot the batch takes. */
size_t slot_batch_bytes(const struct batch *batch, const struct area *area);

/* Emptying a slot leaves all but its first block. This finds where such remains end: beyond lies no
 * entry. What cannot be read counts as remains. */
size_t slot_find_used_bytes(const struct area *area, unsigned slot);

/* Zero what follows the first block, up to used_bytes. The slot must be empty, and durably so. */
int slot_erase(const struct area *area, unsigned slot, size_t used_bytes);

/* Returns 1 for a slot that is whole, or 0, leaving batch empty, for one that is torn or damaged.
 * -EUCLEAN means that it is authentic and yet breaks the format; the store's errors leave batch
 * empty too. cipher is the keyed AEAD.
 *
 * With rescue, ciphertext that cannot be read is taken from the sector's place, unchecked: if the
 * batch had not got there, that sector fails its check when it is used. */
int slot_read(const struct area *area, const void *cipher, unsigned slot, bool rescue,
              uint64_t *sequence, struct batch *batch);
