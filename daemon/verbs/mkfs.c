#include "daemon/verbs/mkfs.h"

#include "base/size.h"
#include "base/text.h"
#include "daemon/mount/mount.h"
#include "daemon/route/route.h"
#include "daemon/verbs/filesystem.h"

#include <string.h>

struct mkfs_task {
    const struct filesystem *kind;
    char label[256];
    struct owner owner;
    bool zero_inodes;
};

int mkfs_check(const char *type, struct error *error)
{
    const struct filesystem *kind = filesystem_named(type);
    if (!kind)
        return error_set(error, EINVAL,
                         "cannot make a filesystem of type \"%s\"" HINT
                         "choose ext4, ext3, ext2, btrfs, xfs, f2fs, exfat or vfat",
                         type);
    int result = process_require(kind->make[0], kind->package, error);
    if (result < 0)
        return result;

    const struct route *route;
    if (route_choose(&route, NULL, false, error) < 0)
        return error_prefix(error, "cannot make a filesystem");
    if (!route->makes_block_device && kind->ownership != OWNER_BY_MKFS)
        return error_set(error, EPERM,
                         "making %s takes a block device, and that takes root" HINT
                         "use sudo, or choose ext4",
                         kind->type);
    return 0;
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

static int make(void *context, const struct record *record, struct error *error)
{
    const struct mkfs_task *task = context;
    const struct filesystem *kind = task->kind;
    struct owner owner = task->owner;
    /* Noise does no harm in the journal, since no block of it passes for a transaction. */
    char extended[128];
    snprintf(extended, sizeof extended, "-Enodiscard,root_owner=%u:%u%s", owner.uid, owner.gid,
             task->zero_inodes ? ",lazy_itable_init=0,lazy_journal_init=1" : "");

    const char *argv[COUNT_OF(kind->make) + 4] = { 0 };
    size_t count = 0;
    for (; kind->make[count]; count++)
        argv[count] = kind->make[count];
    if (kind->ownership == OWNER_BY_MKFS)
        argv[count++] = extended;
    if (task->label[0]) {
        argv[count++] = kind->label_flag;
        argv[count++] = task->label;
    }
    argv[count] = record->device;

    int result = helper_run(argv, 0, NULL, error);
    if (result == 0 && kind->ownership == OWNER_BY_CHOWN && owner.uid != 0)
        result = give_away(task, record, error);
    return result;
}

int mkfs_run(const struct image *image, const char *type, const char *label, struct error *error)
{
    int result = mkfs_check(type, error);
    if (result < 0)
        return result;
    struct mkfs_task task = { .kind = filesystem_named(type),
                              .owner = owner_by_default(),
                              .zero_inodes = filesystem_wants_zeroed_inodes(image) };
    fit_label(&task, label ?: "");
    return filesystem_attach(image, IMAGE_AS_DESCRIBED, "format", make, &task, error);
}
