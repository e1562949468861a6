#include "daemon/verbs/convert.h"

#include "base/crew.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/image/probe.h"
#include "daemon/image/space.h"
#include "daemon/key/unlock.h"
#include "daemon/system/interrupt.h"
#include "daemon/system/mounts.h"
#include "daemon/system/new_file.h"
#include "daemon/system/report.h"
#include "daemon/system/terminal.h"
#include "daemon/verbs/pairing.h"
#include "io/file_store.h"
#include "io/lock.h"
#include "volume/convert/stage.h"

#include <libgen.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

/* The usual header's size, which bounds a step anyway. */
#define MAX_STEP_BYTES (16 * MIB)

int convert_blame(const struct convert_task *task, int result, struct error *error)
{
    return result < 0 ? error_prefix(error, "cannot %s %s", conversion_verb(task->mode),
                                     task->image->data.name)
                      : result;
}

void convert_refresh(struct convert_task *task)
{
    task->job.luks = task->image->luks;
    task->job.data = task->image->data.store;
    task->job.header = task->image->header->store;
}

static int report(struct convert_job *job, const struct convert_plan *plan, struct error *error)
{
    struct convert_task *task = (struct convert_task *)job;
    if (task->plan.total_bytes == 0)
        task->bar.first_bytes = plan->done_bytes;
    task->plan = *plan;
    task->bar.progress.report(&task->bar.progress, plan->done_bytes, plan->total_bytes);
    return interrupt_check(error);
}

/* Between its changes, others may read the header. From the first on, Ctrl-C waits for a step's
 * end.
 */
static int lock_header(struct convert_job *job, bool locked, struct error *error)
{
    struct image *image = ((struct convert_task *)job)->image;
    interrupt_hold();
    if (!locked)
        image_unlock_header(image);
    return locked && image->header_lock_fd < 0
               ? place_lock_header(image->header, true, &image->header_lock_fd, error)
               : 0;
}

static int resize(struct convert_task *task, struct place *place, uint64_t bytes,
                  struct error *error)
{
    int result = place_resize(place, bytes, true, error);
    convert_refresh(task);
    return result;
}

/* A file that cryptsetup began to encrypt keeps the length that its owner gave it. */
static int shorten_data(struct convert_job *job, uint64_t bytes, struct error *error)
{
    struct convert_task *task = (struct convert_task *)job;
    bool is_ours = task->mode == MODE_DECRYPT || stage_has_mark(job->data);
    return is_ours && place_is_resizable(&task->image->data)
               ? resize(task, &task->image->data, bytes, error)
               : 0;
}

static int lengthen_header(struct convert_job *job, uint64_t bytes, struct error *error)
{
    struct convert_task *task = (struct convert_task *)job;
    struct place *header = task->image->header;
    if (header->bytes >= bytes)
        return 0;
    if (place_is_resizable(header))
        return resize(task, header, bytes, error);
    return error_set(error, ENOSPC,
                     "%s has no room for a journal" HINT "copy it to a file, and name that",
                     header->name);
}

int convert_main(const struct options *options, enum conversion_mode mode, convert_part *verb,
                 struct error *error)
{
    struct convert_task task = {
        .job = { .thread_count = crew_core_count(),
                 .max_step_bytes = MAX_STEP_BYTES,
                 .report = report,
                 .lock_header = lock_header,
                 .shorten_data = shorten_data,
                 .lengthen_header = lengthen_header },
        .options = options,
        .mode = mode,
        .lock_fd = -1,
    };
    int result = verb(&task, error);
    convert_job_clear(&task.job);
    image_free(task.image);
    fd_close(&task.lock_fd);
    fflush(stdout);
    return interrupt_resume(result, error);
}

bool convert_header_is_new(const struct convert_task *task)
{
    const char *path = task->options->image.header;
    return path && access(path, F_OK) < 0 && errno == ENOENT && task->mode != MODE_REENCRYPT;
}

