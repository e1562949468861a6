#include "base/fd.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/attach/filesystem.h"
#include "daemon/format_plan.h"
#include "daemon/new_file.h"
#include "daemon/probe.h"
#include "daemon/progress.h"
#include "daemon/report.h"
#include "daemon/verb.h"
#include "io/file_store.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

/* Both copies of a new header's metadata. */
#define METADATA_BYTES (32 * KIB)

/* The image, or a detached header. */
struct part {
    const char *name;
    struct new_file file; /* unless it exists already */
    bool lengthened;      /* then fd had old_bytes */
    int fd;
    off_t old_bytes;
};

struct job {
    const struct options *options;
    struct format_plan plan;
    struct target *target; /* open on the drafts, where there are any */
    struct contents contents;
    struct part image, header;
};

static void job_end(struct job *job)
{
    target_free(TAKE(job->target));
    new_file_end(&job->image.file);
    new_file_end(&job->header.file);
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
    if (strncmp(path, "/dev/", 5) == 0 && strncmp(path, "/dev/shm/", 9) != 0) {
        error_set(error, ENOENT, "there is no device %s", path);
        return error_hint(error, -ENOENT, "lsblk lists the disks");
    }
    int result = new_file_start(file, path, false, error);
    if (result < 0)
        error_hint(error, result, "check that its directory exists, and that you may write there");
    return result;
}

static int create_image(struct job *job, struct secret **passphrase, struct error *error)
{
    const struct options *options = job->options;
    const char *image = options->operands[0];
    if (options->partition) {
        error_set(error, ENXIO, "%s does not exist, so it has no partition %u", image,
                  options->partition);
        return error_hint(error, -ENXIO, "check the path, or leave out --partition");
    }
    if (!options->size_bytes) {
        error_set(error, EINVAL, "%s does not exist, and no size was given", image);
        return error_hint(error, -EINVAL, "to create it: nbdcrypt format %s%s%s --size 1G",
                          shell_word(image).text, options->header ? " --header " : "",
                          options->header ? shell_word(options->header).text : "");
    }
    if (options->header && is_same_place(options->header, image))
        return error_set(error, EINVAL, "the image and --header must be different files");
    return passphrase_read_new(options->key_file, image, passphrase, error)
               ?: create(&job->image.file, image, error);
}

static int open_target(struct job *job, struct error *error)
{
    const char *image = job->options->operands[0];
    struct options options = *job->options;
    job->header.name = options.header;
    if (is_missing(options.header)) {
        int result = create(&job->header.file, options.header, error);
        if (result < 0)
            return result;
        options.header = job->header.file.draft;
    }
    bool is_new = job->image.file.path;
    int result = target_open(&job->target, is_new ? job->image.file.draft : image, &options,
                             TARGET_RESHAPE, error);
    if (result == 0)
        job->image.name = is_new ? image : job->target->name;
    return result;
}

static int confirm_loss(const struct job *job, const char *name, const struct contents *contents,
                        struct error *error)
{
    if (!contents->name[0])
        return 0;
    return report_confirm(job->options->force, error, "%s holds %s, which formatting would destroy",
                          name, contents->name);
}

/* Look at what is there, and get the user's consent to lose it. */
static int survey(struct job *job, struct error *error)
{
    const struct options *options = job->options;
    struct target *target = job->target;
    if (file_is_same(target->fd, options->header) ||
        passphrase_is_in(target->fd, options->key_file) ||
        passphrase_is_in(target->header_fd, options->key_file))
        return error_set(error, EINVAL,
                         "the image, --header and --key-file must be different files");
    uint64_t bytes = (uint64_t)MAX(store_size(target->data), 0);
    bool resizable = target->fd >= 0 && !target->is_device && !options->partition;
    int result = format_plan_fit(&job->plan, bytes, resizable, error);
    if (result < 0 ||
        (result = probe_contents(target->whole, target->fd, bytes, target->partition_offset,
                                 &job->contents, error)) < 0)
        return error_prefix(error, result, "cannot format %s", job->image.name);
    if ((result = confirm_loss(job, job->image.name, &job->contents, error)) < 0 ||
        !options->header)
        return result;

    struct contents contents;
    bytes = (uint64_t)MAX(store_size(target->header), 0);
    result = probe_contents(target->header, target->header_fd, bytes, 0, &contents, error);
    return result < 0 ? error_prefix(error, result, "%s", options->header)
                      : confirm_loss(job, options->header, &contents, error);
}

