#include "volume/luks/change.h"

#include "volume/luks/copies.h"
#include "volume/luks/key_area.h"
#include "volume/luks/keyslot.h"
#include "volume/luks/metadata_write.h"

int luks_check_changeable(const struct luks *luks, struct error *error)
{
    if (luks->content.summary.version == 1)
        return error_set(error, ENOTSUP,
                         "changing a LUKS1 header is not supported" HINT
                         "use cryptsetup, or first run: cryptsetup convert --type luks2 IMAGE");
    /* A header whose data starts inside it is refused even if it is detached, as cryptsetup does:
     * were it not, writing a keyslot could hit the data. */
    struct volume_spec spec;
    return luks_volume_spec(luks, luks->content.summary.spec.offset_bytes == 0, &spec, error);
}

static int place_keyslot(const struct luks *luks, struct store *store, struct luks_keyslot *keyslot,
                         struct error *error)
{
    int result = luks_check_changeable(luks, error);
    if (result < 0)
        return result;
    int64_t end = key_area_end(&luks->content, store, error);
    if (end < 0)
        return end;
    *keyslot = keyslot_new(luks->content.summary.key_bytes);
    keyslot->offset_bytes =
        key_area_next_free(&luks->content, 2 * luks->copy_bytes, keyslot->area_bytes);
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
    struct luks_keyslot keyslot;
    return place_keyslot(luks, store, &keyslot, error);
}

int luks_pick_keyslot(const struct luks *luks, int wanted, struct error *error)
{
    if (wanted < LUKS_ANY_KEYSLOT || wanted >= LUKS_MAX_KEYSLOTS)
        return error_set(error, EINVAL, "the keyslot must be from 0 to %d", LUKS_MAX_KEYSLOTS - 1);
    if (luks_keyslot(luks, wanted))
        return error_set(error, EINVAL,
                         "keyslot %d is in use" HINT
                         "choose another, or use: nbdcrypt key change %s",
                         wanted, luks->words);
    for (int number = MAX(wanted, 0); number < LUKS_MAX_KEYSLOTS; number++)
        if (!luks_keyslot(luks, number))
            return number;
    return error_set(error, ENOSPC, "all %d keyslots are in use" HINT "remove a key first",
                     LUKS_MAX_KEYSLOTS);
}

int luks_key_count(const struct luks *luks)
{
    int digest = luks->content.data_digest;
    return digest < 0 ? 0 : __builtin_popcount(luks->content.digests[digest].keyslots);
}

static int put_keyslot(struct luks *luks, struct store *store, int number,
                       const struct luks_new_key *key, struct error *error)
{
    int digest = luks->content.data_digest;
    struct luks_keyslot keyslot;
    auto_free uint8_t *material = NULL;
    int result;
    if ((result = place_keyslot(luks, store, &keyslot, error)) < 0 ||
        (result = digest_verify(&luks->content.digests[digest], key->volume_key, error)) < 0 ||
        (result = keyslot_seal(&keyslot, &key->kdf, key->volume_key, key->passphrase, &material,
                               error)) < 0)
        return result;

    auto_release(luks_free) struct luks *next = NULL;
    struct draft draft = draft_from(luks);
    draft_set_keyslot(&draft, number, &keyslot, digest);
    if ((result = draft_finish(&draft, luks, &next, error)) < 0)
        return result;
    result = luks_keyslot(luks, number)
                 ? keyslot_write(&keyslot, material, store, key->passphrase, key->volume_key, error)
                 : key_area_write(store, material, keyslot.area_bytes, keyslot.offset_bytes, error);
    return result ?: luks2_commit(luks, next, store, error);
}

int luks_key_add(struct luks *luks, struct store *store, int wanted, const struct luks_new_key *key,
                 struct error *error)
{
    int number = luks_pick_keyslot(luks, wanted, error);
    if (number < 0)
        return number;
    int result = put_keyslot(luks, store, number, key, error);
    return result < 0 ? result : number;
}

/* Runs once both copies have forgotten the keyslot, and with it the salt; so what a power cut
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

int luks_key_change(struct luks *luks, struct store *store, int number,
                    const struct luks_new_key *key, struct error *error)
{
    if (!luks_keyslot(luks, number) || !luks_keyslot(luks, number)->opens_data)
        return error_set(error, EINVAL, "keyslot %d holds no key to the data", number);
    struct luks_keyslot old = *luks_keyslot(luks, number);
    int result = put_keyslot(luks, store, number, key, error);
    return result < 0 ? result : wipe_keyslot(luks, store, &old, error);
}

int luks_key_remove(struct luks *luks, struct store *store, int number, struct error *error)
{
    int result = luks_check_changeable(luks, error);
    if (result < 0)
        return result;
    if (!luks_keyslot(luks, number))
        return error_set(error, EINVAL, "keyslot %d is not in use", number);
    struct luks_keyslot old = *luks_keyslot(luks, number);
    struct draft draft = draft_from(luks);
    draft_remove_keyslot(&draft, number);
    result = draft_commit(&draft, luks, store, error);
    return result < 0 ? result : wipe_keyslot(luks, store, &old, error);
}

int luks_set_area_bytes(struct luks *luks, struct store *store, uint64_t area_bytes,
                        struct error *error)
{
    int result = luks_check_changeable(luks, error);
    if (result < 0)
        return result;
    struct draft draft = draft_from(luks);
    draft_set_area_bytes(&draft, area_bytes);
    return draft_commit(&draft, luks, store, error);
}