/* Such as fuse2fs takes no lock. Those who do are named by image_open. */
static int open_alone(struct image **image, const struct image_request *request,
                      struct error *error)
{
    /* NFS and CIFS refuse a lease for reasons of their own. */
    bool was_written = disk_has_writer(request->name) && !mounts_is_networked(request->name, NULL);
    int result = image_open(image, request, IMAGE_RESHAPE, error);
    if (result == -EACCES || result == -EROFS)
        return error_hint(error, "it must be writable; use sudo, or change its permissions");
    if (result == -ENOENT)
        return error_hint(error, "check the path");
    if (result < 0 || !was_written)
        return result;
    image_free(TAKE(*image));
    if (!disk_has_writer(request->name))
        return image_open(image, request, IMAGE_RESHAPE, error);
    return error_set(error, EBUSY,
                     "%s is in use: another program has it open for writing" HINT
                     "unmount it, or end that program; fuser -v %s names it",
                     request->name, shell_word(request->name).text);
}

int convert_open(struct convert_task *task, struct error *error)
{
    struct image_request request = task->options->image;
    if (address_is(request.name))
        return error_set(error, ENOTSUP,
                         "cannot %s %s: nothing shows whether a remote image is in use" HINT
                         "run nbdcrypt on the machine that holds it",
                         conversion_verb(task->mode), request.name);
    if (convert_header_is_new(task))
        request.header = NULL;
    image_free(TAKE(task->image));
    int result = open_alone(&task->image, &request, error);
    if (result < 0)
        return result;
    const struct image *image = task->image;
    const char *key_file = task->options->key.file;
    if (file_is_same(image->data.fd, request.header) || key_is_in(image->data.fd, key_file) ||
        key_is_in(image->header->fd, key_file))
        return error_set(error, EINVAL,
                         "the image, --header and --key-file must be different files");
    convert_refresh(task);
    return 0;
}

static int lock_conversion(struct convert_task *task, struct error *error)
{
    return task->lock_fd >= 0
               ? 0
               : place_lock_conversion(luks_uuid(task->job.luks), &task->lock_fd, error);
}

int convert_open_volume(struct convert_task *task, struct error *error)
{
    int result = convert_open(task, error) ?: image_read_header(task->image, error);
    if (result == 0)
        convert_refresh(task);
    return result;
}

int convert_check_volume(struct convert_task *task, struct error *error)
{
    struct image *image = task->image;
    int result = image_describe(image, error);
    convert_refresh(task);
    if (result < 0)
        return result;
    if (luks_summary(image->luks)->version == 1)
        result = error_set(error, ENOTSUP,
                           "a LUKS1 header cannot record a conversion" HINT
                           "first run: cryptsetup convert --type luks2 %s",
                           image->words);
    else if (volume_spec_is_authenticated(&image->spec))
        result = error_set(error, ENOTSUP,
                           "an authenticated volume cannot be converted in place" HINT
                           "copy its data out with: nbdcrypt export %s --to FILE%s",
                           image->words,
                           task->mode == MODE_REENCRYPT
                               ? "; with --to -, pipe that to nbdcrypt import of a new volume"
                               : "");
    else
        result = lock_conversion(task, error);
    return convert_blame(task, result, error)
               ?: convert_blame(task, pairing_check(image, error), error)
               ?: convert_check_space(task, image->data.bytes, error);
}

int convert_choose_cipher(const struct options *options, const char *usual,
                          struct cipher_spec *cipher, size_t *key_bytes, struct error *error)
{
    const struct encryption *wanted = &options->image.encryption;
    if ((wanted->cipher ? cipher_spec_parse_new(cipher, wanted->cipher, error)
                        : cipher_spec_parse(cipher, usual, error)) < 0)
        return error_as(error, EINVAL);
    if (cipher->kind == CIPHER_AUTHENTICATED)
        return error_set(error, ENOTSUP,
                         "%s is authenticated, and its tags have no room in place" HINT
                         "make a new volume with nbdcrypt format --authenticated, and fill it with "
                         "nbdcrypt import",
                         cipher->name);
    if (wanted->key_bits || wanted->cipher || !*key_bytes)
        *key_bytes = wanted->key_bits ? wanted->key_bits / 8 : cipher->key_bytes;
    if (cipher_spec_check_key(cipher, *key_bytes, error) == 0)
        return 0;
    error_as(error, EINVAL);
    return error_hint(error, "leave out --key-size");
}