static int lengthen(struct part *part, int fd, uint64_t bytes, struct error *error)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || (uint64_t)status.st_size >= bytes)
        return 0;
    part->fd = fd;
    part->old_bytes = status.st_size;
    part->lengthened = true;
    if (ftruncate(fd, (off_t)bytes) == 0)
        return 0;
    int result =
        error_system(error, errno, "cannot make %s %s long", part->name, size_text(bytes).text);
    return error_hint(error, result, "its filesystem may limit files, as FAT does to 4 GiB");
}

/* Also runs in a signal's handler. */
static void shorten(void *context)
{
    struct job *job = context;
    struct part *parts[] = { &job->image, &job->header };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i]->lengthened && ftruncate(parts[i]->fd, parts[i]->old_bytes) == 0)
            parts[i]->lengthened = false;
}

static int make_room(struct job *job, struct error *error)
{
    struct target *target = job->target;
    int result = lengthen(&job->image, target->fd, job->plan.store_bytes, error);
    if (result < 0 || (result = target_measure(target, job->options, error)) < 0 ||
        !job->options->header ||
        (result = lengthen(&job->header, target->header_fd, LUKS_DEFAULT_HEADER_BYTES, error)) < 0)
        return result;
    store_free(TAKE(target->header));
    return file_store_new(&target->header, target->header_fd, NULL, error);
}

/* Old signatures outside the new header would make the disk look like two things at once. */
static int clear_remains(struct job *job, struct error *error)
{
    static const uint8_t zeroes[512];
    struct target *target = job->target;
    uint64_t header_bytes = job->options->header ? 0 : LUKS_DEFAULT_HEADER_BYTES;
    int result = 0;
    for (size_t i = 0; i < job->contents.signature_count && result == 0; i++)
        if (job->contents.signatures[i].offset >= header_bytes)
            result = store_write(target->data, zeroes,
                                 MIN(job->contents.signatures[i].bytes, sizeof zeroes),
                                 job->contents.signatures[i].offset);
    bool too_long = store_size(target->data) > (int64_t)job->plan.store_bytes;
    if (result == 0 && too_long && ftruncate(target->fd, (off_t)job->plan.store_bytes) < 0)
        result = -errno;
    if (result < 0 || (too_long && (result = target_measure(target, job->options, error)) < 0) ||
        (result = store_flush(target->data)) < 0)
        return error_system(error, result, "cannot write");
    return 0;
}

/* Sets *began once anything has been overwritten. From then on, signals are held. */
static int write_volume(struct job *job, const struct secret *passphrase, bool *began,
                        struct error *error)
{
    struct target *target = job->target;
    const struct format_plan *plan = &job->plan;
    bool authenticated = plan->cipher.kind == CIPHER_AUTHENTICATED;
    target->spec = plan->request.spec;
    target->spec.area_bytes = plan->area_bytes;
    target->key = authenticated ? auth_key_new() : secret_random(plan->key_bytes);
    if (!target->key)
        return error_no_memory(error);
    struct interruptible header = interruptible_over(target->header);
    int result = luks_format(&header.store, &plan->request, target->key, passphrase, error);
    *began = header.written;
    if (result == 0 && (result = clear_remains(job, error)) == 0 && authenticated) {
        struct interruptible data = interruptible_over(target->data);
        struct progress_bar bar = progress_bar_start("formatting");
        result = auth_format(&data.store, &target->spec, target->key, &bar.progress, error);
        progress_bar_clear(&bar);
    }
    if (result == 0)
        result = luks_read(&target->luks, target->header, error);
    return result == -ECANCELED ? error_set(error, ECANCELED, "interrupted") : result;
}

