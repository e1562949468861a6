#include "daemon/attach/filesystem.h"

#include "base/size.h"
#include "base/text.h"
#include "daemon/attach/attach.h"
#include "daemon/attach/helper.h"
#include "daemon/attach/owner.h"
#include "daemon/attach/registry.h"
#include "daemon/attach/route.h"
#include "daemon/process.h"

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

struct task {
    const struct kind *kind;
    const char *name;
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

int filesystem_check(const char *type, struct error *error)
{
    const struct kind *kind = find_kind(type);
    if (!kind) {
        error_set(error, EINVAL, "cannot make a filesystem of type \"%s\"", type);
        return error_hint(error, -EINVAL,
                          "choose ext4, ext3, ext2, btrfs, xfs, f2fs, exfat or vfat");
    }
    auto_free char *path = process_find(kind->program);
    if (!path) {
        error_set(error, ENOENT, "%s is not installed", kind->program);
        return error_hint(error, -ENOENT, "run: sudo apt install %s", kind->package);
    }

    enum route route;
    int result = route_choose(&route, NULL, false, error);
    if (result < 0)
        return error_prefix(error, result, "cannot make a filesystem");
    if (route == ROUTE_FUSE && kind->ownership != OWNER_BY_MKFS) {
        error_set(error, EPERM, "making %s takes a block device, and that takes root", kind->type);
        return error_hint(error, -EPERM, "use sudo, or choose ext4");
    }
    return 0;
}

/* As many whole characters as fit. FAT takes only some of ASCII, and gets '_' for the rest. */
static void fit_label(struct task *task, const char *label)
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

static int give_away(const struct task *task, const char *device, struct owner owner,
                     struct error *error)
{
    struct record record;
    int result = registry_prepare(&record, task->name, error);
    if (result < 0)
        return result;
    /* Closing the volume unmounts this, like any other mount of it. */
    struct record_path root = record_path(&record, RECORD_SCRATCH_MOUNT);
    if (mkdir(root.text, 0700) < 0 ||
        mount(device, root.text, task->kind->type, MS_NOSUID | MS_NODEV, NULL) < 0 ||
        chown(root.text, owner.uid, owner.gid) < 0)
        return error_system(error, errno, "cannot give the new filesystem to user %u", owner.uid);
    return 0;
}

static int make(void *context, const struct attach_place *place, struct error *error)
{
    const struct task *task = context;
    const struct kind *kind = task->kind;
    struct owner owner = task->owner;
    char extended[128];
    snprintf(extended, sizeof(extended), "-Enodiscard,root_owner=%u:%u%s", owner.uid, owner.gid,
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
    argv[count] = place->device;

    int result = helper_run(argv, error);
    if (result == 0 && kind->ownership == OWNER_BY_CHOWN && owner.uid != 0)
        result = give_away(task, place->device, owner, error);
    return result;
}

int filesystem_make(const struct target *target, const struct options *options, struct error *error)
{
    int result = filesystem_check(options->filesystem, error);
    if (result < 0)
        return result;
    char name[32];
    snprintf(name, sizeof(name), "format-%d", getpid());
    struct task task = { .kind = find_kind(options->filesystem),
                         .name = name,
                         .owner = owner_choose(options) };
    /* What was never written reads as noise. The kernel zeroes the inode tables by itself, but
     * fuse2fs does not, and after a crash e2fsck trips over that noise. In the journal it does no
     * harm, since no block of it passes for a transaction. */
    task.zero_inodes = !target->is_device && !target_is_authenticated(target) &&
                       target_usable_bytes(target) <= MAX_ZEROED_IMAGE_BYTES;
    fit_label(&task, options->label ? options->label : "");

    struct attach_request request = { .name = name, .ready = make, .context = &task, .once = true };
    return attach_run(target, options, &request, error);
}