int convert_check_space(const struct convert_task *task, uint64_t bytes, struct error *error)
{
    struct space space = space_measure(&task->image->data, bytes);
    if (space.unreserved_bytes <= space.free_bytes)
        return 0;
    error_set(error, ENOSPC,
              "every sector of it will be written, which takes %s more, and its disk has only %s "
              "free" HINT "nothing was changed; free %s there",
              size_text(space.unreserved_bytes).text, size_text(space.free_bytes).text,
              size_text(space.unreserved_bytes - space.free_bytes).text);
    return convert_blame(task, -ENOSPC, error);
}

/* Debian empties /tmp when it starts. */
static bool is_fleeting(const char *path)
{
    char resolved[PATH_MAX];
    struct statfs host;
    return path_resolve(resolved, path) == 0 &&
           (path_is_within(resolved, "/tmp") ||
            (statfs(dirname(resolved), &host) == 0 &&
             (host.f_type == TMPFS_MAGIC || (uint32_t)host.f_type == RAMFS_MAGIC)));
}

static bool is_link_for(enum tag tag, const char *path)
{
    return strncmp(path, tags[tag].links, strlen(tags[tag].links)) == 0;
}

void convert_warn(const struct convert_task *task)
{
    const struct place *data = &task->image->data;
    const char *name = task->options->image.name, *header = task->options->image.header;
    if (header && is_fleeting(header) && (data->kind == PLACE_DISK || !is_fleeting(data->path)))
        report_warning(
            "%s will not outlast a restart or a power cut, and without it the data of %s "
            "is lost; a file in your home directory is safer",
            header, data->name);
    if (probe_is_tag(name) || is_link_for(TAG_UUID, name) || is_link_for(TAG_LABEL, name))
        report_warning("%s may not find the disk once this has begun; it is %s", name, data->path);
}

int convert_hint_again(const struct convert_task *task, struct error *error)
{
    const struct image *image = task->image;
    auto_free char *words = image_words(image->data.path, image->data.partition,
                                        image->is_detached ? image->header->path : NULL);
    return error_hint(error, "do not mount it; to carry on, run: nbdcrypt %s %s",
                      conversion_verb(task->mode), words ?: image->words);
}

int convert_make_header(struct convert_task *task, uint64_t bytes, header_filler *fill,
                        void *context, struct error *error)
{
    const char *path = task->options->image.header;
    auto_clear(new_file_clear) struct new_file file = { 0 };
    auto_release(store_free) struct store *store = NULL;
    int result =
        path_is_for_devices(path)
            ? error_set(error, ENOENT, "there is no device %s" HINT "name a new file", path)
            : new_file_start(&file, path, false, error);
    if (result == 0 && ftruncate(file.fd, (off_t)bytes) < 0)
        result = error_system(error, errno, "cannot write %s", path);
    if (result < 0)
        return result;
    return file_store_new(&store, file.fd, NULL, error)
               ?: convert_blame(task, fill(task, store, context, error), error)
               ?: interrupt_check(error) ?: new_file_keep(&file, error)
               ?: convert_open_volume(task, error);
}

struct asking {
    struct convert_task *task;
    convert_opener *opener;
};

static int try_key(void *context, const struct key_try *try, struct error *error)
{
    const struct asking *asking = context;
    int result = asking->opener(&asking->task->job, try->secret, try->keyslots, error);
    return result < 0 ? error_prefix(error, "%s", asking->task->image->header->name) : 0;
}

int convert_ask(struct convert_task *task, convert_opener *opener, struct error *error)
{
    return lock_conversion(task, error)
               ?: key_ask(&task->options->key, task->image, try_key,
                          &(struct asking){ task, opener }, NULL, error);
}

