#include "volume/luks/change.h"

#include "volume/luks/copies.h"
#include "volume/luks/key_area.h"
#include "volume/luks/keyslot.h"
#include "volume/luks/metadata_write.h"

#include <strings.h>

static bool is_luks1(const struct luks *luks)
{
    return luks->content.summary.version == 1;
}

int luks_check_changeable(const struct luks *luks, struct error *error)
{
    /* A header whose data starts inside it is refused even if it is detached, as cryptsetup does:
     * were it not, writing a keyslot could hit the data. */
    struct volume_spec spec;
    return luks_volume_spec(luks, luks->content.summary.spec.offset_bytes == 0, &spec, error);
}

int luks_check_erasable(const struct luks *luks, struct error *error)
{
    const struct luks_content *content = &luks->content;
    if (content->is_opaque || luks_conversion(luks) || key_area_check_data(content, error) < 0)
        return luks_check_changeable(luks, error);
    return 0;
}

/* Whether an unused keyslot of LUKS1 can be filled without touching anything else. */
static bool is_fillable(const struct luks *luks, int number, uint64_t end)
{
    const struct luks_keyslot *keyslot = &luks->content.keyslots[number];
    return !keyslot->unsupported[0] && keyslot->offset_bytes + keyslot->area_bytes <= end &&
           key_area_next_free(&luks->content, keyslot->offset_bytes, keyslot->area_bytes) ==
               keyslot->offset_bytes;
}

/* The first such keyslot of a set. */
static int find_fillable(const struct luks *luks, struct store *store, uint32_t keyslots,
                         struct error *error)
{
    int64_t end = key_area_end(&luks->content, store, error);
    if (end < 0)
        return end;
    uint32_t unused = keyslots & ~luks->content.keyslot_set & (bit(LUKS1_KEYSLOTS) - 1);
    if (!unused)
        return error_set(error, ENOSPC,
                         "all %d keyslots are in use, and even a change needs a spare one" HINT
                         "remove a key first",
                         LUKS1_KEYSLOTS);
    for (uint32_t set = unused; set; set &= set - 1)
        if (is_fillable(luks, __builtin_ctz(set), end))
            return __builtin_ctz(set);
    return damaged(error,
                   "the header gives the unused %s no sound place" HINT
                   "back the header up; then try: cryptsetup repair IMAGE",
                   luks_keyslots_text(unused).text);
}

static int place_keyslot(const struct luks *luks, struct store *store, struct luks_keyslot *keyslot,
                         struct error *error)
{
    int64_t end = key_area_end(&luks->content, store, error);
    if (end < 0)
        return end;
    *keyslot = keyslot_new(luks->content.summary.key_bytes);
    keyslot->offset_bytes =
        key_area_next_free(&luks->content, key_area_start(luks), keyslot->area_bytes);
    if (keyslot->offset_bytes + keyslot->area_bytes <= (uint64_t)end)
        return 0;
    return error_set(error, ENOSPC,
                     "the header's keyslot area has no room for another %s" HINT "%s",
                     size_text(keyslot->area_bytes).text,
                     luks_key_count(luks) > 1
                         ? "remove a key first"
                         : "back the header up; then cryptsetup luksChangeKey can overwrite the "
                           "keyslot in place, which a power cut would ruin");
}

int luks_check_room(const struct luks *luks, struct store *store, struct error *error)
{
    int result = luks_check_changeable(luks, error);
    if (result == 0)
        result = is_luks1(luks) ? find_fillable(luks, store, UINT32_MAX, error)
                                : place_keyslot(luks, store, &(struct luks_keyslot){ 0 }, error);
    return MIN(result, 0);
}

int luks_pick_keyslot(const struct luks *luks, int wanted, struct error *error)
{
    int count = is_luks1(luks) ? LUKS1_KEYSLOTS : LUKS_MAX_KEYSLOTS;
    if (wanted < LUKS_ANY_KEYSLOT || wanted >= count)
        return error_set(error, EINVAL, "the keyslot must be from 0 to %d", count - 1);
    if (luks_keyslot(luks, wanted))
        return error_set(error, EINVAL,
                         "keyslot %d is in use" HINT
                         "choose another, or use: nbdcrypt key change %s",
                         wanted, luks->words);
    for (int number = MAX(wanted, 0); number < count; number++)
        if (!luks_keyslot(luks, number))
            return number;
    return error_set(error, ENOSPC, "all %d keyslots are in use" HINT "remove a key first", count);
}

