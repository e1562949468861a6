#include "volume/luks/backup.h"

#include "volume/luks/copies.h"
#include "volume/luks/key_area.h"
#include "volume/luks/metadata_write.h"

#include <string.h>

#define BLOCK_BYTES 4096

uint64_t luks_backup_bytes(const struct luks *luks)
{
    return round_up(luks->content.header_bytes, BLOCK_BYTES);
}

static int check_holds_keyslots(const struct luks *luks, struct store *store, const char *fault,
                                struct error *error)
{
    int64_t end = key_area_end(&luks->content, store, error);
    if (end < 0)
        return end;
    uint64_t needed = key_area_start(luks);
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++) {
        const struct luks_keyslot *keyslot = luks_keyslot(luks, number);
        if (keyslot)
            needed = MAX(needed, keyslot->offset_bytes + keyslot->area_bytes);
    }
    if (needed <= (uint64_t)end)
        return 0;
    return error_set(error, EMEDIUMTYPE, "%s: the keyslots need %s, and it has %s", fault,
                     size_text(needed).text, size_text(end).text);
}

static int copy_and_flush(struct store *store, struct store *source, uint64_t offset, uint64_t end,
                          struct error *error)
{
    int result = key_area_copy(store, source, offset, end - offset, error);
    return result < 0 ? result : key_area_flush(store, error);
}

static int transfer_copy(struct luks_image source, struct store *store, int index,
                         struct error *error)
{
    const struct luks *luks = source.luks;
    if (luks->is_unwritten || (luks_damage(luks) && index != luks->copy_index))
        return luks2_write_copy(luks, store, index, error);
    uint64_t offset = (uint64_t)index * luks->copy_bytes;
    return copy_and_flush(store, source.store, offset, offset + luks->copy_bytes, error);
}

/* In the order of every other change: the keyslots, then what points to them, one copy at a time
 * and last_copy last, and only then the space between, where the former keyslots lie. */
static int transfer(struct luks_image source, struct store *store, int last_copy,
                    struct error *error)
{
    int64_t end = key_area_end(&source.luks->content, store, error);
    if (end < 0)
        return end;
    int result = 0;
    for (int number = 0; result == 0 && number < LUKS_MAX_KEYSLOTS; number++) {
        const struct luks_keyslot *keyslot = luks_keyslot(source.luks, number);
        if (keyslot)
            result = key_area_copy(store, source.store, keyslot->offset_bytes, keyslot->area_bytes,
                                   error);
    }
    if (result < 0 || (result = key_area_flush(store, error)) < 0)
        return result;

    if (source.luks->content.summary.version == 1)
        result = copy_and_flush(store, source.store, 0, LUKS1_FIXED_BYTES, error);
    else if ((result = transfer_copy(source, store, !last_copy, error)) == 0)
        result = transfer_copy(source, store, last_copy, error);
    if (result < 0)
        return result;
    return copy_and_flush(store, source.store, key_area_start(source.luks), end, error);
}

int luks_backup(struct luks_image source, struct store *backup, struct error *error)
{
    int result = check_holds_keyslots(source.luks, source.store, "the header is cut short", error);
    auto_release(luks_free) struct luks *after = NULL;
    if (result < 0 || (result = transfer(source, backup, 0, error)) < 0 ||
        (result = luks_read(&after, source.store, error)) < 0)
        return result;
    if (after->sequence == source.luks->sequence &&
        after->content.keyslot_set == source.luks->content.keyslot_set)
        return 0;
    return error_set(error, EBUSY, "another program changed the header meanwhile" HINT "try again");
}

static bool has_known_data(const struct luks_content *content)
{
    return !content->is_opaque || content->conversion.phase == PHASE_EXPORTED;
}

/* Reencryption keeps the UUID, but not the digest. */
bool luks_same_volume(const struct luks *a, const struct luks *b)
{
    const struct luks_content *one = &a->content, *other = &b->content;
    if (!has_known_data(one) || !has_known_data(other) || strcmp(a->uuid, b->uuid) != 0)
        return false;
    const struct volume_spec *x = &one->summary.spec, *y = &other->summary.spec;
    return memcmp(one->digests[one->data_digest].value, other->digests[other->data_digest].value,
                  LUKS_MIN_DIGEST_BYTES) == 0 &&
           strcmp(x->cipher, y->cipher) == 0 && x->offset_bytes == y->offset_bytes &&
           x->sector_bytes == y->sector_bytes && x->iv_offset == y->iv_offset;
}

static bool is_blank(const uint8_t *data, size_t bytes)
{
    return memcmp(data, data + 1, bytes - 1) == 0;
}

int luks_remains_match(struct luks_image backup, struct store *store, struct error *error)
{
    int64_t end = key_area_end(&backup.luks->content, store, error);
    int64_t backup_end = key_area_end(&backup.luks->content, backup.store, error);
    if (end < 0 || backup_end < 0)
        return MIN(end, backup_end);

    bool blank = true;
    for (int64_t offset = 0; offset < end; offset += BLOCK_BYTES) {
        uint8_t found[BLOCK_BYTES], saved[BLOCK_BYTES];
        size_t bytes = MIN(end - offset, BLOCK_BYTES);
        if (store_read(store, found, bytes, offset) < 0) {
            blank = false;
            continue;
        }
        if (is_blank(found, bytes))
            continue;
        blank = false;
        /* Only a keyslot's bytes are sure to be unique to one volume. */
        bool in_keyslot = key_area_next_free(&backup.luks->content, offset, 1) != (uint64_t)offset;
        if (in_keyslot && offset + BLOCK_BYTES <= MIN(end, backup_end) &&
            store_read(backup.store, saved, bytes, offset) == 0 && memcmp(found, saved, bytes) == 0)
            return 1;
    }
    return blank;
}

