/* The verbs that add, change, remove, erase and test keys. Whatever can be refused is refused
 * before anyone types a passphrase, and the header is not locked while they do. */
#include "base/fd.h"
#include "base/size.h"
#include "daemon/key/recovery.h"
#include "daemon/key/token.h"
#include "daemon/key/unlock.h"
#include "daemon/system/interrupt.h"
#include "daemon/system/report.h"
#include "daemon/system/terminal.h"
#include "daemon/verbs/verb.h"
#include "volume/luks/backup.h"
#include "volume/luks/change.h"

#include <string.h>

static int blame_header(const struct image *image, int result, struct error *error)
{
    return result < 0 ? error_prefix(error, "%s", image->header->name) : result;
}

typedef int header_check(const struct luks *luks, struct error *error);

static int check_openable(const struct luks *luks, struct error *error)
{
    return luks_volume_spec(luks, true, &(struct volume_spec){ 0 }, error);
}

static int open_header(struct image **image, const struct options *options,
                       enum image_access access, header_check *check, struct error *error)
{
    int result = verb_open_header(image, options, access, error);
    if (result < 0)
        return result;
    image_unlock_header(*image);
    const struct luks *luks = (*image)->luks;
    if (luks_damage(luks))
        report_warning("%s: %s", (*image)->header->name, luks_damage(luks));
    return blame_header(*image, check(luks, error), error);
}

/* Take the lock and read the header again. relied_on is the set of keyslots that must be as they
 * were when the user made their choice. */
static int lock_header(struct image *image, uint32_t relied_on, struct error *error)
{
    auto_release(luks_free) struct luks *before = NULL;
    int result = image_lock_header(image, &before, error);
    if (result < 0 || (luks_same_volume(before, image->luks) &&
                       !(luks_keyslots_not_in(before, image->luks) & relied_on)))
        return result;
    return error_set(error, EBUSY,
                     "another program changed the keys of %s meanwhile" HINT
                     "nothing was changed; try again",
                     image->header->name);
}

/* Changing or removing "the key that you give" must never hit a token's keyslot instead. */
static struct key_request own_key(const struct options *options)
{
    struct key_request request = options->key;
    request.wants_own_key = true;
    return request;
}

static int unlock(struct image *image, struct key_request request, struct secret **passphrase,
                  struct error *error)
{
    return key_unlock(image, &request, passphrase, error);
}

/* For the verbs where --key-slot names another keyslot than the one to open. */
static int unlock_any(struct image *image, struct key_request request, uint32_t passed_over,
                      struct error *error)
{
    request.keyslot = LUKS_ANY_KEYSLOT;
    request.passed_over = passed_over;
    return unlock(image, request, NULL, error);
}

/* Whoever retires a key believes that it opens nothing afterwards. Each try takes seconds, so the
 * header is released first. */
static void warn_of_twins(struct image *image, const struct secret *passphrase)
{
    image_unlock_header(image);
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++) {
        const struct luks_keyslot *keyslot = luks_keyslot(image->luks, number);
        if (!keyslot || !keyslot->opens_data || number == image->keyslot)
            continue;
        auto_release(secret_free) struct secret *key = NULL;
        struct error error;
        int result = luks_unlock(image->luks, image->header->store, passphrase,
                                 luks_keyslot_set(number), &key, &error);
        secret_wipe_stack();
        if (result == -EKEYREJECTED || result == -EUCLEAN)
            continue;
        if (result < 0)
            report_warning("the old key may still open %s: cannot try %s", image->header->name,
                           error.message);
        else
            report_warning("the old key still opens keyslot %d of %s", number, image->header->name);
        report_hint("to remove it, give a key that stays to: nbdcrypt key remove %s --key-slot %d",
                    image->words, number);
    }
}

static bool is_standard_input(const char *path)
{
    return path && strcmp(path, "-") == 0;
}