int convert_confirm_unguarded(const struct convert_task *task, struct error *error)
{
    const struct conversion *conversion = luks_conversion(task->job.luks);
    if (conversion->guard != GUARD_NONE || conversion->shift_bytes)
        return 0;
    return terminal_confirm_aloud(
        task->options->force, error,
        "cryptsetup ran on %s with --resilience none: if it was killed, and not paused, "
        "then what it had converted since it started is lost by going on",
        task->image->data.name);
}

/* Its options no longer count, but one who asks for another cipher must not think to have it. */
static int check_wishes(const struct convert_task *task, struct error *error)
{
    const struct encryption *wanted = &task->options->image.encryption;
    const struct volume_spec *spec = &luks_summary(task->job.luks)->spec;
    struct cipher_spec cipher, under_way;
    int result = wanted->cipher ? cipher_spec_parse(&cipher, wanted->cipher, error)
                                      ?: cipher_spec_parse(&under_way, spec->cipher, error)
                                : 0;
    if (result < 0 || ((!wanted->cipher || strcmp(cipher.luks_name, under_way.luks_name) == 0) &&
                       (!wanted->sector_bytes || wanted->sector_bytes == spec->sector_bytes)))
        return result;
    return error_set(error, EINVAL,
                     "it is already on its way to %s, with %u-byte sectors" HINT
                     "finish that first, without --cipher and --sector-size",
                     spec->cipher, spec->sector_bytes);
}

/* Only a person can tell which it is, and a script has --force from its first run on. */
static int confirm_start(struct convert_task *task, struct error *error)
{
    int result = convert_blame(task, convert_has_other_start(&task->job, error), error);
    if (result <= 0)
        return result;
    result = terminal_confirm(
        false, error,
        "%s does not start as the run left it. If it is another disk, going on ruins it. If it was "
        "mounted since, first copy off any new files: going on undoes all changes to its first %s",
        task->image->data.name, size_text(luks_conversion(task->job.luks)->spans[0].bytes).text);
    return result < 0
               ? error_hint(error,
                            "keep %s, and check both paths; to go on, run this at a terminal",
                            task->image->header->name)
               : 0;
}

int convert_resume(struct convert_task *task, struct error *error)
{
    const struct image *image = task->image;
    const struct conversion *conversion = luks_conversion(image->luks);
    if (conversion->mode != task->mode) {
        conversion_refuse(conversion->mode, image->words, error);
        return error_prefix(error, "%s", image->data.name);
    }
    struct convert_plan plan;
    int result = convert_blame(task,
                               check_wishes(task, error)
                                   ?: plan_read(&plan, image->luks, image->data.bytes, error),
                               error)
                     ?: convert_blame(task, pairing_check(image, error), error);
    if (result < 0)
        return result;
    report_note("carrying on with the %sion of %s, which is %u%% done", conversion_verb(task->mode),
                image->data.name, plan_percent(&plan));
    if (plan.flight_bytes && conversion->guard == GUARD_CHECKSUM)
        report_warning(
            "cryptsetup was interrupted within a step that only checksums guard: if that "
            "was a power cut, check the filesystem afterwards");
    if (conversion->phase == PHASE_RUNNING)
        result = convert_confirm_unguarded(task, error) ?: convert_ask(task, convert_unlock, error) ?: confirm_start(task, error);
    return result ?: convert_finish(task, error);
}

int convert_finish(struct convert_task *task, struct error *error)
{
    const char *verb = conversion_verb(task->mode);
    char action[16];
    snprintf(action, sizeof action, "%sing", verb);
    int result = lock_conversion(task, error) ?: place_bypass_cache(&task->image->data, error);
    if (result < 0)
        return result;
    convert_refresh(task);
    interrupt_hold();
    image_unlock_header(task->image);
    task->bar = progress_bar_start(action);
    result = convert_run(&task->job, error);
    progress_bar_erase(&task->bar);
    if (result == -ECANCELED)
        error_set(error, ECANCELED, "the %sion of %s is paused at %u%%", verb,
                  task->image->data.name, plan_percent(&task->plan));
    else
        convert_blame(task, result, error);
    if (result < 0 && !error->hint[0])
        convert_hint_again(task, error);
    return result;
}
