/* The verbs that take a key: add, change, remove and test. Whatever can be refused is refused
 * before anyone types a passphrase, and the header is not locked while they do. */
#include "base/fd.h"
#include "daemon/header_lock.h"
#include "daemon/report.h"
#include "daemon/target.h"
#include "daemon/verb.h"
#include "volume/luks/backup.h"
#include "volume/luks/change.h"

#include <string.h>

static int blame_header(const struct target *target, int result, struct error *error)
{
    return result < 0 ? error_prefix(error, result, "%s", target->header_name) : result;
}

static int open_header(struct target **target, const struct options *options,
                       enum target_access access, struct error *error)
{
    int r;
    if ((r = target_open(target, options->operands[0], options, access, error)) < 0 ||
        (r = target_read_header(*target, options, error)) < 0)
        return r;
    if ((*target)->header_lock_fd >= 0)
        close(take_fd(&(*target)->header_lock_fd));
    const struct luks *luks = (*target)->luks;
    if (luks_damage(luks))
        report_warning("%s: %s", (*target)->header_name, luks_damage(luks));
    r = access == TARGET_HEADER ? luks_check_changeable(luks, error)
                                : luks_volume_spec(luks, true, &(*target)->spec, error);
    return blame_header(*target, r, error);
}

/* Take the lock and read the header again. relied_on is the set of keyslots that must be as they
 * were when the user made their choice. */
static int lock_header(struct target *target, const struct options *options, uint32_t relied_on,
                       struct error *error)
{
    int fd = options->header ? target->header_fd : target->fd;
    if (fd >= 0) {
        int lock = header_lock(fd, true, target->header_name, error);
        if (lock < 0)
            return lock;
        target->header_lock_fd = lock;
    }
    auto_release(luks_free) struct luks *before = TAKE(target->luks);
    int r = target_read_header(target, options, error);
    if (r < 0 || (luks_same_volume(before, target->luks) &&
                  !(luks_keyslots_not_in(before, target->luks) & relied_on)))
        return r;
    error_set(error, EBUSY, "another program changed the keys of %s meanwhile",
              target->header_name);
    return error_hint(error, -EBUSY, "nothing was changed; try again");
}

/* For the verbs where --key-slot names another keyslot than the one to open. */
static int unlock_any(struct target *target, const struct options *options, struct error *error)
{
    struct options any = *options;
    any.key_slot = LUKS_ANY_KEYSLOT;
    return target_unlock(target, &any, NULL, error);
}

/* The command line's source, keeping a copy of the passphrase that it gave last. */
struct old_key {
    struct passphrase_source source;
    struct passphrase_source usual;
    struct secret *passphrase;
};

static int old_key_get(struct passphrase_source *source, const char *volume_name,
                       struct secret **passphrase, struct error *error)
{
    struct old_key *old = (struct old_key *)source;
    int result = old->usual.get(&old->usual, volume_name, passphrase, error);
    if (result < 0)
        return result;
    secret_free(old->passphrase);
    old->passphrase = secret_copy((*passphrase)->data, (*passphrase)->bytes);
    return old->passphrase ? 0 : error_no_memory(error);
}

static struct old_key old_key_start(const struct options *options)
{
    struct passphrase_source usual = passphrase_source_default(options->key_file);
    return (struct old_key){ { old_key_get, usual.tries, usual.key_file }, usual, NULL };
}

static void old_key_end(struct old_key *old)
{
    secret_free(old->passphrase);
}

/* Whoever retires a key believes that it opens nothing afterwards. Each try takes seconds, so the
 * header is released first. */