static int check_new_key_options(const struct options *options, struct error *error)
{
    const char *new_file = options->new_key.file;
    if (options->recovery && new_file)
        return error_set(error, EINVAL,
                         "--recovery makes the new key itself" HINT "leave out --new-key-file");
    if (options->recovery && file_is_same(STDOUT_FILENO, "/dev/null"))
        return error_set(error, EINVAL,
                         "the recovery key would be printed to nowhere" HINT
                         "send standard output to a terminal, a file or a printer");
    if (!options->recovery && is_standard_input(options->key.file) &&
        (new_file ? is_standard_input(new_file) : !isatty(STDIN_FILENO)))
        return error_set(error, EINVAL,
                         "--key-file - takes all of standard input, and leaves no new key" HINT
                         "give --new-key-file FILE, or pipe in two lines alone");
    return key_request_check(&options->new_key, error);
}

static int open_for_new_key(struct image **image, const struct options *options,
                            struct error *error)
{
    const char *new_file = options->new_key.file;
    struct kdf_request kdf = options->kdf;
    int result;
    if ((result = check_new_key_options(options, error)) < 0 ||
        (result = open_header(image, options, IMAGE_HEADER, luks_check_changeable, error)) < 0 ||
        (result = luks_fit_kdf((*image)->luks, &kdf, error)) < 0)
        return result;
    if (file_is_same((*image)->data.fd, new_file) || file_is_same((*image)->header->fd, new_file))
        return error_set(error, EINVAL, "a volume cannot be its own key file");
    return blame_header(*image, luks_check_room((*image)->luks, (*image)->header->store, error),
                        error);
}

typedef int key_writer(struct luks *luks, struct store *store, int number,
                       const struct luks_new_key *key, struct error *error);

static int write_new_key(struct image *image, const struct options *options, key_writer *writer,
                         int number, struct error *error)
{
    auto_release(secret_free) struct secret *passphrase = NULL;
    struct key_request request = options->new_key;
    request.file_flag = "--new-key-file";
    int result = key_read_new(&request, image->data.name, &passphrase, error);
    if (result < 0 || (result = lock_header(image, UINT32_C(1) << image->keyslot, error)) < 0)
        return result;
    const struct luks_new_key key = { image->key, passphrase, options->kdf, false };
    return blame_header(image, writer(image->luks, image->header->store, number, &key, error),
                        error);
}

/* Nobody guesses 256 bits, so by default they get the derivation that any machine can afford. */
static struct kdf_request recovery_kdf(struct kdf_request kdf)
{
    if (!kdf.type && !kdf.time_ms && !kdf.iterations && !kdf.memory_kib && !kdf.lanes) {
        kdf.type = "pbkdf2";
        kdf.iterations = KDF_MIN_PBKDF2_ITERATIONS;
    }
    return kdf;
}

/* The key is shown only once it works, and stays only if it was shown. */
static int write_recovery_key(struct image *image, const struct options *options,
                              struct error *error)
{
    auto_release(secret_free) struct secret *passphrase = recovery_new();
    if (!passphrase)
        return error_no_memory(error);
    struct store *store = image->header->store;
    const struct luks_new_key key = { image->key, passphrase, recovery_kdf(options->kdf), true };
    int number = luks_key_add(image->luks, store, options->key.keyslot, &key, error);
    if (number < 0)
        return blame_header(image, number, error);

    auto_release(secret_free) struct secret *found = NULL;
    struct error undoing;
    int result =
        luks_unlock(image->luks, store, passphrase, luks_keyslot_set(number), &found, error);
    if (result < 0)
        error_set(error, EIO, "the new keyslot does not open when read back: %s", error->message);
    else if (recovery_print(passphrase, error) == 0)
        return number;
    if (luks_key_remove(image->luks, store, number, &undoing) == 0)
        return error_hint(error, "no key was added; try again");
    return error_hint(error, "remove its keyslot with: nbdcrypt key remove %s --key-slot %d",
                      image->words, number);
}

