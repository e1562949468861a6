#include "tests/auth/journal_fuzz.h"

#include "tests/auth/rig.h"
#include "tests/auth/sim_store.h"
#include "volume/auth/auth.h"
#include "volume/auth/slot.h"

#include <endian.h>

#define PREAMBLE_BYTES 9
#define VOLUME_BYTES (JOURNAL_FUZZ_SECTORS * VOLUME_MAX_SECTOR_BYTES)

static struct sim_store disk;

static void match_counts(struct slot_header *header, size_t bytes)
{
    const struct slot_record *records = (const struct slot_record *)(header + 1);
    uint32_t record_count = (bytes - MIN(bytes, sizeof *header)) / sizeof *records, sectors = 0;
    for (uint32_t i = 0; i < record_count; i++)
        if (le32toh(records[i].kind) == SLOT_RECORD_WRITE)
            sectors += le32toh(records[i].sector_count);
    header->record_count = htole32(record_count);
    header->sector_count = htole32(sectors);
}

static void seal_records(const struct area *area, const void *cipher, struct slot_header *header,
                         uint8_t *ciphertext)
{
    struct slot_record *records = (struct slot_record *)(header + 1);
    uint32_t record_count = le32toh(header->record_count), left = le32toh(header->sector_count);
    struct aead_entry *entries = (struct aead_entry *)(records + record_count);
    for (uint32_t i = 0; i < record_count; i++) {
        if (le32toh(records[i].kind) != SLOT_RECORD_WRITE)
            continue;
        uint32_t count = MIN(left, le32toh(records[i].sector_count));
        memset(entries, 0, count * sizeof *entries);
        memset(ciphertext, (int)(i + header->sequence), count * area->sector_bytes);
        aead_seal_sectors(
            cipher, ciphertext, ciphertext, entries,
            &(struct aead_run){ le64toh(records[i].first_sector), area->sector_bytes, count });
        entries += count;
        ciphertext += count * area->sector_bytes;
        left -= count;
    }
}

static void plant_slot(const struct area *area, const void *cipher, unsigned slot, unsigned flags,
                       const uint8_t *input, size_t bytes)
{
    static alignas(8) uint8_t image[SLOT_BYTES];
    struct slot_header *header = (struct slot_header *)image;
    bytes = MIN(bytes, BATCH_INDEX_BYTES - AUTH_MAC_BYTES);
    memset(image, 0, BATCH_INDEX_BYTES);
    memcpy(image + AUTH_MAC_BYTES, input, bytes);
    if (!(flags & JOURNAL_FUZZ_KEEP_COUNTS))
        match_counts(header, AUTH_MAC_BYTES + bytes);

    size_t index_bytes = slot_index_bytes(header, area->sector_bytes);
    size_t image_bytes = round_up(MAX(index_bytes, 1), AUTH_BLOCK_BYTES);
    if (index_bytes) {
        if (slot == 1 || !(flags & JOURNAL_FUZZ_KEEP_ENTRIES)) {
            seal_records(area, cipher, header, image + image_bytes);
            image_bytes += le32toh(header->sector_count) * area->sector_bytes;
        }
        auth_mac(image, area->keys->journal, image + AUTH_MAC_BYTES, index_bytes - AUTH_MAC_BYTES);
    }
    REQUIRE(area_write(area, image, image_bytes, slot_offset(slot)) == 0, "cannot plant a slot");
}

static void plant(const struct volume_spec *spec, const struct secret *key, const uint8_t *input,
                  size_t bytes)
{
    struct error error;
    auto_release(area_free) struct area *area = NULL;
    REQUIRE(auth_format(&disk.store, spec, key, NULL, &error) == 0 &&
                area_new(&area, &disk.store, spec, key, &error) == 0,
            "%s", error.message);
    auto_release(secret_free) struct secret *cipher = secret_new(area->aead->state_bytes);
    aead_set_key(area->aead, simd_kernel_best(), cipher->data, area->keys->data,
                 area->aead->key_bytes);

    if (input[0] & JOURNAL_FUZZ_SET_SIZE) {
        memcpy(&area->sector_count, input + 1, sizeof area->sector_count);
        REQUIRE(area_save_size(area) == 0, "cannot plant the size");
    }
    size_t half = (bytes - PREAMBLE_BYTES) / 2;
    for (unsigned slot = 0; slot < 2; slot++)
        plant_slot(area, cipher->data, slot, input[0], input + PREAMBLE_BYTES + slot * half, half);
}

static int read_all(struct volume_spec spec, const struct secret *key, bool readonly,
                    uint8_t content[VOLUME_BYTES], bool *cut_off)
{
    struct error error;
    auto_release(volume_free) struct volume *volume = NULL;
    spec.readonly = disk.forbid_changes = readonly;
    int result = volume_open(&volume, &disk.store, &spec, key, NULL, &error);
    if (result < 0)
        return result;
    size_t bytes = MIN(volume_size_bytes(volume), JOURNAL_FUZZ_SECTORS * spec.sector_bytes);
    *cut_off = bytes < volume_size_bytes(volume);
    memset(content, 0, VOLUME_BYTES);
    REQUIRE(volume_read(volume, content, bytes, 0) == 0, "a sector fails its check");
    REQUIRE(volume_finish(volume) == 0, "cannot finish");
    return 0;
}

int journal_fuzz(const uint8_t *input, size_t bytes)
{
    static uint8_t overlaid[VOLUME_BYTES], replayed[VOLUME_BYTES];
    static struct dice dice;
    if (bytes < PREAMBLE_BYTES)
        return -EINVAL;
    const struct volume_spec spec =
        rig_spec(aead_at(0), 512u << (input[0] & 3), JOURNAL_FUZZ_SECTORS);
    auto_release(secret_free) struct secret *key = auth_key_new();
    sim_store_reset(&disk, &dice, spec.offset_bytes + spec.area_bytes);
    plant(&spec, key, input, bytes);

    bool cut_off = false;
    int looked = read_all(spec, key, true, overlaid, &cut_off);
    int opened = read_all(spec, key, false, replayed, &cut_off);
    REQUIRE(opened == 0 || opened == -EUCLEAN || opened == -EBADMSG, "%s", strerror(-opened));
    REQUIRE(cut_off ? opened == -EBADMSG : (opened == 0) == (looked == 0),
            "only one of the two opens was refused");
    REQUIRE(opened < 0 || memcmp(overlaid, replayed, VOLUME_BYTES) == 0,
            "replaying and overlaying differ");
    return opened;
}
