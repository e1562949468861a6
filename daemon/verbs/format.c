#include "base/fd.h"
#include "base/path.h"
#include "base/progress.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/attach/registry.h"
#include "daemon/image/address.h"
#include "daemon/image/probe.h"
#include "daemon/image/space.h"
#include "daemon/system/interrupt.h"
#include "daemon/system/new_file.h"
#include "daemon/system/report.h"
#include "daemon/system/terminal.h"
#include "daemon/verbs/mkfs.h"
#include "daemon/verbs/verb.h"
#include "volume/auth/auth.h"
#include "volume/cipher_spec.h"
#include "volume/volume.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

/* Both copies of a new header's metadata. */
#define METADATA_BYTES (32 * KIB)

/* What is going to be written, worked out before anything is touched. */
struct format_plan {
    struct cipher_spec cipher;
    struct luks_format_request request;
    size_t key_bytes;
    uint64_t area_bytes; /* even where the header says "to the end" */
    uint64_t usable_bytes;
    uint64_t store_bytes; /* the size that the file or disk has afterwards */
};

struct format_task {
    const struct options *options;
    struct format_plan plan;
    struct mkfs_plan filesystem;
    struct new_file new_image, new_header; /* unless they exist already */
    struct image *image;                   /* open on their drafts, where there are any */
    struct contents contents;
    struct volume_spec spec;
    struct secret *key;
};

static int choose_cipher(struct cipher_spec *cipher, const struct options *options,
                         struct error *error)
{
    const char *usual = options->authenticated ? aead_at(0)->name : cipher_spec_name_at(0);
    if (cipher_spec_parse_new(cipher, options->image.encryption.cipher ?: usual, error) < 0)
        return error_as(error, EINVAL);
    if (!options->authenticated || cipher->kind == CIPHER_AUTHENTICATED)
        return 0;
    return error_set(error, EINVAL,
                     "%s does not authenticate data" HINT
                     "leave out --cipher, or choose adiantum-ae, riv or otr",
                     cipher->name);
}

/* Check the options, and fill in all that does not depend on the disk. */
static int plan_start(struct format_plan *plan, const struct options *options, struct error *error)
{
    const struct encryption *wanted = &options->image.encryption;
    if (image_request_is_plain(&options->image))
        return error_set(error, EINVAL,
                         "plain mode has no header, so there is nothing to format" HINT
                         "make a file with truncate, and use it with --type plain");
    if (options->image.type && strcmp(options->image.type, "luks1") == 0)
        return error_set(error, EINVAL, "new volumes are LUKS2, never LUKS1");
    if (options_size_is_relative(options))
        return error_set(error, EINVAL,
                         "a new volume has no size to add to" HINT
                         "leave out the +, or enlarge a volume with nbdcrypt grow");
    if (options->allocate && options->image.allow_discards)
        return error_set(error, EINVAL,
                         "--allow-discards would give back the space that --allocate reserves" HINT
                         "choose one of them");
    int result = choose_cipher(&plan->cipher, options, error);
    if (result < 0)
        return result;

    struct volume_spec *spec = &plan->request.spec;
    memcpy(spec->cipher, plan->cipher.luks_name, sizeof spec->cipher);
    spec->sector_bytes = wanted->sector_bytes ?: VOLUME_MAX_SECTOR_BYTES;
    spec->allow_discards = options->image.allow_discards;
    uint64_t least_offset = options->image.header ? 0 : LUKS_DEFAULT_HEADER_BYTES;
    spec->offset_bytes = wanted->offset_sectors ? wanted->offset_sectors * 512 : least_offset;
    if (spec->offset_bytes < least_offset || spec->offset_bytes % VOLUME_MAX_SECTOR_BYTES != 0)
        return error_set(error, EINVAL, "--offset must be a multiple of 8, and at least %u",
                         (unsigned)(least_offset / 512));
    plan->request.label = options->label;
    plan->request.keyslot = options->key.keyslot;
    plan->request.kdf = options->kdf;
    plan->key_bytes = wanted->key_bits ? wanted->key_bits / 8 : plan->cipher.key_bytes;

    plan->usable_bytes = round_up(options->size_bytes, spec->sector_bytes);
    int64_t area_bytes =
        plan->usable_bytes ? volume_spec_area_bytes(spec, plan->usable_bytes, error) : 0;
    if (area_bytes < 0)
        return (int)area_bytes;
    plan->area_bytes = area_bytes;
    if (cipher_spec_check_key(&plan->cipher, plan->key_bytes, error) < 0) {
        error_as(error, EINVAL);
        return error_hint(error, "leave out --key-size");
    }
    return luks_format_check(&plan->request, error);
}

