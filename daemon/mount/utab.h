/* libmount's notes on mounts, in /run/mount/utab. The kernel knows our mount by its filesystem's
 * type, so only a note there makes umount(8) run umount.nbdcrypt. Only root can write one. */
#pragma once

#include "daemon/attach/record.h"

/* For the volume's mount on path. remarks, further options to keep there, may be null. */
void utab_add(const struct record *record, const char *path, const char *remarks);

/* Once nothing is mounted on record->mount_point. */
void utab_remove(const struct record *record);
