#include "daemon/attach/idle.h"

#include "base/clock.h"
#include "base/fd.h"
#include "daemon/mount/unmount.h"
#include "daemon/route/device.h"
#include "daemon/route/route.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

#define REST_MS 1500

/* The kernel keeps the time of the bridge's file, and so shows writes that it has only cached. A
 * filesystem on a loop device shows its changes when it commits its journal, which ext4 does within
 * five seconds; but ext4 also tells of new data at once. 0 if the device is out of reach. */
static uint64_t read_mark(const struct record *record)
{
    if (!route_of(record)->makes_block_device)
        return file_time_of_cached_path(record->device);
    char blocks[32] = "";
    file_read_text(blocks, sizeof blocks, "/sys/fs/ext4/%s/delayed_allocation_blocks",
                   record->node);
    return device_activity(record).written_sectors + (strtoull(blocks, NULL, 10) << 32);
}

bool idle_is_due(struct idle *idle, const struct record *record)
{
    if (!route_of(record)->has_bridge || record->readonly)
        return false;
    uint64_t mark = read_mark(record);
    double now_ms = clock_ms(CLOCK_MONOTONIC);
    if (mark != idle->mark)
        *idle = (struct idle){ mark, now_ms };
    if (mark == 0 || idle->changed_ms == 0 || now_ms - idle->changed_ms < REST_MS)
        return false;
    idle->changed_ms = 0;
    return true;
}

/* Through the device, because syncfs needs the mount, and would make umount fail meanwhile. */
int idle_write_out(void *context, struct error *error)
{
    const struct record *record = context;
    if (route_of(record)->makes_block_device) {
        auto_close int fd = open(record->device, O_RDONLY | O_CLOEXEC);
        ioctl(fd, BLKFLSBUF);
    }
    /* A write past the end fails one flush and harms nothing. A real failure stays. */
    return unmount_flush_device(record, error) < 0 ? unmount_flush_device(record, error) : 0;
}
