#include "volume/convert/stage.h"

#include "io/window_store.h"
#include "volume/convert/load.h"
#include "volume/convert/record.h"
#include "volume/convert/tidy.h"
#include "volume/convert/torn.h"
#include "volume/luks/copies.h"
#include "volume/luks/key_area.h"
#include "volume/luks/keyslot.h"

#include <string.h>

#define BLOCK_BYTES LUKS2_BINARY_BYTES
#define COMPARED_BYTES (64 * KIB)

void stage_fill_mark(uint8_t mark[STAGE_MARK_BYTES])
{
    strncpy((char *)mark, "nbdcrypt encrypt has lengthened this file, and will shorten it again\n",
            STAGE_MARK_BYTES);
}

bool stage_has_mark(struct store *store)
{
    uint8_t mark[STAGE_MARK_BYTES], found[STAGE_MARK_BYTES];
    int64_t bytes = store_size(store);
    stage_fill_mark(mark);
    return bytes >= STAGE_MARK_BYTES &&
           store_read(store, found, sizeof found, bytes - STAGE_MARK_BYTES) == 0 &&
           memcmp(mark, found, sizeof mark) == 0;
}

uint64_t stage_plain_bytes(struct store *store, uint64_t header_bytes)
{
    uint64_t bytes = MAX(store_size(store), 0);
    bytes = stage_has_mark(store) ? bytes - STAGE_MARK_BYTES : round_down(bytes, BLOCK_BYTES);
    return bytes - MIN(bytes, 2 * header_bytes);
}

static struct store *open_stage(struct store *store, uint64_t plain_bytes, uint64_t header_bytes)
{
    return window_store_new(store, header_bytes / 2, plain_bytes + header_bytes / 2);
}

static struct store *stage_of(const struct convert_job *job)
{
    const struct conversion *conversion = luks_conversion(job->luks);
    return open_stage(job->data, conversion->old.area_bytes, conversion->new.offset_bytes);
}

static int add_record(struct convert_job *job, struct luks **luks, uint64_t plain_bytes,
                      struct error *error)
{
    const struct luks_content *content = &(*luks)->content;
    uint64_t header_bytes = content->header_bytes;
    uint32_t keyslots = content->keyslot_set;
    struct conversion conversion = {
        .mode = MODE_ENCRYPT,
        .version = 2,
        .is_backward = true,
        .shift_bytes = header_bytes,
        .keyslot = record_take_number(&keyslots, "keyslots", error),
        .area_offset_bytes = key_area_next_free(content, 2 * (*luks)->copy_bytes, BLOCK_BYTES),
        .area_bytes = BLOCK_BYTES,
        .old = { .area_bytes = plain_bytes },
        .new = content->summary.spec,
        .moved = { .offset_bytes = plain_bytes + header_bytes,
                   .area_bytes = MIN(plain_bytes, header_bytes) },
        .old_digest = -1,
        .new_digest = content->data_digest,
        .record_digest = content->data_digest + 1,
    };
    auto_clear(draft_clear) struct draft draft = draft_from(*luks);
    auto_release(luks_free) struct luks *bare = TAKE(*luks);
    job->luks = bare;
    int result =
        record_finish_draft(job, &draft, &conversion,
                            &(struct convert_plan){ .total_bytes = plain_bytes }, luks, error);
    job->luks = *luks;
    return result;
}

/* An earlier attempt's header would vouch for a copy that is about to be made again. */
static int clear_stage(struct store *stage, struct error *error)
{
    uint8_t block[BLOCK_BYTES];
    if (store_read(stage, block, sizeof block, 0) == 0 &&
        memcmp(block, LUKS_MAGIC, LUKS_MAGIC_BYTES) != 0)
        return 0;
    return key_area_scramble(stage, 0, BLOCK_BYTES, error) ?: key_area_flush(stage, error);
}

int stage_prepare(struct convert_job *job, struct luks **luks,
                  const struct luks_format_request *request, const struct secret *passphrase,
                  struct error *error)
{
    uint64_t header_bytes = request->spec.offset_bytes;
    auto_free uint8_t *material = NULL;
    int result = luks_compose(luks, &material, request, header_bytes, job->new_key, passphrase, error)
                     ?: add_record(job, luks, stage_plain_bytes(job->data, header_bytes), error)
                     ?: record_read_plan(job, &(struct convert_plan){ 0 }, error);
    if (result < 0)
        return result;
    auto_release(store_free) struct store *stage = stage_of(job);
    if (!stage)
        return error_no_memory(error);
    const struct volume_spec *moved = &luks_conversion(*luks)->moved;
    const struct luks_keyslot *keyslot = luks_keyslot(*luks, MAX(request->keyslot, 0));
    return clear_stage(stage, error)
               ?: load_copy(job, 0, moved->offset_bytes, moved->area_bytes, error)
               ?: keyslot_write(keyslot, material, stage, passphrase, job->new_key, error)
               ?: record_flush_data(job, error) ?: luks2_write_copy(*luks, stage, 0, error);
}

/* Returns whether two ranges hold the same, or a failure. */
static int is_same(struct store *store, uint64_t one, uint64_t other, uint64_t bytes,
                   struct error *error)
{
    uint8_t pieces[2][COMPARED_BYTES];
    int result = true;
    for (uint64_t at = 0; at < bytes && result == true; at += COMPARED_BYTES) {
        size_t count = MIN(bytes - at, COMPARED_BYTES);
        result = store_read(store, pieces[0], count, one + at)
                     ?: store_read(store, pieces[1], count, other + at)
                     ?: memcmp(pieces[0], pieces[1], count) == 0;
    }
    explicit_bzero(pieces, sizeof pieces);
    return result < 0 ? error_system(error, result, "cannot read its start, or the copy of that")
                      : result;
}

