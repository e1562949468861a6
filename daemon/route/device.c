#include "daemon/route/device.h"

#include "base/fd.h"
#include "base/size.h"
#include "daemon/image/probe.h"
#include "daemon/system/process.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

int device_need_root(struct error *error)
{
    if (process_is_privileged())
        return 0;
    return error_set(error, EPERM, "it needs root" HINT "%s",
                     geteuid() ? "use sudo" : "give this container CAP_SYS_ADMIN");
}

void device_load_module(const char *module)
{
    struct error ignored; /* what counts is whether the driver is there afterwards */
    if (process_is_privileged())
        helper_run((const char *const[]){ "modprobe", module, NULL }, 0, NULL, &ignored);
}

int device_need_node(const char *path, const char *module, struct error *error)
{
    if (access(path, F_OK) < 0)
        device_load_module(module);
    auto_close int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd >= 0)
        return 0;
    int result = error_system(error, errno, "cannot open %s", path);
    if (result == -EACCES)
        return error_hint(error, "use sudo, or ask for access to %s", path);
    return error_hint(error, "run: sudo modprobe %s; a container needs --device %s", module, path);
}

/* An NBD device shows who connected it. A loop device has a new sequence number for each use, or
 * before Linux 5.15 at least the name of its file. */
static void read_identity(char identity[192], const char *node)
{
    static const char *const attributes[] = { "pid", "diskseq", "loop/backing_file" };
    char text[160];
    identity[0] = '\0';
    for (size_t i = 0; i < COUNT_OF(attributes) && !identity[0]; i++)
        if (file_read_text(text, sizeof text, "/sys/block/%s/%s", node, attributes[i]) > 0)
            snprintf(identity, 192, "%.24s=%s", attributes[i], text);
}

bool device_adopt(struct record *record)
{
    read_identity(record->identity, record->node);
    return record->identity[0];
}

bool device_is_ours(const struct record *record)
{
    if (!record->identity[0])
        return false;
    char identity[sizeof record->identity];
    read_identity(identity, record->node);
    return strcmp(identity, record->identity) == 0;
}

/* Make path lead to the device: a link to its node, or a node where a container's /dev has none. */
static int make_name(const char *path, const char *node)
{
    char target[48], text[32];
    unsigned major_number, minor_number;
    if (file_read_text(text, sizeof text, "/sys/class/block/%s/dev", node) < 0 ||
        sscanf(text, "%u:%u", &major_number, &minor_number) != 2)
        return -ENODEV;
    dev_t number = makedev(major_number, minor_number);

    if (mkdir(DEVICE_DIRECTORY, 0755) < 0 && errno != EEXIST)
        return -errno;
    unlink(path);
    struct stat status;
    snprintf(target, sizeof target, "/dev/%s", node);
    bool has_node = stat(target, &status) == 0 && status.st_rdev == number;
    return (has_node ? symlink(target, path) : mknod(path, S_IFBLK | 0600, number)) < 0 ? -errno
                                                                                        : 0;
}

struct device_path device_partition_path(const char *name, uint32_t number)
{
    struct device_path path;
    snprintf(path.text, sizeof path.text, DEVICE_DIRECTORY "/%s" DEVICE_PARTITION_MARK "%u", name,
             number);
    return path;
}

int device_publish_partition(const struct record *record, uint32_t number)
{
    char node[sizeof record->node + 11];
    snprintf(node, sizeof node, "%sp%u", record->node, number);
    return make_name(device_partition_path(record->name, number).text, node);
}

void device_withdraw(const struct record *record)
{
    char pattern[sizeof record->device + 2];
    auto_clear(globfree) glob_t found = { 0 };
    snprintf(pattern, sizeof pattern, "%s" DEVICE_PARTITION_MARK "*", record->device);
    if (record->device[0])
        glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        unlink(found.gl_pathv[i]);
    unlink(record->device);
}

int device_publish(struct record *record, const char *kind, uint32_t index, struct error *error)
{
    snprintf(record->node, sizeof record->node, "%s%u", kind, index);
    snprintf(record->device, sizeof record->device, DEVICE_DIRECTORY "/%s", record->name);
    device_withdraw(record);
    int result = make_name(record->device, record->node);
    return result < 0 ? error_system(error, result, "cannot make %s", record->device) : 0;
}

struct device_activity device_activity_parse(const char *stat_text)
{
    /* The columns are in the kernel's Documentation/block/stat.rst. */
    enum {
        READS = 0,
        WRITES = 4,
        WRITTEN_SECTORS = 6,
        IN_FLIGHT = 8,
        COLUMNS
    };
    uint64_t columns[COLUMNS] = { 0 };
    char *next = (char *)stat_text;
    for (size_t i = 0; i < COLUMNS; i++)
        columns[i] = strtoull(next, &next, 10);
    return (struct device_activity){ columns[READS] + columns[WRITES], columns[IN_FLIGHT],
                                     columns[WRITTEN_SECTORS] };
}

struct device_activity device_activity(const struct record *record)
{
    char text[512] = "";
    if (record->identity[0])
        file_read_text(text, sizeof text, "/sys/block/%s/stat", record->node);
    return device_activity_parse(text);
}