static int add_recovery_key(struct image *image, const struct options *options, struct error *error)
{
    int result = lock_header(image, UINT32_C(1) << image->keyslot, error);
    if (result < 0)
        return result;
    interrupt_hold();
    if ((result = write_recovery_key(image, options, error)) >= 0)
        report_note("added this recovery key to keyslot %d of %s; keep it on paper, as it cannot "
                    "be shown again",
                    result, image->header->name);
    return interrupt_resume(MIN(result, 0), error);
}

static int add(const struct options *options, struct error *error)
{
    auto_release(image_free) struct image *image = NULL;
    int result = open_for_new_key(&image, options, error);
    if (result < 0)
        return result;
    if ((result = luks_pick_keyslot(image->luks, options->key.keyslot, error)) < 0)
        return blame_header(image, result, error);
    if ((result = unlock_any(image, options->key, 0, error)) < 0)
        return result;
    if (options->recovery)
        return add_recovery_key(image, options, error);
    if ((result = write_new_key(image, options, luks_key_add, options->key.keyslot, error)) < 0)
        return result;
    report_done("Added the key to keyslot %d of %s", result, image->header->name);
    return 0;
}

static void warn_of_tokens(const struct image *image)
{
    for (uint32_t set = token_keepers(image, image->keyslot); set; set &= set - 1)
        report_warning("token %d (%s) has the old key of keyslot %d, and will not open it with a "
                       "new one; bind it again afterwards",
                       __builtin_ctz(set), luks_token(image->luks, __builtin_ctz(set))->type,
                       image->keyslot);
}

static int change(const struct options *options, struct error *error)
{
    auto_release(image_free) struct image *image = NULL;
    auto_release(secret_free) struct secret *old = NULL;
    int result;
    if ((result = open_for_new_key(&image, options, error)) < 0 ||
        (result = unlock(image, own_key(options), &old, error)) < 0)
        return result;
    warn_of_tokens(image);
    if ((result = write_new_key(image, options, luks_key_change, image->keyslot, error)) < 0)
        return result;
    report_done("Changed the key in keyslot %d of %s", image->keyslot, image->header->name);
    warn_of_twins(image, old);
    return 0;
}

/* Returns the number of the keyslot to remove. With --key-slot the user shows a key that stays, so
 * that a mistaken number cannot take the only one that they know. */
static int choose_victim(struct image *image, const struct options *options, struct secret **old,
                         struct error *error)
{
    int number = options->key.keyslot;
    const struct luks_keyslot *keyslot = luks_keyslot(image->luks, number);
    if (number != LUKS_ANY_KEYSLOT && !keyslot)
        return error_set(error, EINVAL,
                         "%s: keyslot %d is not in use" HINT
                         "see the keyslots with: nbdcrypt key list %s",
                         image->header->name, number, image->words);
    /* An erased keyslot is no spare key. */
    uint32_t whole =
        luks_survey_keys((struct luks_image){ image->luks, image->header->store }).whole;
    bool is_last = keyslot ? whole == UINT32_C(1) << number : __builtin_popcount(whole) == 1;
    bool wants_other = keyslot && !is_last;
    int result = wants_other ? unlock_any(image, own_key(options), luks_keyslot_set(number), error)
                             : unlock(image, own_key(options), old, error);
    if (result == -EKEYREJECTED && wants_other && !error->hint[0])
        return error_hint(error, "with --key-slot, give the key of a keyslot that stays");
    if (result == 0 && is_last)
        result =
            terminal_confirm(options->force, error,
                             "keyslot %d holds the last key of %s; without it the data is lost",
                             image->keyslot, image->header->name);
    return result < 0 ? result : keyslot ? number : image->keyslot;
}

static void warn_if_only_tokens(const struct image *image)
{
    uint32_t whole =
        luks_survey_keys((struct luks_image){ image->luks, image->header->store }).whole;
    for (uint32_t set = whole; set; set &= set - 1)
        if (!token_keepers(image, __builtin_ctz(set)))
            return;
    if (!whole)
        return;
    report_warning("every key left in %s is a token's: without its server or device, the data is "
                   "lost",
                   image->header->name);
    report_hint("add a passphrase while the token works: nbdcrypt key add %s", image->words);
}