static int has_only_first_block_changed(struct store *store, const struct volume_spec *moved,
                                        struct error *error)
{
    uint64_t first_bytes = MIN(moved->area_bytes, BLOCK_BYTES);
    return is_same(store, first_bytes, moved->offset_bytes + first_bytes,
                   moved->area_bytes - first_bytes, error);
}

/* In doubt the copy wins: that can undo an edit, but the reverse would lose the block. */
static bool may_be_torn(struct torn_signs signs)
{
    return signs.of_tear || !signs.of_edit;
}

/* Installing begins by claiming the first block, and nothing else. Before that the filesystem can
 * still be mounted and changed, and the copy would then be out of date. */
static int has_begun(struct store *store, const struct volume_spec *moved, uint64_t stage_offset,
                     struct error *error)
{
    struct {
        uint8_t found[BLOCK_BYTES], old[BLOCK_BYTES], claim[BLOCK_BYTES];
    } blocks;
    size_t bytes = MIN(moved->area_bytes, BLOCK_BYTES);
    int result = store_read(store, blocks.found, bytes, 0)
                     ?: store_read(store, blocks.old, bytes, moved->offset_bytes)
                     ?: store_read(store, blocks.claim, bytes, stage_offset);
    if (result < 0)
        error_system(error, result, "cannot read its start, or the copy of that");
    else if (memcmp(blocks.found, blocks.claim, bytes) == 0)
        result = true;
    else if (memcmp(blocks.found, blocks.old, bytes) != 0 &&
             may_be_torn(torn_examine(blocks.found, blocks.old, blocks.claim, bytes)))
        result = has_only_first_block_changed(store, moved, error);
    explicit_bzero(&blocks, sizeof blocks);
    return result;
}

int stage_find(struct luks **luks, struct store *store, uint64_t header_bytes, struct error *error)
{
    uint64_t plain_bytes = stage_plain_bytes(store, header_bytes);
    auto_release(luks_free) struct luks *own = NULL;
    if (plain_bytes == 0 ||
        (luks_read(&own, store, error) == 0 && (!luks_damage(own) || luks_conversion(own))))
        return 0;
    if (!own && error->result == -ENOMEM)
        return -ENOMEM;
    auto_release(store_free) struct store *stage = open_stage(store, plain_bytes, header_bytes);
    auto_release(luks_free) struct luks *staged = NULL;
    int result = stage ? luks_read(&staged, stage, error) : error_no_memory(error);
    if (result == -EMEDIUMTYPE || result == -EUCLEAN || result == -ENOTSUP)
        return 0;
    if (result < 0)
        return error_prefix(error, "at its end");

    const struct conversion *conversion = luks_conversion(staged);
    if (!conversion || conversion->phase != PHASE_RUNNING || conversion->mode != MODE_ENCRYPT ||
        conversion->old.area_bytes != plain_bytes || conversion->new.offset_bytes != header_bytes ||
        conversion->moved.offset_bytes != plain_bytes + header_bytes ||
        conversion->moved.area_bytes != MIN(plain_bytes, header_bytes))
        return 0;
    if ((result = has_begun(store, &conversion->moved, plain_bytes + header_bytes / 2, error)) > 0)
        *luks = TAKE(staged);
    return MIN(result, 0);
}

int stage_unlock(struct convert_job *job, const struct secret *passphrase, uint32_t keyslots,
                 struct error *error)
{
    auto_release(store_free) struct store *stage = stage_of(job);
    if (!stage)
        return error_no_memory(error);
    job->header = stage;
    int result = convert_unlock(job, passphrase, keyslots, error);
    job->header = job->data;
    return result ?: record_read_plan(job, &(struct convert_plan){ 0 }, error);
}

/* Nothing here is skipped for reading back right: after a failed flush, only the cache has it. */
int stage_install(struct convert_job *job, struct error *error)
{
    struct luks *luks = job->luks;
    const struct conversion *conversion = luks_conversion(luks);
    uint64_t stage_offset = conversion->moved.offset_bytes - conversion->new.offset_bytes / 2;
    /* A killed process may have left the stage in the cache. And once more than the claim is
     * written, the claim is durable, and must not be torn. */
    int result = record_flush_data(job, error)
                     ?: has_only_first_block_changed(job->data, &conversion->moved, error);
    if (result > 0)
        result =
            load_copy(job, stage_offset, 0, BLOCK_BYTES, error) ?: record_flush_data(job, error);

    /* cryptsetup, if it is the one to finish, wipes nothing here. */
    if (result == 0)
        result = tidy_key_area(luks, job->data, BLOCK_BYTES, conversion->moved.area_bytes, error);
    for (int number = 0; result == 0 && number < LUKS_MAX_KEYSLOTS; number++) {
        const struct luks_keyslot *keyslot = luks_keyslot(luks, number);
        if (keyslot && number == conversion->keyslot)
            result =
                key_area_scramble(job->data, keyslot->offset_bytes, keyslot->area_bytes, error);
        else if (keyslot)
            result = load_copy(job, stage_offset + keyslot->offset_bytes, keyslot->offset_bytes,
                               keyslot->area_bytes, error);
    }
    luks->damage[0] = '\0';
    return result ?: luks2_write(luks, job->data, 0, error);
}