static void warn_of_twins(struct target *target, const struct secret *passphrase)
{
    if (target->header_lock_fd >= 0)
        close(take_fd(&target->header_lock_fd));
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++) {
        const struct luks_keyslot *keyslot = luks_keyslot(target->luks, number);
        if (!keyslot || !keyslot->opens_data || number == target->keyslot)
            continue;
        auto_release(secret_free) struct secret *key = NULL;
        struct error error;
        int result = luks_unlock(target->luks, target->header, passphrase, number, &key, &error);
        secret_wipe_stack();
        if (result == -EKEYREJECTED || result == -EUCLEAN)
            continue;
        if (result < 0)
            report_warning("the old key may still open %s: cannot try %s", target->header_name,
                           error.message);
        else
            report_warning("the old key still opens keyslot %d of %s", number, target->header_name);
        report_hint("to remove it, give a key that stays to: nbdcrypt key remove %s --key-slot %d",
                    target->words, number);
    }
}

static bool is_standard_input(const char *path)
{
    return path && strcmp(path, "-") == 0;
}

static int check_new_key_options(const struct options *options, struct error *error)
{
    const char *new_file = options->new_key_file;
    if (is_standard_input(options->key_file) &&
        (new_file ? is_standard_input(new_file) : !isatty(STDIN_FILENO))) {
        error_set(error, EINVAL, "--key-file - takes all of standard input, and leaves no new key");
        return error_hint(error, -EINVAL, "give --new-key-file FILE, or pipe in two lines alone");
    }
    return kdf_request_check(&options->kdf, error);
}

static int open_for_new_key(struct target **target, const struct options *options,
                            struct error *error)
{
    const char *new_file = options->new_key_file;
    int r;
    if ((r = check_new_key_options(options, error)) < 0 ||
        (r = open_header(target, options, TARGET_HEADER, error)) < 0)
        return r;
    if (file_is_same((*target)->fd, new_file) || file_is_same((*target)->header_fd, new_file))
        return error_set(error, EINVAL, "a volume cannot be its own key file");
    return blame_header(*target, luks_check_room((*target)->luks, (*target)->header, error), error);
}

typedef int key_writer(struct luks *luks, struct store *store, int number,
                       const struct luks_new_key *key, struct error *error);

static int write_new_key(struct target *target, const struct options *options, key_writer *writer,
                         int number, struct error *error)
{
    auto_release(secret_free) struct secret *passphrase = NULL;
    int r = passphrase_read_new(options->new_key_file, target->name, &passphrase, error);
    if (r < 0 || (r = lock_header(target, options, UINT32_C(1) << target->keyslot, error)) < 0)
        return r;
    const struct luks_new_key key = { target->key, passphrase, options->kdf };
    return blame_header(target, writer(target->luks, target->header, number, &key, error), error);
}

static int add(const struct options *options, struct error *error)
{
    auto_release(target_free) struct target *target = NULL;
    int r = open_for_new_key(&target, options, error);
    if (r < 0)
        return r;
    if ((r = luks_pick_keyslot(target->luks, options->key_slot, error)) < 0)
        return blame_header(target, r, error);
    if ((r = unlock_any(target, options, error)) < 0 ||
        (r = write_new_key(target, options, luks_key_add, options->key_slot, error)) < 0)
        return r;
    report_line("Added the key to keyslot %d of %s", r, target->header_name);
    return 0;
}

static int change(const struct options *options, struct error *error)
{
    auto_release(target_free) struct target *target = NULL;
    __attribute__((cleanup(old_key_end))) struct old_key old = old_key_start(options);
    int r;
    if ((r = open_for_new_key(&target, options, error)) < 0 ||
        (r = target_unlock(target, options, &old.source, error)) < 0 ||
        (r = write_new_key(target, options, luks_key_change, target->keyslot, error)) < 0)
        return r;
    report_line("Changed the key in keyslot %d of %s", target->keyslot, target->header_name);
    warn_of_twins(target, old.passphrase);
    return 0;
}

/* Returns the number of the keyslot to remove. With --key-slot the user shows a key that stays, so
 * that a mistaken number cannot take the only one that they know. */
