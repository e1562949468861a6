#include "daemon/verbs/mkfs.h"

#include "base/size.h"
#include "base/text.h"
#include "daemon/attach/supervisor.h"
#include "daemon/mount/mount.h"
#include "daemon/route/route.h"
#include "daemon/system/process.h"
#include "volume/volume.h"

#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

/* Up to this size, an image's inode tables take at most 1 GiB. */
#define MAX_ZEROED_IMAGE_BYTES (64 * GIB)

enum ownership {
    OWNER_BY_MKFS,  /* mke2fs, which also works on the fuse route's file */
    OWNER_BY_CHOWN, /* in a mount made for the purpose */
    OWNER_BY_MOUNT, /* the filesystem stores none */
};

static const struct kind {
    const char *type;
    const char *program;
    const char *package;
    enum ownership ownership;
    const char *label_flag;
    size_t label_bytes;
    const char *flags[6];
} kinds[] = {
/* On a file, mke2fs would choose blocks that are smaller than the volume's sectors. No space is
 * reserved for root, who needs none on a data disk. */
#define EXT(type)                                                                                  \
    { type, "mkfs." type, "e2fsprogs", OWNER_BY_MKFS, "-L", 16, { "-qF", "-b4096", "-m0" } }
    EXT("ext4"),
    EXT("ext3"),
    EXT("ext2"),
#undef EXT
    { "btrfs", "mkfs.btrfs", "btrfs-progs", OWNER_BY_CHOWN, "-L", 255, { "-q", "-f", "-K" } },
    { "xfs", "mkfs.xfs", "xfsprogs", OWNER_BY_CHOWN, "-L", 12, { "-q", "-f", "-K" } },
    { "f2fs", "mkfs.f2fs", "f2fs-tools", OWNER_BY_CHOWN, "-l", 255, { "-q", "-f", "-t0" } },
    { "exfat", "mkfs.exfat", "exfatprogs", OWNER_BY_MOUNT, "-L", 11, { NULL } },
    { "vfat", "mkfs.vfat", "dosfstools", OWNER_BY_MOUNT, "-n", 11, { "-I", "--mbr=n" } },
};

struct mkfs_task {
    const struct kind *kind;
    char label[256];
    struct owner owner;
    bool zero_inodes;
};

static const struct kind *find_kind(const char *type)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcasecmp(type, kinds[i].type) == 0)
            return &kinds[i];
    return NULL;
}

int mkfs_check(const char *type, struct error *error)
{
    const struct kind *kind = find_kind(type);
    if (!kind)
        return error_set(error, EINVAL,
                         "cannot make a filesystem of type \"%s\"" HINT
                         "choose ext4, ext3, ext2, btrfs, xfs, f2fs, exfat or vfat",
                         type);
    int result = process_require(kind->program, kind->package, error);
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
    /* Closing the volume unmounts this, like any other mount of it. */
    struct record_path root = record_path(record, RECORD_SCRATCH_MOUNT);
    if (mkdir(root.text, 0700) < 0 ||
        mount(record->device, root.text, task->kind->type, MS_NOSUID | MS_NODEV, NULL) < 0 ||
        chown(root.text, owner.uid, owner.gid) < 0)
        return error_system(error, errno, "cannot give the new filesystem to user %u", owner.uid);
    return 0;
}

static int make(void *context, const struct record *record, struct error *error)
{
    const struct mkfs_task *task = context;
    const struct kind *kind = task->kind;
    struct owner owner = task->owner;
    char extended[128];
    snprintf(extended, sizeof extended, "-Enodiscard,root_owner=%u:%u%s", owner.uid, owner.gid,
             task->zero_inodes ? ",lazy_itable_init=0,lazy_journal_init=1" : "");

    const char *argv[COUNT_OF(kind->flags) + 6] = { kind->program };
    size_t count = 1;
    for (const char *const *flag = kind->flags; *flag; flag++)
        argv[count++] = *flag;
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
    char name[32];
    snprintf(name, sizeof name, "format-%d", getpid());
    struct mkfs_task task = { .kind = find_kind(type), .owner = owner_by_default() };
    /* What was never written reads as noise. The kernel zeroes the inode tables by itself, but
     * fuse2fs does not, and after a crash e2fsck trips over that noise. In the journal it does no
     * harm, since no block of it passes for a transaction. */
    task.zero_inodes = image->data.kind != PLACE_DISK &&
                       !volume_spec_is_authenticated(&image->spec) &&
                       image_usable_bytes(image, &image->spec) <= MAX_ZEROED_IMAGE_BYTES;
    fit_label(&task, label ?: "");

    struct attach_request request = {
        .name = name, .ready = make, .context = &task, .supervision = SUPERVISE_ONCE
    };
    return supervisor_run(image, &request, error);
}
