#include "volume/luks/key_area.h"

#include <inttypes.h>
#include <sodium.h>
#include <string.h>

#define CHUNK_BYTES (256 * KIB)

uint64_t key_area_material_bytes(uint32_t key_bytes)
{
    return round_up((uint64_t)key_bytes * LUKS_STRIPES, LUKS_UNIT_BYTES);
}

static bool overlaps(const struct luks_keyslot *keyslot, uint64_t offset, uint64_t bytes)
{
    return keyslot->offset_bytes < offset + bytes &&
           offset < keyslot->offset_bytes + keyslot->area_bytes;
}

/* A keyslot of the set that has a byte in the range, or -1. */
static int occupant(const struct luks_content *content, uint32_t set, uint64_t offset,
                    uint64_t bytes)
{
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++)
        if ((set & bit(number)) && overlaps(&content->keyslots[number], offset, bytes))
            return number;
    return -1;
}

int key_area_check_overlaps(const struct luks_content *content, struct error *error)
{
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++) {
        const struct luks_keyslot *keyslot = &content->keyslots[number];
        if (!(content->keyslot_set & bit(number)))
            continue;
        int other = occupant(content, content->keyslot_set & ~bit(number), keyslot->offset_bytes,
                             keyslot->area_bytes);
        if (other >= 0)
            return damaged(error, "keyslots %d and %d overlap", number, other);
    }
    return 0;
}

int key_area_check_data(const struct luks_content *content, struct error *error)
{
    uint64_t offset = content->summary.spec.offset_bytes;
    if (offset == 0 || offset >= content->header_bytes)
        return 0;
    return damaged(error, "the data area, at %s, overlaps the header of %s", size_text(offset).text,
                   size_text(content->header_bytes).text);
}

bool key_area_is_erased(const uint8_t *sectors, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += LUKS_UNIT_BYTES)
        if (memcmp(sectors + at, sectors + at + 1, LUKS_UNIT_BYTES - 1) == 0)
            return true;
    return false;
}

uint64_t key_area_next_free(const struct luks_content *content, uint64_t start, uint64_t bytes)
{
    for (int number; (number = occupant(content, content->keyslot_set, start, bytes)) >= 0;) {
        const struct luks_keyslot *keyslot = &content->keyslots[number];
        start = round_up(keyslot->offset_bytes + keyslot->area_bytes, LUKS2_AREA_ALIGNMENT);
    }
    return start;
}

uint64_t key_area_next_gap(const struct luks_content *content, uint64_t *start, uint64_t end)
{
    *start = key_area_next_free(content, *start, 1);
    for (int number; *start < end &&
                     (number = occupant(content, content->keyslot_set, *start, end - *start)) >= 0;)
        end = content->keyslots[number].offset_bytes;
    return end - MIN(*start, end);
}

uint64_t key_area_start(const struct luks *luks)
{
    return luks->content.summary.version == 1 ? LUKS1_FIXED_BYTES : 2 * luks->copy_bytes;
}

int64_t key_area_end(const struct luks_content *content, struct store *store, struct error *error)
{
    int64_t bytes = store_size(store);
    if (bytes < 0)
        return error_system(error, bytes, "cannot find the size");
    return MIN((uint64_t)bytes, content->header_bytes);
}

int key_area_write(struct store *store, const void *data, size_t bytes, uint64_t offset,
                   struct error *error)
{
    int result = store_write(store, data, bytes, offset);
    return result < 0 ? error_system(error, result, "cannot write the header") : 0;
}

int key_area_flush(struct store *store, struct error *error)
{
    int result = store_flush(store);
    return result < 0 ? error_system(error, result, "cannot flush the header") : 0;
}

/* Noise that can be made again. By itself, randombytes_buf also asks the kernel for every 256
 * bytes. */
struct noise {
    uint8_t seed[randombytes_SEEDBYTES];
    uint8_t chunk[CHUNK_BYTES];
};