static int plan_fit(struct format_plan *plan, const struct place *data, struct error *error)
{
    struct volume_spec *spec = &plan->request.spec;
    uint64_t store_bytes = data->bytes;
    bool resizable = place_is_resizable(data);
    if (resizable)
        store_bytes = plan->area_bytes ? spec->offset_bytes + plan->area_bytes
                                       : round_up(store_bytes, spec->sector_bytes);
    uint64_t room = store_bytes - MIN(store_bytes, spec->offset_bytes);
    uint64_t needed =
        plan->area_bytes ?: (uint64_t)volume_spec_area_bytes(spec, spec->sector_bytes, error);
    if (room < needed)
        return error_set(error, ENOSPC,
                         "it is too small: it has %s, and the volume needs %s%s" HINT "%s",
                         size_text(store_bytes).text, plan->area_bytes ? "" : "more than ",
                         size_text(spec->offset_bytes + needed).text,
                         resizable          ? "give the usable size with --size, and the file grows"
                         : plan->area_bytes ? "leave out --size to use all of it"
                                            : "use a larger disk, or keep the header apart with "
                                              "--header FILE");
    if (plan->area_bytes == 0) {
        plan->area_bytes = round_down(room, spec->sector_bytes);
        plan->usable_bytes = volume_spec_usable_bytes(spec, plan->area_bytes);
    }
    spec->area_bytes = plan->area_bytes == room ? 0 : plan->area_bytes;
    plan->store_bytes = store_bytes;
    return 0;
}

/* Without --size, a file grows to hold the directory of --from. */
static void plan_for_source(struct format_plan *plan, const struct source *source,
                            const struct place *data)
{
    const struct volume_spec *spec = &plan->request.spec;
    if (!source->path || plan->area_bytes || !place_is_resizable(data))
        return;
    uint64_t usable_bytes = source_fitting_bytes(source);
    int64_t area_bytes = volume_spec_area_bytes(spec, usable_bytes, &(struct error){ 0 });
    if (area_bytes > 0 && data->bytes < spec->offset_bytes + area_bytes) {
        plan->usable_bytes = usable_bytes;
        plan->area_bytes = area_bytes;
    }
}

static void close_files(struct format_task *task)
{
    image_free(TAKE(task->image));
    new_file_clear(&task->new_image);
    new_file_clear(&task->new_header);
}

static void task_clear(struct format_task *task)
{
    close_files(task);
    secret_free(task->key);
}

static bool is_missing(const char *path)
{
    struct stat status;
    return path && !address_is(path) && lstat(path, &status) < 0 && errno == ENOENT;
}

/* For files that do not exist yet. */
static bool is_same_place(const char *a, const char *b)
{
    auto_free char *a_copy = strdup(a), *b_copy = strdup(b);
    if (!a_copy || !b_copy || strcmp(basename(a_copy), basename(b_copy)) != 0)
        return false;
    auto_close int directory = open(dirname(a_copy), O_PATH | O_CLOEXEC);
    return file_is_same(directory, dirname(b_copy));
}

static int create(struct new_file *file, const char *path, struct error *error)
{
    /* A mistyped device name would fill memory with an image that the next boot forgets. */
    if (path_is_for_devices(path))
        return error_set(error, ENOENT, "there is no device %s" HINT "lsblk lists the disks", path);
    int result = new_file_start(file, path, false, error);
    if (result < 0)
        error_hint(error, "check that its directory exists, and that you may write there");
    return result;
}