/* The header goes first, so that an image never appears without it. */
static int keep_new_files(struct job *job, struct error *error)
{
    struct new_file *image = &job->image.file, *header = &job->header.file;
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
static void abandon(struct job *job, int result, struct error *error)
{
    static const uint8_t zeroes[METADATA_BYTES];
    struct store *header = job->target->header;
    if (store_write(header, zeroes, sizeof zeroes, 0) == 0)
        store_flush(header);
    const struct part *lost = job->image.file.path ? &job->header : &job->image;
    if (lost->name && !lost->file.path)
        error_hint(error, result,
                   "%s is partly overwritten, and is not a usable volume; format it again",
                   lost->name);
}

static int make_volume(struct job *job, const struct secret *passphrase, struct error *error)
{
    struct interrupt_undo undo = { .run = shorten, .context = job };
    interrupt_undo_add(&undo);
    bool began = false;
    int result = make_room(job, error);
    if (result == 0 && (result = write_volume(job, passphrase, &began, error)) < 0)
        error_prefix(error, result, "cannot format %s", job->image.name);
    if (result == 0)
        result = keep_new_files(job, error);
    if (result < 0 && began)
        abandon(job, result, error);
    if (result < 0)
        shorten(job);
    interrupt_undo_remove(&undo);
    return result;
}

/* A draft's lock need not follow it to its name, so new files are opened afresh. */
static int reopen(struct job *job, struct error *error)
{
    const struct options *options = job->options;
    struct volume_spec spec = job->target->spec;
    auto_release(secret_free) struct secret *key = TAKE(job->target->key);
    auto_release(luks_free) struct luks *luks = TAKE(job->target->luks);
    job_end(job);
    int result = target_open(&job->target, options->operands[0], options, TARGET_WRITE, error);
    if (result < 0)
        return result;
    job->target->spec = spec;
    job->target->key = TAKE(key);
    job->target->luks = TAKE(luks);
    job->image.name = job->target->name;
    return 0;
}

static int make_filesystem(struct job *job, struct error *error)
{
    close(take_fd(&job->target->header_lock_fd));
    int result = job->image.file.path || job->header.file.path ? reopen(job, error) : 0;
    if (result == 0)
        result = interrupt_check(error) ?: filesystem_make(job->target, job->options, error);
    if (result == 0)
        return 0;
    if (result == -ENOSPC || !error->hint[0])
        error_hint(error, result, "to start again, %srepeat the command with --force",
                   result == -ENOSPC ? "free some space and " : "");
    return error_prefix(error, result, "%s is a volume now, but has no filesystem",
                        job->target ? job->target->name : job->options->operands[0]);
}

static void tell(const struct job *job)
{
    const struct format_plan *plan = &job->plan;
    const struct target *target = job->target;
    report_line("Formatted %s: %s usable, %s, UUID %s", job->image.name,
                size_text(plan->usable_bytes).text, plan->cipher.name, luks_uuid(target->luks));
    uint64_t room = plan->store_bytes - plan->request.spec.offset_bytes;
    if (!plan->cipher.in_dm_crypt)
        report_note("cryptsetup and dm-crypt cannot open a volume that uses %s", plan->cipher.name);
    else if (room % plan->request.spec.sector_bytes != 0)
        report_warning("%s does not end on a whole sector, so the volume has a fixed size; "
                       "cryptsetup before 2.7 will not open it unless it is resized or has "
                       "--sector-size 512",
                       job->image.name);
    if (!job->options->cipher && !job->options->authenticated && simd_kernel_best()->hardware_aes)
        report_note("this CPU has AES instructions, so --cipher aes-xts may be faster here; "
                    "nbdcrypt benchmark compares them");
}

static int run_job(const struct options *options, struct error *error)
{
    const char *image = options->operands[0];
    __attribute__((cleanup(job_end))) struct job job = { .options = options };
    int result = format_plan_start(&job.plan, options, error);
    if (result < 0 ||
        (options->filesystem && (result = filesystem_check(options->filesystem, error)) < 0))
        return result;

    auto_release(secret_free) struct secret *passphrase = NULL;
    if ((is_missing(image) && !probe_is_tag(image) &&
         (result = create_image(&job, &passphrase, error)) < 0) ||
        (result = open_target(&job, error)) < 0 || (result = survey(&job, error)) < 0 ||
        (!passphrase && (result = passphrase_read_new(options->key_file, job.image.name,
                                                      &passphrase, error)) < 0) ||
        (result = make_volume(&job, passphrase, error)) < 0)
        return result;
    secret_free(TAKE(passphrase));
    if (options->filesystem && (result = make_filesystem(&job, error)) < 0)
        return result;
    tell(&job);
    return 0;
}

static int format(const struct options *options, struct error *error)
{
    return interrupt_resume(run_job(options, error), error);
}

const struct verb verb_format = {
    .name = "format",
    .operands = "IMAGE",
    .summary = "make a new volume in a file or on a disk",
    .details = "A missing file is created, and needs --size. What IMAGE held before is lost.\n"
               "Example: nbdcrypt format disk.img --size 2G --filesystem ext4",
    .options = WITH(SIZE) | WITH(FILESYSTEM) | WITH(AUTHENTICATED) | WITH_PLACE | WITH_KEY |
               WITH(LABEL) | WITH(TYPE) | WITH(CIPHER) | WITH(KEY_SIZE) | WITH(SECTOR_SIZE) |
               WITH(OFFSET) | WITH(ALLOW_DISCARDS) | WITH_KDF | WITH(FORCE),
    .run = format,
};
