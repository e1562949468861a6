/* The devices that a route needs, and the block device that it makes. */
#pragma once

#include "daemon/attach/record.h"

/* Both say how to get what is missing. The second loads the module, if it may. */
int device_need_root(struct error *error);
int device_need_node(const char *path, const char *module, struct error *error);
void device_load_module(const char *module);

/* Note in the record that the volume's device is, say, "nbd" 3, and give it its name for users. */
int device_publish(struct record *record, const char *kind, uint32_t index, struct error *error);

/* The name for users of a partition of the volume called name. No volume's name has the mark. */
#define DEVICE_PARTITION_MARK "@"
struct device_path {
    char text[RECORD_NAME_MAX + 32];
};
struct device_path device_partition_path(const char *name, uint32_t number);

/* Give a partition that name. Returns 0, -ENODEV if Linux lacks it, or another negative errno. */
int device_publish_partition(const struct record *record, uint32_t number);

/* Take away the names of the device and its partitions. */
void device_withdraw(const struct record *record);

/* Once it is connected: note what tells this use of it from a later one. False without sysfs. */
bool device_adopt(struct record *record);

/* Whether record->node is still this volume's. Once it is free, anyone may take it. */
bool device_is_ours(const struct record *record);

/* How many requests it has finished, and is waiting for; zeroes if there is no device. */
struct device_activity {
    uint64_t finished;
    uint64_t waiting;
    uint64_t written_sectors;
};
struct device_activity device_activity(const struct record *record);

/* The same for any block device, from the text of its "stat" in sysfs. */
struct device_activity device_activity_parse(const char *stat_text);
