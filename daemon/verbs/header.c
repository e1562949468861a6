#include "base/fd.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/image/probe.h"
#include "daemon/system/new_file.h"
#include "daemon/system/report.h"
#include "daemon/system/terminal.h"
#include "daemon/verbs/verb.h"
#include "io/file_store.h"
#include "io/lock.h"
#include "volume/luks/backup.h"
#include "volume/luks/conversion.h"

#include <string.h>

/* A store of zeroes in a new file, as large as a backup of this header. */
static int blank_backup(struct store **store, const struct luks *luks, int fd, const char *path,
                        struct error *error)
{
    if (ftruncate(fd, (off_t)luks_backup_bytes(luks)) < 0)
        return error_system(error, errno, "cannot write %s", path);
    return file_store_new(store, fd, NULL, error);
}

/* keys gets the backup's, as they read back. */
static int fill_backup(const struct image *image, int fd, const char *path, struct luks_keys *keys,
                       struct error *error)
{
    auto_release(store_free) struct store *store = NULL;
    int result = blank_backup(&store, image->luks, fd, path, error);
    if (result < 0)
        return result;
    if ((result = luks_backup((struct luks_image){ image->luks, image->header->store }, store,
                              error)) < 0)
        return error_prefix(error, "cannot back up %s to %s", image->header->name, path);
    const struct luks_image saved = { image->luks, store };
    *keys = luks_survey_keys(saved);
    if (!keys->whole)
        return error_set(error, EUCLEAN,
                         "cannot back up %s: %s, so the backup would open nothing" HINT
                         "put an earlier backup back with: nbdcrypt header restore %s FILE",
                         image->header->name,
                         keys->erased ? "every keyslot has been erased" : "it has no key",
                         image->words);
    struct error refusal;
    if (luks_restore_check(saved, image->header->store, &refusal) < 0)
        report_warning("nbdcrypt will not restore %s: %s", path, refusal.message);
    return 0;
}

static int backup(const struct options *options, struct error *error)
{
    const char *path = options->operands[1];
    auto_release(image_free) struct image *image = NULL;
    int result = verb_open_header(&image, options, IMAGE_INSPECT, error);
    if (result < 0)
        return result;
    /* Such a copy could be given to the run in its header's place, and would ruin the data. */
    if (luks_conversion(image->luks) && image->is_detached) {
        conversion_refuse(luks_conversion(image->luks)->mode, image->words, error);
        return error_prefix(error, "%s", image->header->name);
    }

    auto_clear(new_file_clear) struct new_file file = { 0 };
    if ((result = new_file_start(&file, path, false, error)) == -EEXIST)
        return error_set(error, EINVAL,
                         "%s exists, and a backup never overwrites a file" HINT
                         "choose another name, or remove it first",
                         path);
    struct luks_keys keys = { 0 };
    if (result < 0 || (result = fill_backup(image, file.fd, path, &keys, error)) < 0 ||
        (result = new_file_keep(&file, error)) < 0)
        return result;
    if (luks_damage(image->luks))
        report_warning("%s: %s; the backup has two sound ones", image->header->name,
                       luks_damage(image->luks));
    /* The other keys are worth having, but a script must not take this for a good backup. */
    if (keys.erased)
        return error_set(
            error, EUCLEAN,
            "%s is damaged: part of %s has been erased, so %s holds only the other keys" HINT
            "keep your earlier backups; restore one, or run: "
            "nbdcrypt key remove %s --key-slot %d",
            image->header->name, luks_keyslots_text(keys.erased).text, path, image->words,
            __builtin_ctz(keys.erased));
    report_done("Saved the header of %s in %s", image->header->name, path);
    return 0;
}

/* Restoring is asked for, so what it may well be meant to do stops only someone who can be asked
 * again. */
static int ask_or_warn(bool force, const char *loss, struct error *error)
{
    if (isatty(STDIN_FILENO) && !force)
        return terminal_confirm(false, error, "%s", loss);
    report_warning("%s", loss);
    return 0;
}

/* Where the header is unreadable, its keyslots may still be sound, in the backup's places. */
static uint32_t find_doubted(const struct image *image, struct luks_image saved)
{
    struct luks_image present = { image->luks ?: saved.luks, image->header->store };
    struct error ignored;
    bool same = image->luks ? luks_same_volume(image->luks, saved.luks)
                            : luks_remains_match(saved, image->header->store, &ignored) > 0;
    return same ? luks_keyslots_in_doubt(saved, present) : 0;
}

