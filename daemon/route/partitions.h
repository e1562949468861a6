/* The partitions of a table inside an open volume. */
#pragma once

#include "daemon/attach/record.h"

/* Make them appear as devices, each with its name for users (device.h), if the route makes a block
 * device and the table was made for its sector size. Reads the volume, so it is for a job. */
void partitions_show(const struct record *record);
