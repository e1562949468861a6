/* Running fuse2fs, and which features of an ext filesystem it can be trusted with. */
#pragma once

#include "daemon/attach/record.h"
#include "daemon/system/process.h"

/* Warn, by name, of each other feature of the filesystem on record->device. Returns whether its
 * journal needs replaying, which fuse2fs does not do when it only reads. */
bool fuse2fs_check_features(const struct record *record);

/* Start it with our mends (mend/mend.c), and wait until it has mounted record->mount_point. */
int fuse2fs_start(struct helper *fuse2fs, const struct record *record, const char *options,
                  struct error *error);
