#include "daemon/mount/footprint.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/proc.h"
#include "base/text.h"
#include "daemon/route/device.h"
#include "daemon/route/route.h"
#include "daemon/system/mounts.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define NAMED_USERS 8

DEFINE_RELEASE(FILE *, fclose);

static void find_devices(struct footprint *footprint, const char *node)
{
    char pattern[128];
    snprintf(pattern, sizeof pattern, "/sys/block/%s/{,%sp*/}dev", node, node);
    glob_t found = { 0 };
    glob(pattern, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc && i < FOOTPRINT_MAX_DEVICES; i++) {
        char text[32];
        unsigned major_number, minor_number;
        if (file_read_text(text, sizeof text, "%s", found.gl_pathv[i]) > 0 &&
            sscanf(text, "%u:%u", &major_number, &minor_number) == 2)
            footprint->devices[footprint->device_count++] = makedev(major_number, minor_number);
    }
    globfree(&found);
}

static bool has_device(const struct footprint *footprint, dev_t number)
{
    for (size_t i = 0; i < footprint->device_count; i++)
        if (footprint->devices[i] == number)
            return true;
    return false;
}

/* btrfs and FUSE make up their device numbers, so the source counts too. */
static bool is_mount_of(const struct footprint *footprint, const struct record *record,
                        struct libmnt_fs *mount)
{
    if (has_device(footprint, mnt_fs_get_devno(mount)))
        return true;
    const char *source = mnt_fs_get_source(mount);
    bool is_block = route_of(record)->makes_block_device;
    if (!source || !record->device[0] || (is_block && footprint->device_count == 0))
        return false;
    size_t name_bytes = strlen(record->device);
    if (strncmp(source, record->device, name_bytes) == 0 &&
        strchr(DEVICE_PARTITION_MARK, source[name_bytes]))
        return true;

    char node[48];
    int length = snprintf(node, sizeof node, "/dev/%s", record->node);
    return is_block && strncmp(source, node, length) == 0 &&
           (source[length] == '\0' || source[length] == 'p');
}

int footprint_read(struct footprint *footprint, const struct record *record, struct error *error)
{
    *footprint = (struct footprint){
        .table = mounts_read(),
        .supervisor = record->supervised ? record->pid : 0,
    };
    auto_release(mnt_free_iter) struct libmnt_iter *walk = mnt_new_iter(MNT_ITER_FORWARD);
    if (!footprint->table || !walk)
        return error_set(error, EIO, "cannot read the mount table");
    if (device_is_ours(record))
        find_devices(footprint, record->node);

    struct record_path fuse = record_path(record, RECORD_FUSE);
    struct libmnt_fs *mount;
    while (mnt_table_next_fs(footprint->table, walk, &mount) == 0)
        if (mnt_fs_streq_target(mount, fuse.text))
            footprint->bridge = mount;
        else if (footprint->mount_count < FOOTPRINT_MAX_MOUNTS &&
                 is_mount_of(footprint, record, mount))
            footprint->mounts[footprint->mount_count++] = mount;
    return 0;
}

void footprint_clear(struct footprint *footprint)
{
    mnt_unref_table(footprint->table);
    footprint->table = NULL;
}

bool footprint_has_filesystem(const struct footprint *footprint, dev_t number)
{
    for (size_t i = 0; i < footprint->mount_count; i++)
        if (mnt_fs_get_devno(footprint->mounts[i]) == number)
            return true;
    return has_device(footprint, number) ||
           (footprint->bridge && mnt_fs_get_devno(footprint->bridge) == number);
}

static bool has_mount(const struct footprint *footprint, uint64_t mount_id)
{
    for (size_t i = 0; i < footprint->mount_count; i++)
        if ((uint64_t)mnt_fs_get_id(footprint->mounts[i]) == mount_id)
            return true;
    return false;
}

/* What is mounted on "/" hides nothing from those who have the old root. */
static bool is_on_the_way(struct libmnt_fs *mount, struct libmnt_fs *to)
{
    const char *path = mnt_fs_get_target(mount);
    return path[1] && path_is_within(mnt_fs_get_target(to), path);
}

