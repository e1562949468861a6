#include "base/fd.h"
#include "base/size.h"
#include "daemon/key/unlock.h"
#include "daemon/system/interrupt.h"
#include "daemon/system/report.h"
#include "daemon/system/terminal.h"
#include "daemon/verbs/convert.h"
#include "daemon/verbs/pairing.h"
#include "volume/luks/backup.h"

static int export_header(struct convert_task *task, struct store *store, void *context,
                         struct error *error)
{
    (void)context;
    return convert_export_header(&task->job, store, error);
}

static int confirm(const struct convert_task *task, struct error *error)
{
    const struct image *image = task->image;
    convert_warn(task);
    if (image->is_detached && image->spec.offset_bytes)
        report_warning("the plaintext stays where the data is, from byte %ju of %s on",
                       (uintmax_t)image->spec.offset_bytes, image->data.name);
    return terminal_confirm(
        task->options->force, error,
        "all %s of %s will be decrypted in place, for anyone to read; until the "
        "end its data is lost without %s, which is then of no more use",
        size_text(image_usable_bytes(image, &image->spec)).text, image->data.name,
        task->options->image.header);
}

static int begin_with_key(struct convert_task *task, struct error *error)
{
    interrupt_hold();
    if (convert_blame(task, convert_begin_decrypt(&task->job, error), error) == 0)
        return convert_finish(task, error);
    return error->hint[0] ? error->result : convert_hint_again(task, error);
}

static int begin(struct convert_task *task, struct error *error)
{
    struct image *image = task->image;
    int result = convert_check_volume(task, error) ?: confirm(task, error)
                     ?: key_unlock(image, &task->options->key, NULL, error)
                     ?: convert_blame(task, pairing_confirm(image, task->options->force, error), error);
    task->job.old_key = TAKE(image->key);
    if (result == 0 && !image->is_detached)
        result =
            convert_make_header(task, luks_backup_bytes(image->luks), export_header, NULL, error);
    return result ?: begin_with_key(task, error);
}

/* No digest vouches for this phase, so it is asked for again. */
static int carry_on_from_export(struct convert_task *task, struct error *error)
{
    const struct image *image = task->image;
    return convert_blame(task, pairing_check(image, error), error)
               ?: terminal_confirm(task->options->force, error,
                                   "the decryption of %s was interrupted, and will carry on; its "
                                   "data may already be lost without %s, so keep that",
                                   image->data.name, image->header->name)
               ?: convert_ask(task, convert_unlock, error) ?: begin_with_key(task, error);
}

/* The header has no key left, and describes plaintext. */
static bool is_spent(const struct image *image)
{
    const struct luks_summary *summary = luks_summary(image->luks);
    return image->is_detached && !summary->spec.cipher[0] && !summary->key_bytes &&
           !luks_keyslot(image->luks, 0);
}

/* A file that is longer than its header may hold something else. */
static int remove_header(const struct image *image, struct error *error)
{
    const struct place *header = image->header;
    if (header->kind != PLACE_FILE || header->bytes > luks_backup_bytes(image->luks)) {
        report_note("%s is left, but holds no key any more", header->name);
        return 0;
    }
    int result = unlink(header->path) < 0 ? -errno : file_sync_entry(header->path);
    return result < 0 ? error_system(error, result, "it is decrypted, but %s cannot be removed",
                                     header->name)
                      : 0;
}

static int convert(struct convert_task *task, struct error *error)
{
    if (!task->options->image.header)
        return error_set(error, EINVAL,
                         "decrypt needs --header FILE, to hold the header meanwhile" HINT
                         "name a new file on another disk");
    int result = convert_open_volume(task, error);
    if (result == -EMEDIUMTYPE && convert_header_is_new(task))
        return error_hint(error,
                          "check the path; an unfinished decryption needs the same --header");
    if (result == -EMEDIUMTYPE && task->image && task->image->is_detached)
        return error_hint(error, "give --header a file that does not exist yet");
    if (result < 0)
        return result;

    const struct conversion *conversion = luks_conversion(task->image->luks);
    if (conversion && conversion->phase == PHASE_EXPORTED)
        result = carry_on_from_export(task, error);
    else if (conversion)
        result = convert_resume(task, error);
    else if (!is_spent(task->image))
        result = begin(task, error);
    else
        return error_set(error, EEXIST,
                         "%s is left from a decryption that has finished" HINT
                         "it holds no key; remove it",
                         task->image->header->name);
    if (result < 0 ||
        (task->image->is_detached && (result = remove_header(task->image, error)) < 0))
        return result;
    report_done("Decrypted %s", task->image->data.name);
    return 0;
}

static int decrypt(const struct options *options, struct error *error)
{
    return convert_main(options, MODE_DECRYPT, convert, error);
}

const struct verb verb_decrypt = {
    .name = "decrypt",
    .operands = "IMAGE",
    .summary = "turn a volume back into a plain filesystem or image",
    .details =
        "Needs --header: a new file on another disk, or the volume's detached header. Until\n"
        "the end the data is lost without it; then its keys are wiped. After Ctrl-C or a power\n"
        "cut, the same command carries on.\n"
        "Example: nbdcrypt decrypt disk.img --header ~/disk.header",
    .run = decrypt,
};