static int create_image(struct format_task *task, struct secret **passphrase, struct error *error)
{
    const struct options *options = task->options;
    const char *image = options->image.name;
    if (options->image.partition)
        return error_set(error, ENXIO,
                         "%s does not exist, so it has no partition %u" HINT
                         "check the path, or leave out --partition",
                         image, options->image.partition);
    if (!options->size_bytes && !options->from) {
        auto_free char *words = image_words(image, 0, options->image.header);
        return error_set(error, EINVAL,
                         "%s does not exist, and no size was given" HINT
                         "to create it: nbdcrypt format %s --size 1G",
                         image, words ?: "IMAGE");
    }
    if (options->image.header && is_same_place(options->image.header, image))
        return error_set(error, EINVAL, "the image and --header must be different files");
    return key_read_new(&options->key, image, passphrase, error)
               ?: create(&task->new_image, image, error);
}

static int open_image(struct format_task *task, struct error *error)
{
    struct image_request request = task->options->image;
    int result = is_missing(request.header) ? create(&task->new_header, request.header, error) : 0;
    request.draft = task->new_image.path ? task->new_image.draft : NULL;
    request.header_draft = task->new_header.path ? task->new_header.draft : NULL;
    return result ?: image_open(&task->image, &request, IMAGE_RESHAPE, error);
}

static int confirm_loss(const struct format_task *task, const struct place *place,
                        struct contents *contents, struct error *error)
{
    if (probe_contents(place, contents, error) < 0)
        return error_prefix(error, "cannot format %s", place->name);
    if (!contents->name[0])
        return 0;
    return terminal_confirm(task->options->force, error,
                            "%s holds %s, which formatting would destroy", place->name,
                            contents->name);
}

/* Look at what is there, and get the user's consent to lose it. */
static int survey(struct format_task *task, struct error *error)
{
    const struct options *options = task->options;
    struct image *image = task->image;
    if (file_is_same(image->data.fd, options->image.header) ||
        key_is_in(image->data.fd, options->key.file) ||
        key_is_in(image->header->fd, options->key.file))
        return error_set(error, EINVAL,
                         "the image, --header and --key-file must be different files");
    plan_for_source(&task->plan, &task->filesystem.source, &image->data);
    if (plan_fit(&task->plan, &image->data, error) < 0 ||
        mkfs_check_size(&task->filesystem, task->plan.usable_bytes, error) < 0 ||
        (options->allocate && space_check(&image->data, error) < 0))
        return error_prefix(error, "cannot format %s", image->data.name);
    int result = confirm_loss(task, &image->data, &task->contents, error);
    return result < 0 || !image->is_detached
               ? result
               : confirm_loss(task, image->header, &(struct contents){ 0 }, error);
}

/* Also runs in a signal's handler. */
static void shorten(void *context)
{
    struct image *image = context;
    place_shorten(&image->data, false);
    place_shorten(image->header, false);
}

/* Its size may have changed while the user was asked. */
static int lengthen(struct place *place, uint64_t bytes, struct error *error)
{
    int64_t now_bytes = store_size(place->store);
    if (!place_is_resizable(place) || now_bytes < 0 || (uint64_t)now_bytes >= bytes)
        return place_measure(place, error);
    int result = place_resize(place, bytes, false, error);
    return result < 0 ? error_prefix(error, "cannot format %s", place->name) : 0;
}

static int reserve(const struct format_task *task, struct error *error)
{
    uint64_t bytes = task->plan.request.spec.offset_bytes + task->plan.area_bytes;
    return task->options->allocate ? space_reserve(&task->image->data, bytes, error) : 0;
}

/* Old signatures outside the new header would make the disk look like two things at once. */
static int clear_remains(struct format_task *task, struct error *error)
{
    static const uint8_t zeroes[512];
    struct image *image = task->image;
    uint64_t header_bytes = task->options->image.header ? 0 : LUKS_DEFAULT_HEADER_BYTES;
    int result = 0;
    for (size_t i = 0; i < task->contents.signature_count && result == 0; i++)
        if (task->contents.signatures[i].offset >= header_bytes)
            result = store_write(image->data.store, zeroes,
                                 MIN(task->contents.signatures[i].bytes, sizeof zeroes),
                                 task->contents.signatures[i].offset);
    if (result == 0 && place_size(&image->data) > task->plan.store_bytes &&
        place_resize(&image->data, task->plan.store_bytes, false, error) < 0)
        return error->result;
    if (result < 0 || (result = store_flush(image->data.store)) < 0)
        return error_system(error, result, "cannot write");
    return 0;
}