int luks_fit_kdf(const struct luks *luks, struct kdf_request *request, struct error *error)
{
    if (is_luks1(luks)) {
        const char *hash = luks->content.digests[0].kdf.hash;
        if (strcasecmp(request->type ?: "pbkdf2", "pbkdf2") != 0 || request->memory_kib ||
            request->lanes || strcasecmp(request->hash ?: hash, hash) != 0)
            return error_set(error, EINVAL,
                             "every keyslot of this LUKS1 header uses pbkdf2 with %s" HINT
                             "choose only the time or the iterations",
                             hash);
        request->type = "pbkdf2";
        request->hash = hash;
    }
    return kdf_request_check(request, error);
}

int luks_key_count(const struct luks *luks)
{
    int digest = luks->content.data_digest;
    return digest < 0 ? 0 : __builtin_popcount(luks->content.digests[digest].keyslots);
}

static int seal(const struct luks *luks, struct luks_keyslot *keyslot,
                const struct luks_new_key *key, uint8_t **material, struct error *error)
{
    struct kdf_request kdf = key->kdf;
    return luks_fit_kdf(luks, &kdf, error)
               ?: digest_verify(&luks->content.digests[luks->content.data_digest], key->volume_key, error)
               ?: keyslot_seal(keyslot, &kdf, key->volume_key, key->passphrase, material, error);
}

static int put_luks2(struct luks *luks, struct store *store, int number,
                     const struct luks_new_key *key, struct error *error)
{
    struct luks_keyslot keyslot;
    auto_free uint8_t *material = NULL;
    int result;
    if ((result = place_keyslot(luks, store, &keyslot, error)) < 0 ||
        (result = seal(luks, &keyslot, key, &material, error)) < 0)
        return result;

    auto_release(luks_free) struct luks *next = NULL;
    struct draft draft = draft_from(luks);
    draft_set_keyslot(&draft, number, &keyslot, luks->content.data_digest);
    draft_unmark_recovery(&draft, luks, bit(number));
    if (key->is_recovery)
        draft_mark_recovery(&draft, luks, number);
    if ((result = draft_finish(&draft, luks, &next, error)) < 0)
        return result;
    result = luks_keyslot(luks, number)
                 ? keyslot_write(&keyslot, material, store, key->passphrase, key->volume_key, error)
                 : key_area_write(store, material, keyslot.area_bytes, keyslot.offset_bytes, error);
    return result ?: luks2_commit(luks, next, store, error);
}

/* Fill the first of a set of LUKS1's keyslots that can be, and return its number. */
static int put_luks1(struct luks *luks, struct store *store, uint32_t keyslots,
                     const struct luks_new_key *key, uint8_t **material, struct error *error)
{
    int number = find_fillable(luks, store, keyslots, error);
    if (number < 0)
        return number;
    struct luks_keyslot keyslot = luks->content.keyslots[number];
    return seal(luks, &keyslot, key, material, error)
               ?: keyslot_write(&keyslot, *material, store, key->passphrase, key->volume_key, error)
               ?: luks1_enable(luks, store, number, &keyslot.kdf, error) ?: number;
}

int luks_key_add(struct luks *luks, struct store *store, int wanted, const struct luks_new_key *key,
                 struct error *error)
{
    auto_free uint8_t *material = NULL;
    int number = luks_check_changeable(luks, error) ?: luks_pick_keyslot(luks, wanted, error);
    if (number < 0)
        return number;
    if (is_luks1(luks))
        return put_luks1(luks, store, luks_keyslot_set(wanted), key, &material, error);
    return put_luks2(luks, store, number, key, error) ?: number;
}

/* Runs once the header has forgotten the keyslot, and with it the salt; so what a power cut
 * leaves of the material is of use only together with a backup. The specification wipes first, but
 * a cut then leaves a dead keyslot that looks like a spare key. */
static int wipe_keyslot(const struct luks *luks, struct store *store,
                        const struct luks_keyslot *old, struct error *error)
{
    int64_t end = key_area_end(&luks->content, store, error);
    if (end < 0)
        return end;
    uint64_t start = MIN(old->offset_bytes, (uint64_t)end);
    int result = key_area_scramble(store, start, MIN(old->area_bytes, end - start), error)
                     ?: key_area_flush(store, error);
    return result < 0 ? error_prefix(error, "the old key no longer opens, but was not wiped") : 0;
}

