/* The block device of an open volume, on either route that has one, as its record describes it. */
#pragma once

#include "daemon/attach/record.h"

#define DEVICE_DIRECTORY "/dev/nbdcrypt"

/* Note in the record that the caller has just connected this NBD device, and give it its name. */
int device_adopt_nbd(struct record *record, uint32_t index, struct error *error);

/* Put a free loop device on a file, and do the same. */
int device_attach_loop(struct record *record, const char *path, struct error *error);

/* Whether record->node is still this volume's. Once it is free, anyone may take it. */
bool device_is_ours(const struct record *record);

/* How many requests it has finished and how many it is waiting for; zeroes if there is no device.
 */
struct device_activity {
    uint64_t finished;
    uint64_t waiting;
};
struct device_activity device_activity(const struct record *record);

/* The same for any block device, from the text of its "stat" in sysfs. */
struct device_activity device_activity_parse(const char *stat_text);

/* Take its name away and let go of it, flushing nothing. It is free once nobody has it open. */
void device_detach(const struct record *record);
