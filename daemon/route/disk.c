#include "daemon/route/disk.h"

#include "base/fd.h"
#include "daemon/route/device.h"
#include "daemon/system/mounts.h"

#include <fcntl.h>
#include <glob.h>
#include <libmount.h>
#include <string.h>
#include <sys/sysmacros.h>

/* Read an attribute of a device or, for a partition, of its disk. Empty if there is none. */
static const char *read_attribute(int layer, const char *name, char *text, size_t text_bytes)
{
    if (file_read_text(text, text_bytes, "/proc/self/fd/%d/%s", layer, name) < 0)
        file_read_text(text, text_bytes, "/proc/self/fd/%d/../%s", layer, name);
    return text;
}
#define ATTRIBUTE(layer, name, text) read_attribute(layer, name, text, sizeof(text))

static void lose_sight(struct disk *disk)
{
    disk->removable = disk->hidden = true;
}

static void add_file(struct disk *disk, const char *path);
static void add_layer(struct disk *disk, const char *link);

static void add_matches(struct disk *disk, const char *pattern)
{
    auto_clear(globfree) glob_t found = { 0 };
    glob(pattern, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_layer(disk, found.gl_pathv[i]);
}

/* link leads to a block device's directory in sysfs. */
static void add_layer(struct disk *disk, const char *link)
{
    char path[PATH_MAX], text[32];
    /* Unlike the path, which the next disk inherits, the descriptor stays with this one. */
    int layer = disk->layer_count < DISK_MAX_LAYERS && realpath(link, path)
                    ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC)
                    : -1;
    if (layer < 0) {
        lose_sight(disk);
        return;
    }
    disk->layers[disk->layer_count++] = layer;

    /* USB drives and SD cards often deny that they are removable. */
    disk->removable |= strstr(path, "/usb") || strstr(path, "/mmc") ||
                       strcmp(ATTRIBUTE(layer, "removable", text), "1") == 0;
    if (strstr(path, "/virtual/block/nbd"))
        lose_sight(disk);
    else if (ATTRIBUTE(layer, "loop/backing_file", path)[0])
        add_file(disk, path);
    snprintf(path, sizeof path, "/proc/self/fd/%d/{,../}slaves/*", layer); /* LVM, RAID, dm-crypt */
    add_matches(disk, path);
}

static bool add_device(struct disk *disk, dev_t number)
{
    char link[64];
    snprintf(link, sizeof link, "/sys/dev/block/%u:%u", major(number), minor(number));
    if (access(link, F_OK) < 0)
        return false;
    add_layer(disk, link);
    return true;
}

/* The mount names one device of a btrfs, and sysfs all that it is spread over. */
static bool add_btrfs(struct disk *disk, const char *source)
{
    char device[PATH_MAX], pattern[128];
    auto_clear(globfree) glob_t found = { 0 };
    if (!realpath(source, device))
        return false;
    snprintf(pattern, sizeof pattern, "/sys/fs/btrfs/*/devices/%.64s", basename(device));
    if (glob(pattern, 0, NULL, &found) != 0)
        return false;
    strcpy(basename(found.gl_pathv[0]), "*");
    add_matches(disk, found.gl_pathv[0]);
    return true;
}

/* btrfs and FUSE make up their device numbers, so only the mount tells what lies beneath. */
static void add_mount_of(struct disk *disk, const char *path)
{
    auto_release(mnt_unref_table) struct libmnt_table *table = mounts_read();
    struct libmnt_fs *mount = mnt_table_find_mountpoint(table, path, MNT_ITER_BACKWARD);
    const char *type = mnt_fs_get_fstype(mount), *source = mnt_fs_get_source(mount);
    if (!type || !source || (strcmp(type, "btrfs") == 0 && add_btrfs(disk, source)))
        return;
    struct file_id id = source[0] == '/' ? file_id_of_cached_path(source) : (struct file_id){ 0 };
    disk->removable |= mnt_fs_is_netfs(mount) || strncmp(type, "fuse", 4) == 0;
    if (!file_id_is_disk(id) || !add_device(disk, id.device))
        disk->hidden |= strcmp(type, "tmpfs") != 0;
}

static void add_file(struct disk *disk, const char *path)
{
    if (!add_device(disk, file_id_of_path(path).device))
        add_mount_of(disk, path);
}

void disk_inspect(struct disk *disk, const struct place *place)
{
    *disk = (struct disk){ 0 };
    struct stat status;
    if (place->kind == PLACE_REMOTE || fstat(place->fd, &status) < 0) {
        lose_sight(disk);
        return;
    }
    disk->is_direct = add_device(disk, file_id_of_status(&status).device) && disk->layer_count > 0;
    if (!disk->is_direct) {
        add_mount_of(disk, place->path);
        return;
    }
    char text[32];
    ATTRIBUTE(disk->layers[0], "diskseq", disk->medium);
    /* Virtual devices, which have no "device" link, say nothing true of their speed. */
    disk->fast = !disk->removable &&
                 strcmp(ATTRIBUTE(disk->layers[0], "queue/rotational", text), "0") == 0 &&
                 (faccessat(disk->layers[0], "device", F_OK, 0) == 0 ||
                  faccessat(disk->layers[0], "../device", F_OK, 0) == 0);
}

void disk_clear(struct disk *disk)
{
    while (disk->layer_count > 0)
        close(disk->layers[--disk->layer_count]);
    disk->is_direct = false;
}

bool disk_is_gone(const struct disk *disk)
{
    if (!disk->is_direct)
        return false;
    /* A read that fails for want of memory or descriptors must not pass for an unplugging. */
    if (faccessat(disk->layers[0], "size", F_OK, 0) < 0)
        return errno == ENOENT;
    char text[32];
    if (strcmp(ATTRIBUTE(disk->layers[0], "size", text), "0") == 0)
        return true;
    return disk->medium[0] && ATTRIBUTE(disk->layers[0], "diskseq", text)[0] &&
           strcmp(text, disk->medium) != 0;
}

uint64_t disk_progress(const struct disk *disk)
{
    uint64_t finished = 0;
    for (size_t i = 0; i < disk->layer_count; i++) {
        char text[512];
        finished += device_activity_parse(ATTRIBUTE(disk->layers[i], "stat", text)).finished;
    }
    return finished;
}
