/* Which features of an ext filesystem fuse2fs can be trusted with. */
#pragma once

#include "daemon/attach/record.h"

/* Warn, by name, of each other feature of the filesystem on record->device. Returns whether its
 * journal needs replaying, which fuse2fs does not do when it only reads. */
bool fuse2fs_check_features(const struct record *record);