static int remove_key(const struct options *options, struct error *error)
{
    auto_release(image_free) struct image *image = NULL;
    auto_release(secret_free) struct secret *old = NULL;
    int result = open_header(&image, options, IMAGE_HEADER, luks_check_changeable, error);
    int number = result < 0 ? result : choose_victim(image, options, &old, error);
    if (number < 0)
        return number;
    if ((result = lock_header(image, UINT32_MAX, error)) < 0)
        return result;
    if ((result = luks_key_remove(image->luks, image->header->store, number, error)) < 0)
        return blame_header(image, result, error);
    report_done("Removed keyslot %d of %s", number, image->header->name);
    warn_if_only_tokens(image);
    if (old)
        warn_of_twins(image, old);
    return 0;
}

static int erase(const struct options *options, struct error *error)
{
    auto_release(image_free) struct image *image = NULL;
    int result;
    if ((result = open_header(&image, options, IMAGE_HEADER, luks_check_erasable, error)) < 0 ||
        (result = terminal_confirm(options->force, error,
                                   "erasing would destroy every key of %s (UUID %s); without a "
                                   "header backup its data is lost for good",
                                   image->header->name, luks_uuid(image->luks))) < 0 ||
        (result = lock_header(image, 0, error)) < 0 ||
        (result = place_bypass_cache(image->header, error)) < 0) /* to read back from the disk */
        return result;
    if ((result = luks_erase(image->luks, image->header->store, error)) < 0)
        return blame_header(image, result, error);
    report_done("Erased every keyslot of %s", image->header->name);
    report_note("a header backup still opens it, and if it is open it stays so until it is closed");
    return 0;
}

static int test(const struct options *options, struct error *error)
{
    auto_release(image_free) struct image *image = NULL;
    /* An empty pipe or file is a key that failed to arrive, and no token may pass for it. */
    struct key_request request =
        file_is_same(STDIN_FILENO, "/dev/null") ? options->key : own_key(options);
    int result, token = -1;
    request.last_token = &token;
    if ((result = open_header(&image, options, IMAGE_INSPECT, check_openable, error)) < 0 ||
        (result = unlock(image, request, NULL, error)) < 0)
        return result;
    if (token >= 0)
        report_done("Token %d opens keyslot %d of %s", token, image->keyslot, image->header->name);
    else
        report_done("The key opens keyslot %d of %s", image->keyslot, image->header->name);
    return 0;
}

const struct verb verb_key_add = {
    .name = "key add",
    .operands = "IMAGE",
    .summary = "add a passphrase or key file",
    .details = "Asks for a key that works, then for the new one. --key-slot places the new one.\n"
               "With --recovery it makes the new key, and prints only that.\n"
               "Example: nbdcrypt key add disk.img --new-key-file backup.key",
    .run = add,
};

const struct verb verb_key_change = {
    .name = "key change",
    .operands = "IMAGE",
    .summary = "replace a passphrase or key file",
    .details = "Asks for the key to replace, then for the new one. The keyslot keeps its number.\n"
               "Header backups made earlier still open with the old key, and so does any other\n"
               "keyslot that has it; a warning names those.",
    .run = change,
};

const struct verb verb_key_remove = {
    .name = "key remove",
    .operands = "IMAGE",
    .summary = "remove a passphrase or key file",
    .details = "Removes the key that you give. To remove one that you do not have, name it with\n"
               "--key-slot and give a key that stays. The last key needs confirmation or --force.",
    .run = remove_key,
};

const struct verb verb_key_erase = {
    .name = "key erase",
    .operands = "IMAGE",
    .summary = "destroy every key, and so the data",
    .details = "Needs no key, but confirmation or --force. Only a header backup undoes it.",
    .run = erase,
};

const struct verb verb_key_test = {
    .name = "key test",
    .operands = "IMAGE",
    .summary = "check a passphrase or key file",
    .details = "Says which keyslot the key opens, or exits with status 2. Changes nothing.\n"
               "With < /dev/null it checks the clevis tokens instead.",
    .run = test,
};