/* Sets *began once anything has been overwritten. From then on, signals are held. */
static int write_volume(struct format_task *task, const struct secret *passphrase, bool *began,
                        struct error *error)
{
    struct image *image = task->image;
    const struct format_plan *plan = &task->plan;
    bool authenticated = plan->cipher.kind == CIPHER_AUTHENTICATED;
    task->spec = plan->request.spec;
    task->spec.area_bytes = plan->area_bytes;
    task->key = authenticated ? auth_key_new() : secret_random(plan->key_bytes);
    if (!task->key)
        return error_no_memory(error);
    struct interruptible header = interruptible_over(image->header->store);
    int result = luks_format(&header.base.store, &plan->request, task->key, passphrase, error);
    *began = header.written;
    if (result == 0 && (result = clear_remains(task, error)) == 0 && authenticated) {
        struct interruptible data = interruptible_over(image->data.store);
        struct progress_bar bar = progress_bar_start("formatting");
        result = auth_format(&data.base.store, &task->spec, task->key, &bar.progress, error);
        progress_bar_erase(&bar);
    }
    if (result == 0)
        result = image_adopt(image, &task->spec, task->key, error);
    return result == -ECANCELED ? error_set(error, ECANCELED, "interrupted") : result;
}

/* The header goes first, so that an image never appears without it. */
static int keep_new_files(struct format_task *task, struct error *error)
{
    struct new_file *image = &task->new_image, *header = &task->new_header;
    int result = header->path ? new_file_keep(header, error) : 0;
    if (result == 0 && image->path)
        result = new_file_keep(image, error);
    if (result < 0 && image->appeared)
        unlink(image->path);
    if (result < 0 && header->appeared)
        unlink(header->path);
    return result;
}

/* A header over half a layout would pass for a volume until someone tried to open it. */
static void abandon(struct format_task *task, struct error *error)
{
    static const uint8_t zeroes[METADATA_BYTES];
    struct store *header = task->image->header->store;
    if (store_write(header, zeroes, sizeof zeroes, 0) == 0)
        store_flush(header);
    bool is_new = task->new_image.path && (task->new_header.path || !task->image->is_detached);
    if (!is_new)
        error_hint(error, "%s is partly overwritten, and is not a usable volume; format it again",
                   task->new_image.path ? task->image->header->name : task->image->data.name);
}

static int make_volume(struct format_task *task, const struct secret *passphrase,
                       struct error *error)
{
    struct image *image = task->image;
    struct interrupt_undo undo = { .run = shorten, .context = image };
    interrupt_undo_add(&undo);
    bool began = false;
    int result = lengthen(&image->data, task->plan.store_bytes, error);
    if (result == 0 && image->is_detached)
        result = lengthen(image->header, LUKS_DEFAULT_HEADER_BYTES, error);
    if (result == 0 &&
        (result = reserve(task, error) ?: write_volume(task, passphrase, &began, error)) < 0)
        error_prefix(error, "cannot format %s", task->image->data.name);
    if (result == 0)
        result = keep_new_files(task, error);
    if (result < 0 && began)
        abandon(task, error);
    if (result < 0)
        shorten(image);
    interrupt_undo_remove(&undo);
    return result;
}

static int make_filesystem(struct format_task *task, struct error *error)
{
    const struct options *options = task->options;
    int result = 0;
    /* A draft's lock need not follow it to its name, so new files are opened afresh. */
    if (task->new_image.path || task->new_header.path) {
        close_files(task);
        result = image_open(&task->image, &options->image, IMAGE_WRITE, error)
                     ?: image_adopt(task->image, &task->spec, task->key, error);
    }
    if (result == 0) {
        secret_free(TAKE(task->key));
        image_unlock_header(task->image);
        result = interrupt_check(error)
                     ?: mkfs_run(task->image, &task->filesystem, options->label, error);
    }
    if (result == 0)
        return 0;
    if (result == -ENOSPC || !error->hint[0])
        error_hint(error, "to start again, %srepeat the command with --force",
                   result == -ENOSPC ? "free some space and " : "");
    return error_prefix(error, "%s is a volume now, but has no filesystem",
                        task->image ? task->image->data.name : options->image.name);
}

