#include "daemon/verbs/mkfs.h"

#include "base/fd.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/files/staging.h"
#include "daemon/mount/mount.h"
#include "daemon/route/route.h"
#include "daemon/system/report.h"
#include "daemon/verbs/filesystem.h"

#include <fcntl.h>
#include <string.h>

struct mkfs_task {
    const struct filesystem *kind;
    const struct source *source;
    struct owner owner;
    char label[256], extended[128], inodes[32];
    const char *argv[sizeof(tool_words) / sizeof(char *) + 8];
    size_t device_index; /* in argv */
    bool was_attached;
};

int mkfs_plan(struct mkfs_plan *plan, const char *type, const char *from, struct error *error)
{
    if (!type && !from)
        return 0;
    const struct filesystem *kind = plan->kind = filesystem_named(type ?: "ext4");
    if (!kind)
        return error_set(error, EINVAL,
                         "cannot make a filesystem of type \"%s\"" HINT
                         "choose ext4, ext3, ext2, btrfs, xfs, f2fs, exfat or vfat",
                         type);
    if (from && !kind->is_ext)
        return error_set(error, EINVAL,
                         "--from fills only ext2, ext3 and ext4" HINT
                         "choose ext4, or mount the new volume and copy the files in");
    int result = process_require(kind->make[0], kind->package, error);
    if (result < 0)
        return result;

    const struct route *route;
    plan->is_in_memory = route_choose(&route, NULL, false, error) < 0;
    if (!kind->is_ext && plan->is_in_memory)
        return error_prefix(error, "cannot make %s, but only ext2, ext3 or ext4", kind->type);
    if (!kind->is_ext && !route->makes_block_device)
        return error_set(error, EPERM,
                         "making %s takes a block device, and that takes root" HINT
                         "use sudo, or choose ext4",
                         kind->type);
    return from ? source_survey(&plan->source, from, strcmp(kind->type, "ext4") == 0, error) : 0;
}

int mkfs_check_size(const struct mkfs_plan *plan, uint64_t volume_bytes, struct error *error)
{
    const struct source *source = &plan->source;
    if (source->bytes > volume_bytes)
        return error_set(error, ENOSPC,
                         "%s takes %s, and the volume would hold %s" HINT
                         "a volume of %s has room for it",
                         source->path, size_text(source->bytes).text, size_text(volume_bytes).text,
                         size_text(source_fitting_bytes(source)).text);
    return plan->is_in_memory ? staging_check(volume_bytes, source, error) : 0;
}

/* As many whole characters as fit. FAT takes only some of ASCII, and gets '_' for the rest. */
static void fit_label(struct mkfs_task *task, const char *label)
{
    bool is_fat = task->kind->ownership == OWNER_BY_MOUNT;
    size_t length = 0;
    for (size_t bytes; *label && (bytes = text_character_bytes(label)) > 0; label += bytes) {
        bool replace =
            is_fat && (bytes > 1 || *label < ' ' || strchr("*?.,;:/\\|+=<>[]\"", *label));
        size_t needed = replace ? 1 : bytes;
        if (length + needed > task->kind->label_bytes)
            break;
        memcpy(task->label + length, replace ? "_" : label, needed);
        length += needed;
    }
    task->label[length] = '\0';
}

static int give_away(const struct mkfs_task *task, const struct record *record, struct error *error)
{
    struct owner owner = task->owner;
    if (filesystem_mount(task->kind, record, error) < 0)
        return error_prefix(error, "cannot give the new filesystem to user %u", owner.uid);
    if (chown(record_path(record, RECORD_SCRATCH_MOUNT).text, owner.uid, owner.gid) < 0)
        return error_system(error, errno, "cannot give the new filesystem to user %u", owner.uid);
    return 0;
}

/* All but the device. */
static void compose(struct mkfs_task *task, const struct image *image)
{
    const struct filesystem *kind = task->kind;
    const char **argv = task->argv;
    size_t count = 0;
    for (; kind->make[count]; count++)
        argv[count] = kind->make[count];
    /* Noise does no harm in the journal, since no block of it passes for a transaction. */
    snprintf(task->extended, sizeof task->extended, "-Enodiscard,root_owner=%u:%u%s",
             task->owner.uid, task->owner.gid,
             filesystem_wants_zeroed_inodes(image) ? ",lazy_itable_init=0,lazy_journal_init=1"
                                                   : "");
    if (kind->ownership == OWNER_BY_MKFS)
        argv[count++] = task->extended;
    if (task->label[0]) {
        argv[count++] = kind->label_flag;
        argv[count++] = task->label;
    }
    if (task->source->path) {
        /* mke2fs.conf may ask for it, and then -d cuts off the holes at the ends of files. */
        argv[count++] = "-O^inline_data";
        argv[count++] = "-d";
        argv[count++] = task->source->path;
    }
    uint64_t inodes = source_wanted_inodes(task->source, image_usable_bytes(image, &image->spec));
    snprintf(task->inodes, sizeof task->inodes, "-N%" PRIu64, inodes);
    if (inodes)
        argv[count++] = task->inodes;
    task->device_index = count;
}

/* A filesystem with the wrong contents must not pass for a copy. */
static void erase_superblock(const char *device)
{
    static const uint8_t zeroes[4096];
    auto_close int fd = open(device, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || fd_write_all(fd, zeroes, sizeof zeroes) < 0 || fdatasync(fd) < 0)
        report_warning("the unfinished filesystem could not be erased; do not use it");
}

static int make(void *context, const struct record *record, struct error *error)
{
    struct mkfs_task *task = context;
    task->was_attached = true;
    task->argv[task->device_index] = record->device;
    int result = helper_run(task->argv, 0, NULL, error);
    if (result == 0 && task->kind->ownership == OWNER_BY_CHOWN && task->owner.uid != 0)
        result = give_away(task, record, error);
    if (result == 0 && (result = source_complete(task->source, record->device, error)) < 0)
        erase_superblock(record->device);
    return result;
}

static int make_in_memory(const struct image *image, struct mkfs_task *task, struct error *error)
{
    task->argv[task->device_index] = STAGING_DEVICE;
    return staging_run(image, task->argv, task->source, error);
}

/* A container may show /dev/fuse, and still forbid mounting. */
static int make_by_route(const struct image *image, struct mkfs_task *task, struct error *error)
{
    int result = filesystem_attach(image, IMAGE_AS_DESCRIBED, "format", make, task, error);
    if (result == 0 || result == -ECANCELED || task->was_attached || !task->kind->is_ext)
        return result;
    report_note("building the filesystem in memory, since attaching failed: %s", error->message);
    return staging_check(image_usable_bytes(image, &image->spec), task->source, error)
               ?: make_in_memory(image, task, error);
}

int mkfs_run(const struct image *image, const struct mkfs_plan *plan, const char *label,
             struct error *error)
{
    auto_clear(source_clear) struct source source = plan->source;
    struct mkfs_task task = { plan->kind, &source, .owner = owner_by_default() };
    fit_label(&task, label ?: "");
    compose(&task, image);
    int result = source_stamp(&source, error)
                     ?: (plan->is_in_memory ? make_in_memory : make_by_route)(image, &task, error);
    uint64_t fitting = source_fitting_bytes(task.source);
    if (result == -EIO && task.source->path && image_usable_bytes(image, &image->spec) < fitting)
        error_hint(error, "if it ran out of room, repeat the command with --force --size %juM",
                   (uintmax_t)(fitting / MIB));
    return result;
}
