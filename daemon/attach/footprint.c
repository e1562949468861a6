#include "daemon/attach/footprint.h"

#include "base/cleanup.h"
#include "base/fd.h"
#include "daemon/attach/device.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>

#define MOUNT_TABLE "/proc/self/mountinfo"

DEFINE_RELEASE(struct libmnt_iter *, mnt_free_iter);
DEFINE_RELEASE(struct libmnt_table *, mnt_unref_table);

static void find_devices(struct footprint *footprint, const char *node)
{
    char pattern[128];
    snprintf(pattern, sizeof(pattern), "/sys/block/%s/{,%sp*/}dev", node, node);
    glob_t found = { 0 };
    glob(pattern, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc && i < FOOTPRINT_MAX_DEVICES; i++) {
        char text[32];
        unsigned major_number, minor_number;
        if (file_read_text(text, sizeof(text), "%s", found.gl_pathv[i]) > 0 &&
            sscanf(text, "%u:%u", &major_number, &minor_number) == 2)
            footprint->devices[footprint->device_count++] = makedev(major_number, minor_number);
    }
    globfree(&found);
}

/* btrfs and FUSE make up their device numbers, so the source counts too. */
static bool is_mount_of(const struct footprint *footprint, const struct record *record,
                        struct libmnt_fs *mount)
{
    if (footprint_has_device(footprint, mnt_fs_get_devno(mount)))
        return true;
    const char *source = mnt_fs_get_source(mount);
    if (!source || !record->device[0] || (record->node[0] && footprint->device_count == 0))
        return false;
    if (strcmp(source, record->device) == 0)
        return true;

    char node[48];
    int length = snprintf(node, sizeof(node), "/dev/%s", record->node);
    return record->node[0] && strncmp(source, node, length) == 0 &&
           (source[length] == '\0' || source[length] == 'p');
}

int footprint_read(struct footprint *footprint, const struct record *record, struct error *error)
{
    *footprint = (struct footprint){
        .table = mnt_new_table_from_file(MOUNT_TABLE),
        .supervisor = record->supervised ? record->pid : 0,
    };
    auto_release(mnt_free_iter) struct libmnt_iter *walk = mnt_new_iter(MNT_ITER_FORWARD);
    if (!footprint->table || !walk)
        return error_set(error, EIO, "cannot read " MOUNT_TABLE);
    if (device_is_ours(record))
        find_devices(footprint, record->node);

    struct record_path fuse = record_path(record, RECORD_FUSE);
    struct libmnt_fs *mount;
    while (mnt_table_next_fs(footprint->table, walk, &mount) == 0) {
        if (mnt_fs_streq_target(mount, fuse.text))
            footprint->nbdfuse = mount;
        else if (footprint->mount_count < FOOTPRINT_MAX_MOUNTS &&
                 is_mount_of(footprint, record, mount))
            footprint->mounts[footprint->mount_count++] = mount;
    }
    return 0;
}

void footprint_release(struct footprint *footprint)
{
    mnt_unref_table(footprint->table);
    footprint->table = NULL;
}

bool footprint_has_device(const struct footprint *footprint, dev_t number)
{
    for (size_t i = 0; i < footprint->device_count; i++)
        if (footprint->devices[i] == number)
            return true;
    return false;
}

bool footprint_has_filesystem(const struct footprint *footprint, dev_t number)
{
    for (size_t i = 0; i < footprint->mount_count; i++)
        if (mnt_fs_get_devno(footprint->mounts[i]) == number)
            return true;
    return footprint_has_device(footprint, number) ||
           (footprint->nbdfuse && mnt_fs_get_devno(footprint->nbdfuse) == number);
}

bool footprint_has_mount(const struct footprint *footprint, uint64_t mount_id)
{
    for (size_t i = 0; i < footprint->mount_count; i++)
        if ((uint64_t)mnt_fs_get_id(footprint->mounts[i]) == mount_id)
            return true;
    return false;
}

static bool path_is_within(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    return strncmp(path, directory, length) == 0 && strchr("/", path[length]);
}

/* A mount of something else in this parent: any, or one on the way to where `child` is. */
static struct libmnt_fs *find_foreign(const struct footprint *footprint, int parent_id,
                                      struct libmnt_fs *child)
{
    auto_release(mnt_free_iter) struct libmnt_iter *walk = mnt_new_iter(MNT_ITER_FORWARD);
    struct libmnt_fs *other;
    while (walk && mnt_table_next_fs(footprint->table, walk, &other) == 0)
        if (mnt_fs_get_parent_id(other) == parent_id && other != child &&
            !footprint_has_mount(footprint, mnt_fs_get_id(other)) &&
            (!child || path_is_within(mnt_fs_get_target(child), mnt_fs_get_target(other))))
            return other;
    return NULL;
}

