#include "volume/auth/slot.h"

#include <assert.h>
#include <endian.h>
#include <string.h>

static_assert(sizeof(struct slot_header) + BATCH_MAX_RECORDS * sizeof(struct slot_record) +
                      BATCH_MAX_SECTORS * sizeof(struct aead_entry) <=
                  BATCH_INDEX_BYTES,
              "the longest index fits");
static_assert(BATCH_INDEX_BYTES % AUTH_BLOCK_BYTES == 0 &&
                  offsetof(struct batch, index) + BATCH_INDEX_BYTES ==
                      offsetof(struct batch, ciphertext),
              "the ciphertext follows the index's last block");
static_assert(BATCH_INDEX_BYTES + BATCH_MAX_BYTES <= SLOT_BYTES, "the largest batch fits");

#define STEP_BYTES (64 * KIB)

static alignas(STORE_ALIGNMENT) uint8_t zeroes[STEP_BYTES];

union slot_block {
    struct slot_header header;
    alignas(STORE_ALIGNMENT) uint8_t bytes[AUTH_BLOCK_BYTES];
};

static size_t index_bytes_of(size_t record_count, size_t sector_count)
{
    return sizeof(struct slot_header) + record_count * sizeof(struct slot_record) +
           sector_count * sizeof(struct aead_entry);
}

size_t slot_index_bytes(const struct slot_header *header, uint32_t sector_bytes)
{
    size_t record_count = le32toh(header->record_count);
    size_t sector_count = le32toh(header->sector_count);
    if (record_count > BATCH_MAX_RECORDS || sector_count > BATCH_MAX_BYTES / sector_bytes)
        return 0;
    return index_bytes_of(record_count, sector_count);
}

size_t slot_batch_bytes(const struct batch *batch, const struct area *area)
{
    size_t sector_count = batch_sector_count(batch);
    return round_up(index_bytes_of(batch->record_count, sector_count), AUTH_BLOCK_BYTES) +
           round_up(sector_count * area->sector_bytes, AUTH_BLOCK_BYTES);
}

/* Where in the batch an index of that length starts, for the ciphertext to follow it. */
static uint8_t *image_of(struct batch *batch, size_t index_bytes)
{
    return (uint8_t *)batch + offsetof(struct batch, ciphertext) -
           round_up(index_bytes, AUTH_BLOCK_BYTES);
}

static void sign(const struct area *area, uint8_t *index, size_t index_bytes)
{
    auth_mac(index, area->keys->journal, index + AUTH_MAC_BYTES, index_bytes - AUTH_MAC_BYTES);
}

int slot_write(const struct area *area, unsigned slot, uint64_t sequence, struct batch *batch)
{
    unsigned record_count = batch->record_count;
    size_t sector_count = batch_sector_count(batch);
    const struct slot_header header = {
        .sequence = htole64(sequence),
        .record_count = htole32(record_count),
        .sector_count = htole32((uint32_t)sector_count),
    };
    size_t index_bytes = slot_index_bytes(&header, area->sector_bytes);
    size_t padded_index_bytes = round_up(index_bytes, AUTH_BLOCK_BYTES);
    uint8_t *image = image_of(batch, index_bytes);

    memcpy(image, &header, sizeof header);
    struct slot_record *stored = (struct slot_record *)(image + sizeof header);
    for (unsigned i = 0; i < record_count; i++) {
        const struct batch_record *record = &batch->records[i];
        stored[i] = (struct slot_record){
            .first_sector = htole64(record->first_sector),
            .sector_count = htole32(record->sector_count),
            .kind = htole32(record->discard ? SLOT_RECORD_DISCARD : SLOT_RECORD_WRITE),
        };
    }
    memcpy(stored + record_count, batch->entries, sector_count * sizeof(struct aead_entry));
    memset(image + index_bytes, 0, padded_index_bytes - index_bytes);
    sign(area, image, index_bytes);

    size_t bytes = padded_index_bytes + sector_count * area->sector_bytes;
    size_t padded_bytes = slot_batch_bytes(batch, area);
    memset(image + bytes, 0, padded_bytes - bytes);
    return area_write(area, image, padded_bytes, slot_offset(slot));
}

int slot_write_empty(const struct area *area, unsigned slot, uint64_t sequence)
{
    union slot_block block = { .bytes = { 0 } };
    block.header.sequence = htole64(sequence);
    sign(area, block.bytes, sizeof block.header);
    return area_write(area, &block, sizeof block, slot_offset(slot));
}

/* Every batch starts at the slot's start, so only a crash leaves gaps. They may hide ciphertext,
 * which is of no use without its nonce; but wherever an entry can lie is searched. */
size_t slot_find_used_bytes(const struct area *area, unsigned slot)
{
    size_t index_limit = index_bytes_of(BATCH_MAX_RECORDS, BATCH_MAX_BYTES / area->sector_bytes);
    alignas(STORE_ALIGNMENT) uint8_t data[STEP_BYTES];
    size_t used = AUTH_BLOCK_BYTES;
    for (size_t at = used; at < SLOT_BYTES && (at < index_limit || at == used); at += STEP_BYTES) {
        size_t bytes = MIN(SLOT_BYTES - at, STEP_BYTES);
        bool readable = area_read(area, data, bytes, slot_offset(slot) + at) == 0;
        for (size_t i = 0; i < bytes; i += AUTH_BLOCK_BYTES)
            if (!readable || memcmp(data + i, zeroes, AUTH_BLOCK_BYTES) != 0)
                used = at + i + AUTH_BLOCK_BYTES;
    }
    return used;
}