int luks_backup_from_remains(struct luks_image backup, struct store *store, uint32_t keyslots,
                             struct store *copy, struct error *error)
{
    int result = transfer(backup, copy, 0, error);
    for (int number = 0; result == 0 && number < LUKS_MAX_KEYSLOTS; number++) {
        const struct luks_keyslot *keyslot = luks_keyslot(backup.luks, number);
        if (keyslots & bit(number))
            result = key_area_copy(copy, store, keyslot->offset_bytes, keyslot->area_bytes, error);
    }
    return result < 0 ? result : key_area_flush(copy, error);
}

int luks_restore_check(struct luks_image backup, struct store *store, struct error *error)
{
    const struct luks_content *content = &backup.luks->content;
    /* Such as a reencryption, which has moved on since. */
    int result = content->is_opaque
                     ? error_set(error, ENOTSUP, "%s is not supported", content->unsupported)
                     : key_area_check_data(content, error);
    if (content->is_opaque)
        error_hint(error,
                   luks_conversion(backup.luks)
                       ? "the data has moved on since; finish the conversion with its own header"
                       : "use cryptsetup for this volume");
    if (result < 0)
        return error_prefix(error, "in the backup");
    if ((result =
             check_holds_keyslots(backup.luks, backup.store, "the backup is cut short", error)) < 0)
        return result;
    result = check_holds_keyslots(backup.luks, store, "too small for this header", error);
    if (result == -EMEDIUMTYPE && content->summary.spec.offset_bytes == 0)
        error_hint(error, "the backup of a detached header is itself a header: copy it");
    return result;
}

int luks_backup_resize(struct luks **resized, const struct luks *backup, uint64_t area_bytes,
                       struct error *error)
{
    struct draft draft = draft_from(backup);
    draft_set_area_bytes(&draft, area_bytes);
    int result = draft_finish(&draft, backup, resized, error);
    if (result == 0)
        (*resized)->is_unwritten = true;
    return result;
}

/* Whether restoring would write other bytes over the keyslot's. */
static int is_in_the_way(const struct luks_keyslot *keyslot, const uint8_t *material,
                         struct luks_image backup, struct error *error)
{
    auto_free uint8_t *saved = malloc(keyslot->area_bytes);
    if (!saved)
        return error_no_memory(error);
    if (key_area_next_free(&backup.luks->content, keyslot->offset_bytes, keyslot->area_bytes) ==
        keyslot->offset_bytes)
        return false;
    return store_read(backup.store, saved, keyslot->area_bytes, keyslot->offset_bytes) < 0 ||
           memcmp(saved, material, keyslot->area_bytes) != 0;
}

/* Move a keyslot to where neither header has one. Where it cannot be read, or there is no such
 * place, the restore goes on regardless: the backup is what the user wants, and is at hand. */
static int move_aside(struct luks *current, struct store *store, int number,
                      struct luks_image backup, struct error *error)
{
    const struct luks_keyslot *keyslot = luks_keyslot(current, number);
    if (!keyslot || keyslot->area_bytes > key_area_material_bytes(2 * VOLUME_MAX_KEY_BYTES))
        return 0;
    size_t bytes = keyslot->area_bytes;
    auto_free uint8_t *material = malloc(bytes);
    if (!material)
        return error_no_memory(error);
    if (store_read(store, material, bytes, keyslot->offset_bytes) < 0)
        return 0;
    int result = is_in_the_way(keyslot, material, backup, error);
    if (result <= 0)
        return result;

    uint64_t offset = key_area_start(current), tried;
    do {
        tried = key_area_next_free(&current->content, offset, bytes);
        offset = key_area_next_free(&backup.luks->content, tried, bytes);
    } while (offset != tried);
    int64_t end = key_area_end(&backup.luks->content, store, error);
    if (end < 0)
        return end;
    if (offset + bytes > MIN((uint64_t)end, current->content.header_bytes))
        return 0;

    if ((result = key_area_write(store, material, bytes, offset, error)) < 0)
        return result;
    struct draft draft = draft_from(current);
    draft_move_keyslot(&draft, number, offset);
    return draft_commit(&draft, current, store, error);
}

int luks_restore(struct luks_image backup, struct luks *current, struct store *store,
                 struct error *error)
{
    int result = luks_restore_check(backup, store, error);
    if (result < 0)
        return result;
    bool in_step = current && current->copy && current->copy_bytes == backup.luks->copy_bytes &&
                   luks_same_volume(current, backup.luks);
    for (int number = 0; in_step && number < LUKS_MAX_KEYSLOTS; number++)
        if ((result = move_aside(current, store, number, backup, error)) < 0)
            return result;
    return transfer(backup, store, in_step ? current->copy_index : 0, error);
}