static int confirm_doubted(const struct image *image, uint32_t doubted, bool force,
                           struct error *error)
{
    char loss[sizeof error->message];
    snprintf(loss, sizeof loss,
             "%.512s and the backup differ in %s, so one of them is damaged%s; restoring keeps the "
             "backup's",
             image->header->name, luks_keyslots_text(doubted).text,
             image->luks ? "" : ", or that key has been changed since");
    return doubted ? ask_or_warn(force, loss, error) : 0;
}

static int confirm_lost(const struct image *image, struct luks_image saved, bool force,
                        struct error *error)
{
    char loss[sizeof error->message];
    int lost = __builtin_popcount(luks_keyslots_not_in(image->luks, saved.luks));
    snprintf(loss, sizeof loss, "restoring removes %d key%s of %.512s that the backup lacks", lost,
             lost == 1 ? "" : "s", image->header->name);
    return lost ? ask_or_warn(force, loss, error) : 0;
}

/* Even where the header is unreadable, the keyslots that it would overwrite may be the last. */
static int confirm_erased(const struct image *image, struct luks_image saved, bool force,
                          struct error *error)
{
    struct luks_keys keys = luks_survey_keys(saved);
    char loss[sizeof error->message];
    if (keys.erased)
        snprintf(loss, sizeof loss,
                 "the backup is damaged: part of %s has been erased, and restoring would do the "
                 "same to %.512s",
                 luks_keyslots_text(keys.erased).text, image->header->name);
    else if (!keys.whole)
        snprintf(loss, sizeof loss,
                 "the backup has no key, so after restoring nothing opens %.512s",
                 image->header->name);
    else
        return 0;
    return terminal_confirm_aloud(force, error, "%s", loss);
}

static int confirm_without_header(const struct image *image, struct luks_image saved, bool force,
                                  struct error *error)
{
    struct contents contents;
    int result = probe_signatures(image->header, &contents, error);
    if (result < 0)
        return terminal_confirm(force, error, "cannot tell what restoring would destroy on %s: %s",
                                image->header->name, error->message);
    if (contents.name[0] && !contents.is_luks)
        return terminal_confirm(force, error, "%s holds %s, which restoring would destroy",
                                image->header->name, contents.name);
    if (image->luks)
        return 0;
    if ((result = luks_remains_match(saved, image->header->store, error)) != 0)
        return result < 0 ? result : 0;
    bool misplaced = !image->is_detached && luks_summary(saved.luks)->spec.offset_bytes == 0;
    return terminal_confirm(force, error,
                            "nothing shows that the backup belongs to %s, whose start it would "
                            "overwrite%s",
                            image->header->name,
                            misplaced ? "; it is a detached header, which goes with --header" : "");
}

static int confirm_restore(struct image *image, struct luks_image saved, bool force,
                           struct error *error)
{
    int result = image_try_header(image, error);
    if (result == -ENOMEM)
        return result;
    /* A lone second copy speaks for the volume only if nothing has been built over it. */
    if (result < 0 || luks_start_is_foreign(image->luks)) {
        result = confirm_without_header(image, saved, force, error);
        if (result < 0 || !image->luks)
            return result;
    }
    if (luks_conversion(image->luks) && !force) {
        conversion_refuse(luks_conversion(image->luks)->mode, image->words, error);
        return error_prefix(error, "restoring would lose all that is converted of %s",
                            image->header->name);
    }
    if (luks_same_volume(image->luks, saved.luks))
        return confirm_lost(image, saved, force, error);
    bool same_uuid = strcmp(luks_uuid(image->luks), luks_uuid(saved.luks)) == 0;
    return terminal_confirm(
        force, error,
        "%s is a different volume from the backup's (UUID %s%s%s), and restoring "
        "would make its data unreadable",
        image->header->name, luks_uuid(image->luks),
        same_uuid ? ", but another key or layout" : ", not ",
        same_uuid ? "" : luks_uuid(saved.luks));
}

/* What follows the data's offset; 0 if the data is elsewhere, as when IMAGE is a detached header.
 */
static uint64_t measure_room(const struct image *image, const struct volume_spec *spec)
{
    uint64_t bytes = place_size(&image->data);
    bool is_elsewhere = !image->is_detached && spec->offset_bytes == 0;
    return is_elsewhere || bytes < spec->offset_bytes ? 0 : bytes - spec->offset_bytes;
}

/* A backup from before the volume grew would cut off the end of its filesystem. Sets *resized to
 * the header to restore in its place, if the present one knows better. */
