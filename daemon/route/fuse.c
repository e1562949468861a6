/* The two routes through the bridge's file: as it is, for fuse2fs, or under a loop device.
 *
 * Neither passes discards: a hole in a file must read as zeroes, and a discard leaves noise. Both
 * stop at the first failed write: fuse2fs would go on, and then destroy files that it had not
 * changed. */
#include "base/text.h"
#include "daemon/route/device.h"
#include "daemon/route/restart.h"
#include "daemon/route/route.h"
#include "daemon/server/server.h"
#include "daemon/system/mounts.h"
#include "daemon/system/parts.h"
#include "daemon/system/process.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <stdio.h>
#include <sys/stat.h>

#define LOOP_TRIES 16 /* others may take the free device first */

static int check_fuse(bool mounting, struct error *error)
{
    int result = device_need_node("/dev/fuse", "fuse", error);
    if (result == 0 && !process_is_privileged())
        result = process_require("fusermount3", "fuse3", error);
    if (result == 0 && mounting)
        result = process_require("fuse2fs", "fuse2fs", error);
    return result;
}

static int start_bridge(struct link *link, struct error *error)
{
    struct record *record = link->record;
    struct record_path directory = record_path(record, RECORD_FUSE);
    struct record_path socket = record_path(record, RECORD_SOCKET);
    auto_free char *program = NULL;
    int result = part_find(PART_BRIDGE, &program, error);
    if (result < 0)
        return result;
    if (mkdir(directory.text, 0700) < 0)
        return error_system(error, errno, "cannot make %s", directory.text);
    record->connections = 1;
    const char *argv[] = { program, socket.text, directory.text, RECORD_FUSE_NAME, NULL };
    return mounts_start_fuse(&link->bridge, (struct process_request){ .argv = argv },
                             directory.text, server_death_fd(link->server), link->waiter, error);
}

static int attach_fuse(struct link *link, struct error *error)
{
    int result = start_bridge(link, error);
    if (result == 0)
        TEXT_COPY(link->record->device, record_path(link->record, RECORD_FUSE_FILE).text);
    return result;
}

/* The bridge waits at the socket for a new server, and repeats its requests by itself. */
static int tend(struct link *link, struct error *error)
{
    if (helper_wait(&link->bridge, 0, error) != -ETIMEDOUT)
        return error_as(error, ECHILD);
    if (!server_has_died(link->server))
        return 0;
    server_await_exit(link->server);
    return waiter_wait(link->waiter, -1, 0) < 0 ? 0 : restart_server(link, error);
}

const struct route route_fuse = {
    .name = "fuse",
    .description = "FUSE alone",
    .has_bridge = true,
    .check = check_fuse,
    .attach = attach_fuse,
    .tend = tend,
};

static int check_loop(bool mounting, struct error *error)
{
    (void)mounting;
    int result = device_need_root(error);
    if (result == 0)
        result = device_need_node("/dev/loop-control", "loop", error);
    return result < 0 ? result : device_need_node("/dev/fuse", "fuse", error);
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

static int attach_loop(struct link *link, struct error *error)
{
    struct record *record = link->record;
    struct record_path file = record_path(record, RECORD_FUSE_FILE);
    int result = start_bridge(link, error);
    if (result < 0)
        return result;
    auto_close int file_fd = open(file.text, (record->readonly ? O_RDONLY : O_RDWR) | O_CLOEXEC);
    if (file_fd < 0)
        return error_system(error, errno, "cannot open %s", file.text);
    auto_close int control_fd = open("/dev/loop-control", O_RDWR | O_CLOEXEC);

    result = -EBUSY;
    for (int tries = 0; result == -EBUSY && tries < LOOP_TRIES; tries++) {
        int index = control_fd < 0 ? -1 : ioctl(control_fd, LOOP_CTL_GET_FREE);
        if (index < 0)
            return error_system(error, errno, "cannot get a loop device");
        if ((result = device_publish(record, "loop", index, error)) < 0)
            return result;
        result = configure_loop(record, file_fd);
    }
    if (result < 0)
        return error_system(error, result, "cannot set up /dev/%s", record->node);
    device_adopt(record);
    return 0;
}

/* Not along with the other flags: it reads the volume at once. */
static void scan_loop(int fd)
{
    struct loop_info64 info;
    if (ioctl(fd, LOOP_GET_STATUS64, &info) < 0)
        return;
    info.lo_flags |= LO_FLAGS_PARTSCAN;
    ioctl(fd, LOOP_SET_STATUS64, &info);
}

static void detach_loop(const struct record *record)
{
    char path[48];
    snprintf(path, sizeof path, "/dev/%s", record->node);
    auto_close int fd = open(access(path, F_OK) == 0 ? path : record->device, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        ioctl(fd, LOOP_CLR_FD);
}

const struct route route_loop = {
    .name = "loop",
    .description = "FUSE and a loop device",
    .makes_block_device = true,
    .has_bridge = true,
    .check = check_loop,
    .attach = attach_loop,
    .scan = scan_loop,
    .tend = tend,
    .detach = detach_loop,
};