static void tell(const struct format_task *task)
{
    const struct format_plan *plan = &task->plan;
    const struct image *image = task->image;
    report_done("Formatted %s: %s usable, %s, UUID %s", task->image->data.name,
                size_text(plan->usable_bytes).text, plan->cipher.name, luks_uuid(image->luks));
    uint64_t room = plan->store_bytes - plan->request.spec.offset_bytes;
    if (!plan->cipher.in_dm_crypt)
        report_note("cryptsetup and dm-crypt cannot open a volume that uses %s", plan->cipher.name);
    else if (room % plan->request.spec.sector_bytes != 0)
        report_warning("%s does not end on a whole sector, so the volume has a fixed size; "
                       "cryptsetup before 2.7 will not open it unless it is resized or has "
                       "--sector-size 512",
                       task->image->data.name);
    if (!task->options->image.encryption.cipher && !task->options->authenticated &&
        simd_kernel_best()->hardware_aes)
        report_note("this CPU has AES instructions, so --cipher aes-xts may be faster here; "
                    "nbdcrypt benchmark compares them");
}

static bool lies_in(const char *name, const char *from)
{
    char file[PATH_MAX], directory[PATH_MAX];
    return name && from && !address_is(name) && !probe_is_tag(name) && realpath(from, directory) &&
           path_resolve(file, name) == 0 && path_is_within(file, directory);
}

/* mke2fs would copy the image into itself; or keyslots that no change of keys would reach. */
static int refuse_image_in_source(const struct options *options, struct error *error)
{
    if (lies_in(options->image.name, options->from))
        return error_set(error, EINVAL,
                         "%s lies in %s, and cannot hold itself" HINT
                         "put the image somewhere else",
                         options->image.name, options->from);
    if (lies_in(options->image.header, options->from))
        return error_set(error, EINVAL,
                         "%s lies in %s, and would be copied into its own volume" HINT
                         "put the header somewhere else",
                         options->image.header, options->from);
    return 0;
}

/* There, a route would show the volume as one of the files to copy. */
static bool source_has_registry(const char *from)
{
    struct record record;
    return from && registry_prepare(&record, "format", &(struct error){ 0 }) == 0 &&
           lies_in(record.directory, from);
}

static int make(const struct options *options, struct error *error)
{
    const char *image = options->image.name;
    auto_clear(task_clear) struct format_task task = { .options = options };
    int result = plan_start(&task.plan, options, error);
    if (result < 0 || (result = refuse_image_in_source(options, error)) < 0 ||
        (result = mkfs_plan(&task.filesystem, options->filesystem, options->from, error)) < 0)
        return result;
    task.filesystem.is_in_memory =
        task.filesystem.is_in_memory || source_has_registry(options->from);

    auto_release(secret_free) struct secret *passphrase = NULL;
    if ((is_missing(image) && !probe_is_tag(image) &&
         (result = create_image(&task, &passphrase, error)) < 0) ||
        (result = open_image(&task, error)) < 0 || (result = survey(&task, error)) < 0 ||
        (!passphrase &&
         (result = key_read_new(&options->key, task.image->data.name, &passphrase, error)) < 0) ||
        (result = make_volume(&task, passphrase, error)) < 0)
        return result;
    secret_free(TAKE(passphrase));
    if (task.filesystem.kind && (result = make_filesystem(&task, error)) < 0)
        return result;
    tell(&task);
    return 0;
}

static int format(const struct options *options, struct error *error)
{
    return interrupt_resume(make(options, error), error);
}

const struct verb verb_format = {
    .name = "format",
    .operands = "IMAGE",
    .summary = "make a new volume in a file or on a disk",
    .details = "A missing file is created, and needs --size or --from. What IMAGE held is lost.\n"
               "Example: nbdcrypt format disk.img --size 2G --filesystem ext4",
    .run = format,
};