static int keep_size(struct luks **resized, const struct image *image, const struct luks *saved,
                     struct error *error)
{
    const struct volume_spec *then = &luks_summary(saved)->spec;
    uint64_t room = measure_room(image, then);
    if (then->area_bytes == 0 || (room && room < then->area_bytes + then->sector_bytes))
        return 0;
    if (image->luks && luks_same_volume(image->luks, saved)) {
        uint64_t now = luks_summary(image->luks)->spec.area_bytes;
        if (now && now <= then->area_bytes)
            return 0;
        if (!room || now <= room)
            return luks_backup_resize(resized, saved, now, error);
    }
    report_warning("the backup limits the data of %s to %s, and it may have grown since",
                   image->data.name, size_text(then->area_bytes).text);
    if (room)
        report_hint("if so, before you mount it: nbdcrypt grow %s", image->words);
    return 0;
}

/* Only a key can tell which side is damaged, so the one that goes is saved first. */
static int save_displaced(const struct image *image, struct luks_image saved, uint32_t doubted,
                          const char *backup_path, struct error *error)
{
    char path[PATH_MAX];
    auto_clear(new_file_clear) struct new_file file = { 0 };
    auto_release(store_free) struct store *store = NULL;
    int result = -EEXIST;
    for (unsigned number = 1; result == -EEXIST && number < 100; number++) {
        snprintf(path, sizeof path, "%s.displaced-%u", backup_path, number);
        result = new_file_start(&file, path, false, error);
    }
    if (result == 0 && image->luks)
        result = fill_backup(image, file.fd, path, &(struct luks_keys){ 0 }, error);
    else if (result == 0 && (result = blank_backup(&store, saved.luks, file.fd, path, error)) == 0)
        result = luks_backup_from_remains(saved, image->header->store, doubted, store, error);
    if (result < 0 || (result = new_file_keep(&file, error)) < 0)
        return error_hint(error,
                          "nothing was changed; copy the backup to where the present header can be "
                          "saved beside it, or add --force to save nothing");
    report_hint("the present keyslots are saved in %s; restore that if a key from the backup's day "
                "no longer works, or else remove it",
                path);
    return 0;
}

static int restore(const struct options *options, struct error *error)
{
    const char *path = options->operands[1];
    auto_close int fd = disk_open(path, false, error);
    auto_release(store_free) struct store *store = NULL;
    auto_release(luks_free) struct luks *luks = NULL;
    int result = fd;
    if (result < 0 || (result = file_store_new(&store, fd, NULL, error)) < 0)
        return result;
    if ((result = luks_read(&luks, store, error)) < 0) {
        error_prefix(error, "cannot use %s as a backup", path);
        return result == -ENOMEM ? result
                                 : error_hint(error, "IMAGE comes first, and the backup second");
    }

    const struct luks_image saved = { luks, store };
    auto_release(image_free) struct image *image = NULL;
    if ((result = image_open(&image, &options->image, IMAGE_RESHAPE, error)) < 0)
        return result;
    if (file_is_same(image->header->fd, path))
        return error_set(error, EINVAL, "%s cannot be restored from itself", path);
    if ((result = luks_restore_check(saved, image->header->store, error)) < 0)
        return error_prefix(error, "cannot restore %s", image->header->name);
    auto_release(luks_free) struct luks *resized = NULL;
    if ((result = confirm_restore(image, saved, options->force, error)) < 0 ||
        (result = confirm_erased(image, saved, options->force, error)) < 0 ||
        (result = keep_size(&resized, image, luks, error)) < 0)
        return result;
    uint32_t doubted = find_doubted(image, saved);
    if ((result = confirm_doubted(image, doubted, options->force, error)) < 0 ||
        (doubted && !options->force &&
         (result = save_displaced(image, saved, doubted, path, error)) < 0))
        return result;
    const struct luks_image wanted = { resized ?: luks, store };
    if ((result = luks_restore(wanted, image->luks, image->header->store, error)) < 0) {
        error_prefix(error, "cannot restore %s", image->header->name);
        return error_hint(error, "keep %s: with --header it opens the volume as it is",
                          shell_word(path).text);
    }
    report_done("Restored the header of %s from %s", image->header->name, path);
    if (resized)
        report_note("the volume has grown since the backup was made, and keeps its size");
    return 0;
}

const struct verb verb_header_backup = {
    .name = "header backup",
    .operands = "IMAGE FILE",
    .summary = "save the header and keyslots in a new file",
    .details =
        "The format is cryptsetup's. Keep FILE on another disk, and keep it private: it opens\n"
        "the volume with today's keys even after they are changed or removed.",
    .run = backup,
};

const struct verb verb_header_restore = {
    .name = "header restore",
    .operands = "IMAGE FILE",
    .summary = "put a saved header back",
    .details = "The volume must be closed, and gets the keys that it had when FILE was made.\n"
               "Restoring an erased keyslot, or onto anything but the same volume, needs\n"
               "confirmation or --force. Where a keyslot differs from the backup's copy of it,\n"
               "the present header is first saved as FILE.displaced-N.",
    .run = restore,
};