int slot_erase(const struct area *area, unsigned slot, size_t used_bytes)
{
    int result = 0;
    for (size_t at = AUTH_BLOCK_BYTES; result == 0 && at < used_bytes; at += STEP_BYTES)
        result = area_write(area, zeroes, MIN(used_bytes - at, STEP_BYTES), slot_offset(slot) + at);
    return result;
}

/* Fill the batch from an authentic index, and tell whether that keeps to the format. */
static bool parse_index(struct batch *batch, const struct area *area,
                        const struct slot_header *header)
{
    unsigned record_count = le32toh(header->record_count);
    const struct slot_record *stored = (const struct slot_record *)(header + 1);
    uint32_t position = 0;
    for (unsigned i = 0; i < record_count; i++) {
        uint32_t sector_count = le32toh(stored[i].sector_count), kind = le32toh(stored[i].kind);
        if (sector_count > RECORD_MAX_SECTORS ||
            (kind != SLOT_RECORD_WRITE && kind != SLOT_RECORD_DISCARD))
            return false;
        batch->records[i] = (struct batch_record){
            .first_sector = le64toh(stored[i].first_sector),
            .position = position,
            .sector_count = (uint16_t)sector_count,
            .discard = kind == SLOT_RECORD_DISCARD,
        };
        if (kind == SLOT_RECORD_WRITE)
            position += sector_count;
    }
    if (position != le32toh(header->sector_count) || le64toh(header->sequence) > SLOT_MAX_SEQUENCE)
        return false;
    memcpy(batch->entries, stored + record_count, position * sizeof(struct aead_entry));
    batch->record_count = record_count;
    return batch_is_sound(batch, area);
}

static bool sector_is_whole(const struct batch *batch, const struct area *area, const void *cipher,
                            uint64_t sector, size_t position)
{
    uint8_t plaintext[VOLUME_MAX_SECTOR_BYTES];
    bool intact;
    aead_open_sectors(cipher, plaintext, batch->ciphertext + position * area->sector_bytes,
                      batch->entries + position,
                      &(struct aead_run){ sector, area->sector_bytes, 1 }, &intact);
    explicit_bzero(plaintext, area->sector_bytes);
    return intact;
}

/* Returns as slot_read. */
static int read_ciphertext(struct batch *batch, const struct area *area, const void *cipher,
                           uint64_t offset, bool rescue)
{
    uint32_t sector_bytes = area->sector_bytes;
    size_t bytes = batch_sector_count(batch) * sector_bytes;
    int result = bytes ? area_read(area, batch->ciphertext, bytes, offset) : 0;
    if (result < 0 && !rescue)
        return result;
    for (unsigned i = 0; i < batch->record_count; i++) {
        const struct batch_record *record = &batch->records[i];
        for (size_t j = 0; !record->discard && j < record->sector_count; j++) {
            uint64_t sector = record->first_sector + j;
            size_t position = record->position + j, at = position * sector_bytes;
            uint8_t *data = batch->ciphertext + at;
            if (result == 0 || area_read(area, data, sector_bytes, offset + at) == 0) {
                if (!sector_is_whole(batch, area, cipher, sector, position))
                    return 0;
            } else if (area_read(area, data, sector_bytes,
                                 ciphertext_offset(sector, sector_bytes)) < 0) {
                memset(data, 0, sector_bytes);
            }
        }
    }
    return 1;
}

int slot_read(const struct area *area, const void *cipher, unsigned slot, bool rescue,
              uint64_t *sequence, struct batch *batch)
{
    batch->record_count = 0;
    union slot_block first;
    int result = area_read(area, &first, sizeof first, slot_offset(slot));
    if (result < 0)
        return result;
    size_t index_bytes = slot_index_bytes(&first.header, area->sector_bytes);
    if (!index_bytes)
        return 0;

    /* The first block is not read again, so the counts stay those that were checked. */
    uint8_t *image = image_of(batch, index_bytes);
    size_t padded_bytes = round_up(index_bytes, AUTH_BLOCK_BYTES);
    memcpy(image, &first, sizeof first);
    if (padded_bytes > sizeof first)
        result = area_read(area, image + sizeof first, padded_bytes - sizeof first,
                           slot_offset(slot) + sizeof first);
    if (result < 0)
        return result;
    if (!auth_mac_matches(image, area->keys->journal, image + AUTH_MAC_BYTES,
                          index_bytes - AUTH_MAC_BYTES))
        return 0;
    if (!parse_index(batch, area, (const struct slot_header *)image))
        return -EUCLEAN;
    result = read_ciphertext(batch, area, cipher, slot_offset(slot) + padded_bytes, rescue);
    if (result > 0)
        *sequence = le64toh(first.header.sequence);
    else
        batch->record_count = 0;
    return result;
}