static struct noise *noise_new(void)
{
    struct noise *noise = sodium_init() < 0 ? NULL : malloc(sizeof *noise);
    if (noise)
        randombytes_buf(noise->seed, sizeof noise->seed);
    return noise;
}

static const uint8_t *noise_at(struct noise *noise, uint64_t offset, size_t bytes)
{
    memcpy(noise->seed, &offset, sizeof offset);
    randombytes_buf_deterministic(noise->chunk, bytes, noise->seed);
    return noise->chunk;
}

static int write_noise(struct noise *noise, struct store *store, uint64_t offset, uint64_t bytes,
                       struct error *error)
{
    for (uint64_t at = offset, end = offset + bytes; at < end; at += CHUNK_BYTES) {
        size_t count = MIN(end - at, CHUNK_BYTES);
        int result = store_write(store, noise_at(noise, at, count), count, at);
        if (result < 0)
            return error_system(error, result, "cannot write at byte %" PRIu64, at);
    }
    return 0;
}

int key_area_scramble(struct store *store, uint64_t offset, uint64_t bytes, struct error *error)
{
    auto_free struct noise *noise = noise_new();
    return noise ? write_noise(noise, store, offset, bytes, error) : error_no_memory(error);
}

int key_area_destroy(struct store *store, uint64_t offset, uint64_t bytes, struct error *error)
{
    auto_free struct noise *noise = noise_new();
    auto_free uint8_t *found = malloc(CHUNK_BYTES);
    if (!noise || !found)
        return error_no_memory(error);
    int result = write_noise(noise, store, offset, bytes, error) ?: key_area_flush(store, error);
    for (uint64_t at = offset, end = offset + bytes; result == 0 && at < end; at += CHUNK_BYTES) {
        size_t count = MIN(end - at, CHUNK_BYTES);
        if ((result = store_read(store, found, count, at)) < 0)
            return error_system(error, result, "cannot read back byte %" PRIu64, at);
        if (memcmp(found, noise_at(noise, at, count), count) != 0)
            return error_set(error, EIO, "the disk did not keep what was written at byte %" PRIu64,
                             at);
    }
    return result;
}

/* A block that is right is not written again: a power cut could tear it, and it may be in use. */
static int write_differences(struct store *store, const uint8_t *wanted, const uint8_t *found,
                             size_t bytes, uint64_t offset, struct error *error)
{
    for (size_t start = 0, end; start < bytes; start = end + LUKS2_AREA_ALIGNMENT) {
        for (end = start; end < bytes;) {
            size_t step = MIN(bytes - end, LUKS2_AREA_ALIGNMENT);
            if (memcmp(wanted + end, found + end, step) == 0)
                break;
            end += step;
        }
        int result = end > start
                         ? key_area_write(store, wanted + start, end - start, offset + start, error)
                         : 0;
        if (result < 0)
            return result;
    }
    return 0;
}

int key_area_copy(struct store *store, struct store *source, uint64_t offset, uint64_t bytes,
                  struct error *error)
{
    auto_free uint8_t *wanted = malloc(CHUNK_BYTES), *found = malloc(CHUNK_BYTES);
    if (!wanted || !found)
        return error_no_memory(error);
    int64_t source_bytes = source ? store_size(source) : 0;
    if (source_bytes < 0)
        return error_system(error, source_bytes, "cannot find the size of the header");

    for (uint64_t end = offset + bytes; offset < end; offset += CHUNK_BYTES) {
        size_t count = MIN(end - offset, CHUNK_BYTES);
        size_t present = offset < (uint64_t)source_bytes ? MIN(source_bytes - offset, count) : 0;
        int result = present ? store_read(source, wanted, present, offset) : 0;
        if (result < 0)
            return error_system(error, result, "cannot read the keyslots");
        memset(wanted + present, 0, count - present);
        bool readable = store_read(store, found, count, offset) == 0;
        result = readable ? write_differences(store, wanted, found, count, offset, error)
                          : key_area_write(store, wanted, count, offset, error);
        if (result < 0)
            return result;
    }
    return 0;
}