/* A mount of something else in this parent: any, or one on the way to where `child` is. */
static struct libmnt_fs *find_foreign(const struct footprint *footprint, int parent_id,
                                      struct libmnt_fs *child)
{
    auto_release(mnt_free_iter) struct libmnt_iter *walk = mnt_new_iter(MNT_ITER_FORWARD);
    struct libmnt_fs *other;
    while (walk && mnt_table_next_fs(footprint->table, walk, &other) == 0)
        if (mnt_fs_get_parent_id(other) == parent_id && other != child &&
            !has_mount(footprint, mnt_fs_get_id(other)) && (!child || is_on_the_way(other, child)))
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
    if (above[1] && path_is_within(rest, above))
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
    if (file_read_text(info, sizeof info, "/proc/self/fdinfo/%d", fd) > 0)
        line = strstr(info, label);
    if (!line || strtol(line + strlen(label), NULL, 10) != mnt_fs_get_id(mount))
        return -EXDEV;
    return take_fd(&fd);
}

static bool leads_into(const struct footprint *footprint, int directory_fd, const char *link)
{
    /* From the kernel's cache alone: the filesystem may be dead, ours or another. */
    struct statx status;
    if (statx(directory_fd, link, AT_STATX_DONT_SYNC, STATX_TYPE | STATX_MNT_ID, &status) < 0)
        return false;
    if (S_ISBLK(status.stx_mode) &&
        has_device(footprint, makedev(status.stx_rdev_major, status.stx_rdev_minor)))
        return true;
    if ((status.stx_mask & STATX_MNT_ID) && has_mount(footprint, status.stx_mnt_id))
        return true;
    return footprint_has_filesystem(footprint, makedev(status.stx_dev_major, status.stx_dev_minor));
}

static bool has_open(const struct footprint *footprint, pid_t pid)
{
    auto_release(closedir) DIR *fds = proc_list(pid, "fd");
    if (!fds)
        return false;
    bool found =
        leads_into(footprint, dirfd(fds), "../cwd") || leads_into(footprint, dirfd(fds), "../root");
    for (int fd; !found && (fd = proc_next(fds)) >= 0;) {
        char link[16];
        snprintf(link, sizeof link, "%d", fd);
        found = leads_into(footprint, dirfd(fds), link);
    }
    return found;
}

static bool has_mapped(const struct footprint *footprint, pid_t pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/maps", pid);
    auto_release(fclose) FILE *maps = fopen(path, "re");
    auto_free char *line = NULL;
    size_t capacity = 0;
    while (maps && getline(&line, &capacity, maps) > 0) {
        unsigned major_number, minor_number;
        if (sscanf(line, "%*s %*s %*s %x:%x", &major_number, &minor_number) == 2 &&
            footprint_has_filesystem(footprint, makedev(major_number, minor_number)))
            return true;
    }
    return false;
}

static bool is_staff(const struct footprint *footprint, pid_t pid)
{
    pid_t supervisor = footprint->supervisor, parent;
    return supervisor && (pid == supervisor || (proc_state(pid, &parent) && parent == supervisor));
}

pid_t footprint_next_user(const struct footprint *footprint, DIR *processes)
{
    for (pid_t pid; (pid = proc_next(processes)) > 0;)
        if (pid != getpid() && (has_open(footprint, pid) || has_mapped(footprint, pid)) &&
            !is_staff(footprint, pid))
            return pid;
    return 0;
}

/* A fuse2fs that the user started on the bridge's file ends with its mount, which we remove. */
static bool is_driver(const struct footprint *footprint, const char *program)
{
    return footprint->bridge && footprint->mount_count && strcmp(program, "fuse2fs") == 0;
}

struct user_names footprint_users(const struct footprint *footprint)
{
    auto_release(closedir) DIR *processes = proc_list(0, NULL);
    struct user_names names = { "" };
    unsigned count = 0;
    char name[20];
    for (pid_t pid; (pid = footprint_next_user(footprint, processes));)
        if (file_read_text(name, sizeof name, "/proc/%d/comm", pid) >= 0 &&
            !is_driver(footprint, name) && count++ < NAMED_USERS)
            text_append(names.text, sizeof names.text, "%s%s (%d)", count > 1 ? ", " : "", name,
                        pid);
    if (count > NAMED_USERS)
        text_append(names.text, sizeof names.text, " and %u more", count - NAMED_USERS);
    return names;
}
