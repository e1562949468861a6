/* Mounting the filesystem of an attached volume. */
#pragma once

#include "daemon/attach/helper.h"
#include "daemon/attach/owner.h"
#include "daemon/attach/record.h"

struct mount_request {
    const char *directory;
    const char *options; /* the user's, which override ours; may be null */
    bool removable;
    struct owner owner;
};

/* Mount record->device. Without a block device, that starts fuse2fs. */
int mount_filesystem(const struct record *record, const struct mount_request *request,
                     struct helper *fuse2fs, struct error *error);
