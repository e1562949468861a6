/* Sealing sectors on their way into the journal, and checking them on their way out. */
#include "volume/auth/layout_auth.h"

#include <assert.h>
#include <sodium.h>
#include <string.h>

#define PIECE_MAX_SECTORS (LAYOUT_PIECE_BYTES / 512)

struct layout_auth {
    struct layout layout;
    struct area *area;
    struct secret *cipher;
    struct journal *journal;
    bool readonly;
};

/* How many of the flags, from the first, equal it. */
static size_t run_length(const bool *flags, size_t count)
{
    size_t length = 1;
    while (length < count && flags[length] == flags[0])
        length++;
    return length;
}

static void find_empty(const struct area *area, const struct sealed *sectors, bool *empty)
{
    struct aead_entry expected[GROUP_SECTORS];
    auth_empty_entries(area->keys, expected, sectors->first_sector, sectors->sector_count);
    for (size_t i = 0; i < sectors->sector_count; i++)
        empty[i] = crypto_verify_32((const uint8_t *)&expected[i],
                                    (const uint8_t *)&sectors->entries[i]) == 0;
}

/* Turn stored sectors of one group into plaintext, where they lie. Unless it is loaded, their
 * ciphertext is first read from its place. */
static int open_sectors(const struct layout_auth *auth, const struct sealed *sectors, bool loaded,
                        bool *intact)
{
    size_t sector_bytes = auth->area->sector_bytes;
    bool empty[GROUP_SECTORS];
    find_empty(auth->area, sectors, empty);

    for (size_t i = 0, count; i < sectors->sector_count; i += count) {
        count = run_length(empty + i, sectors->sector_count - i);
        const struct aead_run run = { sectors->first_sector + i, sector_bytes, count };
        uint8_t *data = sectors->ciphertext + i * sector_bytes;
        if (empty[i]) {
            memset(data, 0, count * sector_bytes);
            memset(intact + i, true, count);
            continue;
        }
        int result = loaded
                         ? 0
                         : area_read(auth->area, data, count * sector_bytes,
                                     ciphertext_offset(run.first_sector, auth->area->sector_bytes));
        if (result < 0)
            return result;
        aead_open_sectors(auth->cipher->data, data, data, sectors->entries + i, &run, intact + i);
    }
    return 0;
}

static int read_in_place(const struct layout_auth *auth, struct sealed sectors, bool *intact)
{
    const struct area *area = auth->area;
    uint64_t present = area->room_sectors - MIN(area->room_sectors, sectors.first_sector);
    if (present < sectors.sector_count) {
        size_t cut_off = sectors.sector_count - present;
        memset(sectors.ciphertext + present * area->sector_bytes, 0, cut_off * area->sector_bytes);
        memset(intact + present, false, cut_off);
        sectors.sector_count = present;
    }
    if (sectors.sector_count == 0)
        return 0;
    int result = area_read(area, sectors.entries, sectors.sector_count * sizeof *sectors.entries,
                           entry_offset(sectors.first_sector, area->sector_bytes));
    return result < 0 ? result : open_sectors(auth, &sectors, false, intact);
}

static int auth_read(struct layout *layout, uint8_t *plaintext, uint64_t first_sector,
                     size_t sector_count, bool *intact)
{
    const struct layout_auth *auth = (struct layout_auth *)layout;
    size_t sector_bytes = auth->area->sector_bytes;
    assert(sector_count <= LAYOUT_PIECE_BYTES / sector_bytes);

    /* The journal is asked first: what it lacks now cannot change under us in the store. */
    struct aead_entry entries[PIECE_MAX_SECTORS];
    bool found[PIECE_MAX_SECTORS] = { false };
    journal_find(auth->journal, &(struct sealed){ first_sector, sector_count, plaintext, entries },
                 found);

    for (size_t i = 0, count; i < sector_count; i += count) {
        count = run_length(found + i, sectors_in_group(first_sector + i, sector_count - i));
        const struct sealed part = { first_sector + i, count, plaintext + i * sector_bytes,
                                     entries + i };
        int result = found[i] ? open_sectors(auth, &part, true, intact + i)
                              : read_in_place(auth, part, intact + i);
        if (result < 0)
            return result;
    }
    return memchr(intact, false, sector_count) ? -EBADMSG : 0;
}

static void draw_nonces(const struct aead *aead, struct aead_entry *entries, size_t count)
{
    uint8_t random[PIECE_MAX_SECTORS * AEAD_NONCE_BYTES];
    randombytes_buf(random, count * aead->nonce_bytes);
    memset(entries, 0, count * sizeof *entries);
    for (size_t i = 0; i < count; i++)
        memcpy(entries[i].nonce, random + i * aead->nonce_bytes, aead->nonce_bytes);
}

