#include "volume/auth/area.h"

#include "volume/auth/auth.h"
#include "volume/cipher_spec.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

#define SIZE_MAGIC "nbdcauth"

/* As stored, at the start of a block of zeroes. */
struct size_record {
    char magic[8];
    uint32_t version;
    uint32_t copy;
    uint64_t sector_count;
    uint8_t mac[AUTH_MAC_BYTES];
};

union size_block {
    struct size_record record;
    alignas(STORE_ALIGNMENT) uint8_t bytes[AUTH_BLOCK_BYTES];
};

int area_new(struct area **made, struct store *store, const struct volume_spec *spec,
             const struct secret *key, struct error *error)
{
    struct cipher_spec cipher;
    int result = cipher_spec_parse(&cipher, spec->cipher, error);
    if (result < 0)
        return result;
    if (cipher.kind != CIPHER_AUTHENTICATED)
        return error_set(error, ENOTSUP, "%s is not an authenticated cipher", spec->cipher);
    if (!auth_key_is_marked(key))
        return error_set(error, EBADMSG,
                         "the header names the authenticated cipher %s, but the key is not that "
                         "of an authenticated volume",
                         cipher.name);
    uint32_t sector_bytes = spec->sector_bytes;
    if (sector_bytes < 512 || sector_bytes > VOLUME_MAX_SECTOR_BYTES || !powerof2(sector_bytes))
        return error_set(error, ENOTSUP, "sectors of %" PRIu32 " bytes are not supported",
                         sector_bytes);

    auto_release(area_free) struct area *area = malloc(sizeof *area);
    if (!area)
        return error_no_memory(error);
    *area = (struct area){
        .store = store,
        .offset_bytes = spec->offset_bytes,
        .sector_bytes = sector_bytes,
        .room_sectors = auth_usable_bytes(spec->area_bytes, sector_bytes) / sector_bytes,
        .aead = cipher.aead,
        .key_memory = secret_new(sizeof(struct auth_keys)),
    };
    if (!area->key_memory)
        return error_no_memory(error);
    if (!area->room_sectors)
        return error_set(error, EUCLEAN,
                         "the data area has %s, but an authenticated volume needs more than %s",
                         size_text(spec->area_bytes).text, size_text(FRONT_BYTES).text);

    struct auth_keys *keys = (struct auth_keys *)area->key_memory->data;
    auth_keys_derive(keys, key, cipher.aead->name, sector_bytes);
    secret_wipe_stack();
    area->keys = keys;
    *made = TAKE(area);
    return 0;
}

void area_free(struct area *area)
{
    if (area)
        secret_free(area->key_memory);
    free(area);
}

/* Returns the number of sectors; or -EBADMSG, -ENOTSUP for another version, or the store's errno.
 */
static int64_t read_size_record(const struct area *area, unsigned copy)
{
    union size_block block;
    const struct size_record *record = &block.record;
    int result = area_read(area, &block, sizeof block, size_record_offset(copy));
    if (result < 0)
        return result;
    if (memcmp(record->magic, SIZE_MAGIC, sizeof record->magic) != 0)
        return -EBADMSG;
    if (le32toh(record->version) != AUTH_VERSION)
        return -ENOTSUP;
    uint64_t sector_count = le64toh(record->sector_count);
    if (!auth_mac_matches(record->mac, area->keys->size, record,
                          offsetof(struct size_record, mac)) ||
        le32toh(record->copy) != copy || sector_count == 0 ||
        sector_count > auth_usable_bytes(INT64_MAX, area->sector_bytes) / area->sector_bytes)
        return -EBADMSG;
    return (int64_t)sector_count;
}

static int do_without_size(struct area *area, int first, int second, struct volume_doubts *doubts,
                           struct error *error)
{
    if (first == -ENOTSUP || second == -ENOTSUP)
        return error_set(error, ENOTSUP,
                         "the authenticated layout is not version %d" HINT "use a newer nbdcrypt",
                         AUTH_VERSION);
    int unreadable = first != -EBADMSG ? first : second;
    if (unreadable != -EBADMSG && doubts) {
        doubts->size = true;
        area->sector_count = area->room_sectors;
        return 0;
    }
    if (unreadable != -EBADMSG)
        return error_system(error, unreadable,
                            "cannot read the volume's size" HINT
                            "nbdcrypt export --salvage copies out all that is intact");
    return error_set(
        error, EBADMSG,
        "the data area fails authentication: the header was changed or belongs to another "
        "volume, formatting was interrupted, or both records of the size are damaged" HINT
        "if you have a backup of the header, see: nbdcrypt header restore --help");
}

int area_load_size(struct area *area, bool readonly, struct volume_doubts *doubts,
                   struct error *error)
{
    const int64_t counts[] = { read_size_record(area, 0), read_size_record(area, 1) };
    area->best_copy = counts[1] > counts[0];
    area->copies_agree = counts[1] == counts[0];
    if (counts[area->best_copy] < 0)
        return do_without_size(area, (int)counts[0], (int)counts[1], doubts, error);
    area->sector_count = (uint64_t)counts[area->best_copy];
    if (readonly || area->sector_count <= area->room_sectors)
        return 0;
    return error_set(error, EBADMSG,
                     "the volume's end is cut off: %s of its %s are missing" HINT
                     "open it read-only, or copy out the rest with nbdcrypt export --salvage",
                     size_text((area->sector_count - area->room_sectors) * area->sector_bytes).text,
                     size_text(area->sector_count * area->sector_bytes).text);
}

int area_save_size(const struct area *area)
{
    /* The sound copy goes first: when it is merely written again, no crash can harm it, and it is
     * then known to be on the disk while the other is replaced. */
    for (unsigned i = 0; i < 2; i++) {
        unsigned copy = area->best_copy ^ i;
        union size_block block = { .bytes = { 0 } };
        struct size_record *record = &block.record;
        memcpy(record->magic, SIZE_MAGIC, sizeof record->magic);
        record->version = htole32(AUTH_VERSION);
        record->copy = htole32(copy);
        record->sector_count = htole64(area->sector_count);
        auth_mac(record->mac, area->keys->size, record, offsetof(struct size_record, mac));
        int result = area_write(area, &block, sizeof block, size_record_offset(copy));
        if (result == 0)
            result = store_flush(area->store);
        if (result < 0)
            return result;
    }
    return 0;
}
