/* The verbs that take a key: add, change, remove and test. Whatever can be refused is refused
 * before anyone types a passphrase, and the header is not locked while they do. */
#include "base/fd.h"
#include "daemon/key/unlock.h"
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

static int open_header(struct image **image, const struct options *options,
                       enum image_access access, struct error *error)
{
    int result = verb_open_header(image, options, access, error);
    if (result < 0)
        return result;
    image_unlock_header(*image);
    const struct luks *luks = (*image)->luks;
    if (luks_damage(luks))
        report_warning("%s: %s", (*image)->header->name, luks_damage(luks));
    result = access == IMAGE_HEADER
                 ? luks_check_changeable(luks, error)
                 : luks_volume_spec(luks, true, &(struct volume_spec){ 0 }, error);
    return blame_header(*image, result, error);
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

/* For the verbs where --key-slot names another keyslot than the one to open. */
static int unlock_any(struct image *image, const struct options *options, uint32_t passed_over,
                      struct error *error)
{
    struct key_request any = options->key;
    any.keyslot = LUKS_ANY_KEYSLOT;
    any.passed_over = passed_over;
    return key_unlock(image, &any, NULL, error);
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
    const char *new_file = options->new_key_file;
    if (is_standard_input(options->key.file) &&
        (new_file ? is_standard_input(new_file) : !isatty(STDIN_FILENO)))
        return error_set(error, EINVAL,
                         "--key-file - takes all of standard input, and leaves no new key" HINT
                         "give --new-key-file FILE, or pipe in two lines alone");
    return kdf_request_check(&options->kdf, error);
}

static int open_for_new_key(struct image **image, const struct options *options,
                            struct error *error)
{
    const char *new_file = options->new_key_file;
    int result;
    if ((result = check_new_key_options(options, error)) < 0 ||
        (result = open_header(image, options, IMAGE_HEADER, error)) < 0)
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
    int result = key_read_new(options->new_key_file, image->data.name, &passphrase, error);
    if (result < 0 || (result = lock_header(image, UINT32_C(1) << image->keyslot, error)) < 0)
        return result;
    const struct luks_new_key key = { image->key, passphrase, options->kdf };
    return blame_header(image, writer(image->luks, image->header->store, number, &key, error),
                        error);
}

static int add(const struct options *options, struct error *error)
{
    auto_release(image_free) struct image *image = NULL;
    int result = open_for_new_key(&image, options, error);
    if (result < 0)
        return result;
    if ((result = luks_pick_keyslot(image->luks, options->key.keyslot, error)) < 0)
        return blame_header(image, result, error);
    if ((result = unlock_any(image, options, 0, error)) < 0 ||
        (result = write_new_key(image, options, luks_key_add, options->key.keyslot, error)) < 0)
        return result;
    report_line("Added the key to keyslot %d of %s", result, image->header->name);
    return 0;
}

static int change(const struct options *options, struct error *error)
{
    auto_release(image_free) struct image *image = NULL;
    auto_release(secret_free) struct secret *old = NULL;
    int result;
    if ((result = open_for_new_key(&image, options, error)) < 0 ||
        (result = key_unlock(image, &options->key, &old, error)) < 0 ||
        (result = write_new_key(image, options, luks_key_change, image->keyslot, error)) < 0)
        return result;
    report_line("Changed the key in keyslot %d of %s", image->keyslot, image->header->name);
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
    int result = wants_other ? unlock_any(image, options, luks_keyslot_set(number), error)
                             : key_unlock(image, &options->key, old, error);
    if (result == -EKEYREJECTED && wants_other && !error->hint[0])
        return error_hint(error, "with --key-slot, give the key of a keyslot that stays");
    if (result == 0 && is_last)
        result =
            terminal_confirm(options->force, error,
                             "keyslot %d holds the last key of %s; without it the data is lost",
                             image->keyslot, image->header->name);
    return result < 0 ? result : keyslot ? number : image->keyslot;
}

static int remove_key(const struct options *options, struct error *error)
{
    auto_release(image_free) struct image *image = NULL;
    auto_release(secret_free) struct secret *old = NULL;
    int result = open_header(&image, options, IMAGE_HEADER, error);
    int number = result < 0 ? result : choose_victim(image, options, &old, error);
    if (number < 0)
        return number;
    if ((result = lock_header(image, UINT32_MAX, error)) < 0)
        return result;
    if ((result = luks_key_remove(image->luks, image->header->store, number, error)) < 0)
        return blame_header(image, result, error);
    report_line("Removed keyslot %d of %s", number, image->header->name);
    if (old)
        warn_of_twins(image, old);
    return 0;
}

static int test(const struct options *options, struct error *error)
{
    auto_release(image_free) struct image *image = NULL;
    int result;
    if ((result = open_header(&image, options, IMAGE_INSPECT, error)) < 0 ||
        (result = key_unlock(image, &options->key, NULL, error)) < 0)
        return result;
    report_line("The key opens keyslot %d of %s", image->keyslot, image->header->name);
    return 0;
}

const struct verb verb_key_add = {
    .name = "key add",
    .operands = "IMAGE",
    .summary = "add a passphrase or key file",
    .details = "Asks for a key that works, then for the new one. --key-slot places the new one.\n"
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

const struct verb verb_key_test = {
    .name = "key test",
    .operands = "IMAGE",
    .summary = "check a passphrase or key file",
    .details = "Says which keyslot the key opens, or exits with status 2. Changes nothing.",
    .run = test,
};