static int choose_victim(struct target *target, const struct options *options, struct old_key *old,
                         struct error *error)
{
    int number = options->key_slot;
    const struct luks_keyslot *keyslot = luks_keyslot(target->luks, number);
    if (number != LUKS_ANY_KEYSLOT && !keyslot) {
        error_set(error, EINVAL, "%s: keyslot %d is not in use", target->header_name, number);
        return error_hint(error, -EINVAL, "see the keyslots with: nbdcrypt key list %s",
                          target->words);
    }
    /* An erased keyslot is no spare key. */
    uint32_t whole = luks_survey_keys((struct luks_image){ target->luks, target->header }).whole;
    bool is_last = keyslot ? whole == UINT32_C(1) << number : __builtin_popcount(whole) == 1;
    bool wants_other = keyslot && !is_last;
    if (wants_other)
        luks_pass_over(target->luks, number);
    int r = wants_other ? unlock_any(target, options, error)
                        : target_unlock(target, options, &old->source, error);
    if (r == -EKEYREJECTED && wants_other && !error->hint[0])
        return error_hint(error, r, "with --key-slot, give the key of a keyslot that stays");
    if (r == 0 && is_last)
        r = report_confirm(options->force, error,
                           "keyslot %d holds the last key of %s; without it the data is lost",
                           target->keyslot, target->header_name);
    return r < 0 ? r : keyslot ? number : target->keyslot;
}

static int remove_key(const struct options *options, struct error *error)
{
    auto_release(target_free) struct target *target = NULL;
    __attribute__((cleanup(old_key_end))) struct old_key old = old_key_start(options);
    int r = open_header(&target, options, TARGET_HEADER, error);
    int number = r < 0 ? r : choose_victim(target, options, &old, error);
    if (number < 0)
        return number;
    if ((r = lock_header(target, options, UINT32_MAX, error)) < 0)
        return r;
    if ((r = luks_key_remove(target->luks, target->header, number, error)) < 0)
        return blame_header(target, r, error);
    report_line("Removed keyslot %d of %s", number, target->header_name);
    if (old.passphrase)
        warn_of_twins(target, old.passphrase);
    return 0;
}

static int test(const struct options *options, struct error *error)
{
    auto_release(target_free) struct target *target = NULL;
    int r;
    if ((r = open_header(&target, options, TARGET_INSPECT, error)) < 0 ||
        (r = target_unlock(target, options, NULL, error)) < 0)
        return r;
    report_line("The key opens keyslot %d of %s", target->keyslot, target->header_name);
    return 0;
}

const struct verb verb_key_add = {
    .name = "key add",
    .operands = "IMAGE",
    .summary = "add a passphrase or key file",
    .details = "Asks for a key that works, then for the new one. --key-slot places the new one.\n"
               "Example: nbdcrypt key add disk.img --new-key-file backup.key",
    .options = WITH_PLACE | WITH_KEY | WITH(NEW_KEY_FILE) | WITH_KDF,
    .run = add,
};

const struct verb verb_key_change = {
    .name = "key change",
    .operands = "IMAGE",
    .summary = "replace a passphrase or key file",
    .details = "Asks for the key to replace, then for the new one. The keyslot keeps its number.\n"
               "Header backups made earlier still open with the old key, and so does any other\n"
               "keyslot that has it; a warning names those.",
    .options = WITH_PLACE | WITH_KEY | WITH(NEW_KEY_FILE) | WITH_KDF,
    .run = change,
};

const struct verb verb_key_remove = {
    .name = "key remove",
    .operands = "IMAGE",
    .summary = "remove a passphrase or key file",
    .details = "Removes the key that you give. To remove one that you do not have, name it with\n"
               "--key-slot and give a key that stays. The last key needs confirmation or --force.",
    .options = WITH_PLACE | WITH_KEY | WITH(FORCE),
    .run = remove_key,
};

const struct verb verb_key_test = {
    .name = "key test",
    .operands = "IMAGE",
    .summary = "check a passphrase or key file",
    .details = "Says which keyslot the key opens, or exits with status 2. Changes nothing.",
    .options = WITH_PLACE | WITH_KEY,
    .run = test,
};
