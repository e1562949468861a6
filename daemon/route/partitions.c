#include "daemon/route/partitions.h"

#include "base/fd.h"
#include "daemon/image/content.h"
#include "daemon/route/device.h"
#include "daemon/route/route.h"
#include "daemon/system/report.h"

#include <fcntl.h>
#include <linux/blkpg.h>
#include <string.h>
#include <sys/ioctl.h>

/* For a kernel that was built without that kind of table. */
static int add_partition(int fd, const struct partition *partition)
{
    struct blkpg_partition wanted = { .start = (long long)partition->offset,
                                      .length = (long long)partition->bytes,
                                      .pno = (int)partition->number };
    struct blkpg_ioctl_arg call = { BLKPG_ADD_PARTITION, 0, sizeof wanted, &wanted };
    return ioctl(fd, BLKPG, &call) < 0 && errno != EBUSY ? -errno : 0;
}

void partitions_show(const struct record *record)
{
    const struct route *route = route_of(record);
    auto_close int fd = route->makes_block_device ? open(record->device, O_RDONLY | O_CLOEXEC) : -1;
    const struct place place = { .kind = PLACE_DISK, .fd = fd, .bytes = fd_bytes_left(fd) };
    if (fd < 0 || !content_is_readable(&place))
        return;
    struct table_reading table = content_table_reading(&place, (uint32_t)record->sector_bytes);
    if (table.sector_bytes != record->sector_bytes) /* Linux would find none, or wrong ones */
        return;
    if (route->scan)
        route->scan(fd);

    struct partitions partitions;
    if (probe_partitions(&place, table.sector_bytes, &partitions, &(struct error){ 0 }) < 0)
        return;
    for (const struct partition *it = partitions.list; it < partitions.list + partitions.count;
         it++) {
        int result = device_publish_partition(record, it->number);
        if (result == -ENODEV)
            result = add_partition(fd, it) ?: device_publish_partition(record, it->number);
        if (result < 0)
            report_warning("partition %u in %s gets no device: %s", it->number, record->name,
                           it->offset + it->bytes > place.bytes ? "it reaches past the volume's end"
                                                                : strerror(-result));
    }
}