static int auth_write(struct layout *layout, const uint8_t *plaintext, uint64_t first_sector,
                      size_t sector_count)
{
    const struct layout_auth *auth = (struct layout_auth *)layout;
    assert(sector_count <= LAYOUT_PIECE_BYTES / auth->area->sector_bytes);

    /* Sealed here, not in the batch: a cipher may leave plaintext in its output while it works,
     * and the batch outlives this process. */
    alignas(64) uint8_t ciphertext[LAYOUT_PIECE_BYTES];
    struct aead_entry entries[PIECE_MAX_SECTORS];
    const struct aead_run run = { first_sector, auth->area->sector_bytes, sector_count };
    draw_nonces(auth->area->aead, entries, sector_count);
    aead_seal_sectors(auth->cipher->data, ciphertext, plaintext, entries, &run);

    return journal_add(auth->journal,
                       &(struct sealed){ first_sector, sector_count, ciphertext, entries });
}

static int auth_discard(struct layout *layout, uint64_t first_sector, uint64_t sector_count)
{
    const struct layout_auth *auth = (struct layout_auth *)layout;
    int result = 0;
    for (uint64_t done = 0; result == 0 && done < sector_count; done += RECORD_MAX_SECTORS) {
        const struct sealed part = { .first_sector = first_sector + done,
                                     .sector_count = MIN(sector_count - done, RECORD_MAX_SECTORS) };
        result = journal_add(auth->journal, &part);
    }
    return result;
}

static int auth_flush(struct layout *layout)
{
    const struct layout_auth *auth = (struct layout_auth *)layout;
    return auth->readonly ? 0 : journal_flush(auth->journal);
}

static int auth_finish(struct layout *layout)
{
    const struct layout_auth *auth = (struct layout_auth *)layout;
    return auth->readonly ? 0 : journal_finish(auth->journal);
}

static void auth_free(struct layout *layout)
{
    struct layout_auth *auth = (struct layout_auth *)layout;
    journal_free(auth->journal);
    secret_free(auth->cipher);
    area_free(auth->area);
    free(auth);
}
DEFINE_RELEASE(struct layout *, auth_free);

static const struct layout_ops auth_ops = {
    .read = auth_read,
    .write = auth_write,
    .discard = auth_discard,
    .flush = auth_flush,
    .finish = auth_finish,
    .free = auth_free,
};

static int set_up_cipher(struct layout_auth *auth, struct error *error)
{
    const struct aead *aead = auth->area->aead;
    const struct simd_kernel *simd = simd_kernel_best();
    auth->cipher = secret_new(aead->state_bytes);
    if (!auth->cipher)
        return error_no_memory(error);
    if (!aead_self_test(aead, simd, auth->cipher->data))
        return error_set(error, EIO,
                         "%s fails its self-test on the %s SIMD kernel" HINT
                         "set NBDCRYPT_KERNEL=portable, and report this",
                         aead->name, simd->name);
    const struct auth_keys *keys = auth->area->keys;
    int result = aead_set_key(aead, simd, auth->cipher->data, keys->data, aead->key_bytes);
    secret_wipe_stack();
    auth->layout.simd_kernel = simd->name;
    return result < 0 ? error_system(error, result, "cannot set the key of %s", aead->name) : 0;
}

static int load_size(struct layout_auth *auth, struct volume_doubts *doubts, struct error *error)
{
    int result = area_load_size(auth->area, auth->readonly, doubts, error);
    if (result < 0)
        return result;
    auth->layout.sector_count = auth->area->sector_count;
    if (auth->readonly || auth->area->copies_agree)
        return 0;
    result = area_save_size(auth->area);
    return result < 0 ? error_system(error, result, "cannot repair the record of the volume's size")
                      : 0;
}

int layout_auth_open_tuned(struct layout **made, struct store *store,
                           const struct volume_spec *spec, const struct secret *key,
                           struct carryover *carryover, const struct journal_tuning *tuning,
                           struct error *error)
{
    struct layout_auth *auth = calloc(1, sizeof *auth);
    if (!auth)
        return error_no_memory(error);
    auto_release(auth_free) struct layout *layout = &auth->layout;
    layout->ops = &auth_ops;
    layout->max_call_bytes = LAYOUT_PIECE_BYTES;
    auth->readonly = spec->readonly;
    struct volume_doubts *doubts = spec->readonly && spec->salvage ? &layout->doubts : NULL;

    int result = area_new(&auth->area, store, spec, key, error);
    if (result == 0)
        result = set_up_cipher(auth, error);
    if (result == 0)
        result = load_size(auth, doubts, error);
    if (result == 0)
        result = journal_open(&auth->journal, auth->area, auth->cipher->data, carryover,
                              spec->readonly, doubts, tuning, error);
    if (result < 0)
        return result;
    *made = TAKE(layout);
    return 0;
}

int layout_auth_open(struct layout **layout, struct store *store, const struct volume_spec *spec,
                     const struct secret *key, struct carryover *carryover, struct error *error)
{
    static const struct journal_tuning tuning = {
        .batch_bytes = BATCH_MAX_BYTES,
        .batch_records = BATCH_MAX_RECORDS,
        .background = true,
    };
    return layout_auth_open_tuned(layout, store, spec, key, carryover, &tuning, error);
}
