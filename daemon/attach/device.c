#include "daemon/attach/device.h"

#include "base/cleanup.h"
#include "base/fd.h"
#include "base/size.h"
#include "daemon/attach/nbd_device.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define LOOP_TRIES 16 /* others may take the free device first */

/* An NBD device shows who connected it. A loop device has a new sequence number for each use, or
 * before Linux 5.15 at least the name of its file. */
static void read_identity(char identity[192], const char *node)
{
    static const char *const attributes[] = { "pid", "diskseq", "loop/backing_file" };
    char text[160];
    identity[0] = '\0';
    for (size_t i = 0; i < COUNT_OF(attributes) && !identity[0]; i++)
        if (file_read_text(text, sizeof(text), "/sys/block/%s/%s", node, attributes[i]) > 0)
            snprintf(identity, 192, "%.24s=%s", attributes[i], text);
}

bool device_is_ours(const struct record *record)
{
    if (!record->node[0] || !record->identity[0])
        return false;
    char identity[sizeof(record->identity)];
    read_identity(identity, record->node);
    return strcmp(identity, record->identity) == 0;
}

/* Make path lead to the device: a link to its node, or a node where a container's /dev has none. */
static int make_name(const char *path, const char *node)
{
    char target[48], text[32];
    unsigned major_number, minor_number;
    if (file_read_text(text, sizeof(text), "/sys/block/%s/dev", node) < 0 ||
        sscanf(text, "%u:%u", &major_number, &minor_number) != 2)
        return -ENODEV;
    dev_t number = makedev(major_number, minor_number);

    if (mkdir(DEVICE_DIRECTORY, 0755) < 0 && errno != EEXIST)
        return -errno;
    unlink(path);
    struct stat status;
    snprintf(target, sizeof(target), "/dev/%s", node);
    bool has_node = stat(target, &status) == 0 && status.st_rdev == number;
    return (has_node ? symlink(target, path) : mknod(path, S_IFBLK | 0600, number)) < 0 ? -errno
                                                                                        : 0;
}

static int publish(struct record *record, const char *kind, uint32_t index, struct error *error)
{
    snprintf(record->node, sizeof(record->node), "%s%u", kind, index);
    snprintf(record->device, sizeof(record->device), DEVICE_DIRECTORY "/%s", record->name);
    int result = make_name(record->device, record->node);
    return result < 0 ? error_system(error, result, "cannot make %s", record->device) : 0;
}

int device_adopt_nbd(struct record *record, uint32_t index, struct error *error)
{
    int result = publish(record, "nbd", index, error);
    read_identity(record->identity, record->node);
    if (!record->identity[0]) /* without sysfs, nobody else will know that it is ours */
        nbd_device_disconnect(index);
    return result;
}

static int configure_loop(const struct record *record, int file_fd)
{
    auto_close int fd = open(record->device, (record->readonly ? O_RDONLY : O_RDWR) | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    /* Direct I/O keeps a second copy of the plaintext out of the page cache. */
    struct loop_config config = {
        .fd = file_fd,
        .block_size = record->sector_bytes,
        .info.lo_flags = LO_FLAGS_DIRECT_IO | (record->readonly ? LO_FLAGS_READ_ONLY : 0),
    };
    return ioctl(fd, LOOP_CONFIGURE, &config) < 0 ? -errno : 0;
}

int device_attach_loop(struct record *record, const char *path, struct error *error)
{
    auto_close int file_fd = open(path, (record->readonly ? O_RDONLY : O_RDWR) | O_CLOEXEC);
    if (file_fd < 0)
        return error_system(error, errno, "cannot open %s", path);
    auto_close int control_fd = open("/dev/loop-control", O_RDWR | O_CLOEXEC);

    int result = -EBUSY;
    for (int tries = 0; result == -EBUSY && tries < LOOP_TRIES; tries++) {
        int index = control_fd < 0 ? -1 : ioctl(control_fd, LOOP_CTL_GET_FREE);
        if (index < 0)
            return error_system(error, errno, "cannot get a loop device");
        if ((result = publish(record, "loop", index, error)) < 0)
            return result;
        result = configure_loop(record, file_fd);
    }
    if (result < 0)
        return error_system(error, result, "cannot set up /dev/%s", record->node);
    read_identity(record->identity, record->node);
    return 0;
}

struct device_activity device_activity_parse(const char *stat_text)
{
    /* The columns are in the kernel's Documentation/block/stat.rst. */
    enum {
        READS = 0,
        WRITES = 4,
        IN_FLIGHT = 8,
        COLUMNS
    };
    uint64_t columns[COLUMNS] = { 0 };
    char *next = (char *)stat_text;
    for (size_t i = 0; i < COLUMNS; i++)
        columns[i] = strtoull(next, &next, 10);
    return (struct device_activity){ columns[READS] + columns[WRITES], columns[IN_FLIGHT] };
}

struct device_activity device_activity(const struct record *record)
{
    char text[512] = "";
    if (record->node[0])
        file_read_text(text, sizeof(text), "/sys/block/%s/stat", record->node);
    return device_activity_parse(text);
}

static void clear_loop(const struct record *record)
{
    char path[48];
    snprintf(path, sizeof(path), "/dev/%s", record->node);
    auto_close int fd = open(access(path, F_OK) == 0 ? path : record->device, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        ioctl(fd, LOOP_CLR_FD);
}

void device_detach(const struct record *record)
{
    if (!record->node[0])
        return;
    unsigned index;
    if (device_is_ours(record)) {
        if (sscanf(record->node, "nbd%u", &index) == 1)
            nbd_device_disconnect(index);
        else
            clear_loop(record);
    }
    unlink(record->device);
}