/* Take a set of keyslots out of the header, and leave their material. */
static int forget(struct luks *luks, struct store *store, uint32_t keyslots, struct error *error)
{
    int result = 0;
    if (is_luks1(luks)) {
        for (uint32_t set = keyslots; set && result == 0; set &= set - 1)
            result = luks1_disable(luks, store, __builtin_ctz(set), error);
        return result;
    }
    struct draft draft = draft_from(luks);
    draft_unmark_recovery(&draft, luks, keyslots);
    for (uint32_t set = keyslots; set; set &= set - 1)
        draft_remove_keyslot(&draft, __builtin_ctz(set));
    return draft_commit(&draft, luks, store, error);
}

/* The new key waits in a spare keyslot while its own is rewritten. Exchanging the two keyslots'
 * places would be shorter, but other programs expect those in order. */
static int change_luks1(struct luks *luks, struct store *store, int number,
                        const struct luks_new_key *key, struct error *error)
{
    auto_free uint8_t *material = NULL;
    int spare = put_luks1(luks, store, UINT32_MAX, key, &material, error);
    if (spare < 0)
        return spare;
    struct luks_keyslot keyslot = *luks_keyslot(luks, spare);
    keyslot.offset_bytes = luks_keyslot(luks, number)->offset_bytes;
    int result = luks1_disable(luks, store, number, error)
                     ?: keyslot_write(&keyslot, material, store, key->passphrase, key->volume_key, error)
                     ?: luks1_enable(luks, store, number, &keyslot.kdf, error)
                     ?: luks_key_remove(luks, store, spare, error);
    if (result == 0)
        return 0;
    return error_set(error, -result,
                     "the new key works, but its move from keyslot %d to %d failed: %s" HINT
                     "the old key may work too; see what is left with: nbdcrypt key list %s",
                     spare, number, error->message, luks->words);
}

int luks_key_change(struct luks *luks, struct store *store, int number,
                    const struct luks_new_key *key, struct error *error)
{
    int result = luks_check_changeable(luks, error);
    if (result < 0)
        return result;
    if (!luks_keyslot(luks, number) || !luks_keyslot(luks, number)->opens_data)
        return error_set(error, EINVAL, "keyslot %d holds no key to the data", number);
    if (is_luks1(luks))
        return change_luks1(luks, store, number, key, error);
    struct luks_keyslot old = *luks_keyslot(luks, number);
    return put_luks2(luks, store, number, key, error) ?: wipe_keyslot(luks, store, &old, error);
}

int luks_key_remove(struct luks *luks, struct store *store, int number, struct error *error)
{
    int result = luks_check_changeable(luks, error);
    if (result < 0)
        return result;
    if (!luks_keyslot(luks, number))
        return error_set(error, EINVAL, "keyslot %d is not in use", number);
    struct luks_keyslot old = *luks_keyslot(luks, number);
    return forget(luks, store, bit(number), error) ?: wipe_keyslot(luks, store, &old, error);
}

/* All of the area goes, since an interrupted change may have left material anywhere in it. */
int luks_erase(struct luks *luks, struct store *store, struct error *error)
{
    int64_t end = luks_check_erasable(luks, error) ?: key_area_end(&luks->content, store, error);
    if (end < 0)
        return end;
    uint64_t start = MIN(key_area_start(luks), (uint64_t)end);
    auto_release(luks_free) struct luks *after = NULL;
    int result = forget(luks, store, luks->content.keyslot_set, error)
                     ?: key_area_destroy(store, start, end - start, error)
                     ?: luks_read(&after, store, error);
    if (result == 0 && (after->content.keyslot_set || luks_damage(after)))
        result = error_set(error, EIO, "the disk did not keep the new header");
    if (result == 0)
        return 0;
    return error_set(error, -result,
                     "the keys may not be gone: %s" HINT
                     "try again; if that fails too, destroy the disk",
                     error->message);
}

int luks_set_area_bytes(struct luks *luks, struct store *store, uint64_t area_bytes,
                        struct error *error)
{
    int result = is_luks1(luks) ? error_set(error, ENOTSUP, "a LUKS1 header records no size")
                                : luks_check_changeable(luks, error);
    if (result < 0)
        return result;
    struct draft draft = draft_from(luks);
    draft_set_area_bytes(&draft, area_bytes);
    return draft_commit(&draft, luks, store, error);
}
