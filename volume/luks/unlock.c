/* Which keyslots to try, in which order, and what to say when none opens. */
#include "volume/luks/keyslot.h"

static int try_keyslot(const struct luks *luks, struct store *store,
                       const struct luks_digest *digest, const struct secret *passphrase,
                       int number, struct secret **made, struct error *error)
{
    const struct luks_keyslot *keyslot = luks_keyslot(luks, number);
    auto_release(secret_free) struct secret *key = NULL;
    int result;
    if ((result = keyslot_check(keyslot, error)) < 0 ||
        (result = kdf_check(&digest->kdf, error)) < 0 ||
        (result = keyslot_open(keyslot, store, passphrase, &key, error)) < 0 ||
        (result = digest_verify(digest, key, error)) < 0)
        return result;
    *made = TAKE(key);
    return 0;
}

/* Fill order with the keyslots to try; returns how many. holders have the key. */
static int list_candidates(const struct luks *luks, uint32_t holders, uint32_t keyslots,
                           int order[LUKS_MAX_KEYSLOTS], struct error *error)
{
    if (__builtin_popcount(keyslots) == 1) {
        int wanted = __builtin_ctz(keyslots);
        const struct luks_keyslot *keyslot = luks_keyslot(luks, wanted);
        order[0] = wanted;
        if (holders & keyslots)
            return 1;
        return error_set(error, EINVAL,
                         "keyslot %d %s" HINT "see the keyslots with: nbdcrypt key list %s", wanted,
                         keyslot ? "holds no key to the data" : "is not in use", luks->words);
    }

    int count = 0;
    for (int priority = LUKS_PRIORITY_PREFER; priority > LUKS_PRIORITY_IGNORE; priority--) {
        for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++) {
            const struct luks_keyslot *keyslot = luks_keyslot(luks, number);
            if ((holders & keyslots & bit(number)) && (int)keyslot->priority == priority)
                order[count++] = number;
        }
    }
    if (count > 0)
        return count;
    if (holders)
        return error_set(error, EINVAL,
                         "every keyslot has the priority 'ignore'" HINT "name one by its number");
    return error_set(error, ENOKEY,
                     "no keyslot holds a key to the data" HINT
                     "restore a backup with: nbdcrypt header restore %s FILE",
                     luks->words);
}

int luks_check_keyslot(const struct luks *luks, int number, struct error *error)
{
    if (luks->content.unsupported[0])
        return luks_volume_spec(luks, true, &(struct volume_spec){ 0 }, error);
    uint32_t holders = luks->content.digests[luks->content.data_digest].keyslots;
    uint32_t keyslots = luks_keyslot_set(number);
    int order[LUKS_MAX_KEYSLOTS];
    return holders & keyslots ? 0 : list_candidates(luks, holders, keyslots, order, error);
}

/* Explain, in error, why a keyslot that might have opened was not tried. */
static int report_untried(const struct luks *luks, int result, int number, bool others_rejected,
                          struct error *error)
{
    error_prefix(error, "%skeyslot %d",
                 others_rejected ? "the key opens no keyslot that could be tried; " : "", number);
    if (result == -ENOMEM)
        return error_hint(error,
                          "free some memory or raise the limit; or, on a larger machine, make the "
                          "keyslot smaller: nbdcrypt key change %s --pbkdf-memory 65536",
                          luks->words);
    if (result == -ENOTSUP)
        return error_hint(error, "add a usual keyslot with: cryptsetup luksAddKey --keyslot-cipher "
                                 "aes-xts-plain64 --keyslot-key-size 512 --hash sha256 IMAGE");
    return error_hint(error, "use another key, or: nbdcrypt header restore %s FILE", luks->words);
}

int luks_unlock_digest(const struct luks *luks, struct store *store, int digest_number,
                       const struct secret *passphrase, uint32_t keyslots, struct secret **key,
                       struct error *error)
{
    const struct luks_digest *digest = &luks->content.digests[digest_number];
    int order[LUKS_MAX_KEYSLOTS];
    int count = list_candidates(luks, digest->keyslots, keyslots, order, error);
    if (count < 0)
        return count;

    int obstacle = 0, obstacle_number = 0;
    bool rejected = false;
    for (int i = 0; i < count; i++) {
        struct error attempt;
        int result = try_keyslot(luks, store, digest, passphrase, order[i], key, &attempt);
        if (result == 0)
            return order[i];
        if (result == -EKEYREJECTED) {
            rejected = true;
        } else if (obstacle == 0 || (result == -ENOMEM && obstacle != -ENOMEM)) {
            obstacle = result;
            obstacle_number = order[i];
            *error = attempt;
        }
    }
    if (obstacle)
        return report_untried(luks, obstacle, obstacle_number, rejected, error);
    if (__builtin_popcount(keyslots) == 1)
        return error_set(error, EKEYREJECTED, "wrong passphrase or key for keyslot %d", order[0]);
    return error_set(error, EKEYREJECTED, "wrong passphrase or key");
}

int luks_unlock(const struct luks *luks, struct store *store, const struct secret *passphrase,
                uint32_t keyslots, struct secret **key, struct error *error)
{
    if (luks->content.unsupported[0])
        return luks_volume_spec(luks, true, &(struct volume_spec){ 0 }, error);
    return luks_unlock_digest(luks, store, luks->content.data_digest, passphrase, keyslots, key,
                              error);
}