struct libmnt_fs *footprint_mount_inside(const struct footprint *footprint, struct libmnt_fs *mount)
{
    return find_foreign(footprint, mnt_fs_get_id(mount), NULL);
}

static struct libmnt_fs *find_parent(const struct footprint *footprint, struct libmnt_fs *mount)
{
    auto_release(mnt_free_iter) struct libmnt_iter *walk = mnt_new_iter(MNT_ITER_FORWARD);
    struct libmnt_fs *other;
    while (walk && mnt_table_next_fs(footprint->table, walk, &other) == 0)
        if (other != mount && mnt_fs_get_id(other) == mnt_fs_get_parent_id(mount))
            return other;
    return NULL;
}

struct libmnt_fs *footprint_mount_over(const struct footprint *footprint, struct libmnt_fs *mount)
{
    struct libmnt_fs *cover = find_foreign(footprint, mnt_fs_get_id(mount), mount);
    /* The table is not read in one step, so its parents might form a circle. */
    for (int left = mnt_table_get_nents(footprint->table); !cover && mount && left > 0; left--) {
        cover = find_foreign(footprint, mnt_fs_get_parent_id(mount), mount);
        mount = find_parent(footprint, mount);
    }
    return cover;
}

/* The directory that a mount is on, as a path within its parent's filesystem. */
static void locate(char place[static PATH_MAX], struct libmnt_fs *mount, struct libmnt_fs *parent)
{
    const char *root = mnt_fs_get_root(parent), *above = mnt_fs_get_target(parent);
    const char *rest = mnt_fs_get_target(mount);
    if (path_is_within(rest, above))
        rest += strlen(above);
    snprintf(place, PATH_MAX, "%s%s", strcmp(root, "/") == 0 ? "" : root, rest);
}

/* The peer group that follows a label such as "shared:" in the mount table, or 0. */
static long read_group(struct libmnt_fs *mount, const char *label)
{
    const char *found = strstr(mnt_fs_get_optional_fields(mount) ?: "", label);
    return found ? strtol(found + strlen(label), NULL, 10) : 0;
}

bool footprint_propagates(const struct footprint *footprint, struct libmnt_fs *one,
                          struct libmnt_fs *other)
{
    if (footprint_mount_inside(footprint, other)) /* the kernel may leave such a copy */
        return false;
    struct libmnt_fs *parents[] = { find_parent(footprint, one), find_parent(footprint, other) };
    long group = parents[0] && parents[1] ? read_group(parents[0], "shared:") : 0;
    if (!group ||
        (group != read_group(parents[1], "shared:") && group != read_group(parents[1], "master:")))
        return false;
    char places[2][PATH_MAX];
    locate(places[0], one, parents[0]);
    locate(places[1], other, parents[1]);
    return strcmp(places[0], places[1]) == 0;
}

int footprint_open_mount(struct libmnt_fs *mount)
{
    auto_close int fd =
        open(mnt_fs_get_target(mount), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    char info[256];
    const char *label = "mnt_id:", *line = NULL;
    if (file_read_text(info, sizeof(info), "/proc/self/fdinfo/%d", fd) > 0)
        line = strstr(info, label);
    if (!line || strtol(line + strlen(label), NULL, 10) != mnt_fs_get_id(mount))
        return -EXDEV;
    return take_fd(&fd);
}

static int mount_nowhere(const char *device, const char *type, const char *mode)
{
    auto_close int fd = fsopen(type, FSOPEN_CLOEXEC);
    if (fd < 0 || fsconfig(fd, FSCONFIG_SET_STRING, "source", device, 0) < 0 ||
        fsconfig(fd, FSCONFIG_SET_FLAG, mode, NULL, 0) < 0 ||
        fsconfig(fd, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return fsmount(fd, FSMOUNT_CLOEXEC, 0);
}

/* Only the driver that has the device, asked for the same mode, gets past the claim. */
int footprint_mount_claimant(const char *device, char type[static FOOTPRINT_TYPE_BYTES])
{
    char list[4096] = "", *rest = list;
    file_read_text(list, sizeof(list), "/proc/filesystems");
    for (const char *line; (line = strsep(&rest, "\n"));) {
        if (line[0] != '\t') /* it needs no device */
            continue;
        snprintf(type, FOOTPRINT_TYPE_BYTES, "%s", line + 1);
        int fd = mount_nowhere(device, type, "rw");
        if (fd >= 0 || (fd = mount_nowhere(device, type, "ro")) >= 0)
            return fd;
    }
    return -ENODEV;
}

bool footprint_is_mount_point(const char *path)
{
    auto_release(mnt_unref_table) struct libmnt_table *table = mnt_new_table_from_file(MOUNT_TABLE);
    return table && mnt_table_find_target(table, path, MNT_ITER_BACKWARD);
}

uint64_t footprint_namespace(void)
{
    return file_id_of_path("/proc/self/ns/mnt").inode;
}
