/* Mounting the filesystem of an attached volume, on a directory that is fit for it. */
#pragma once

#include "daemon/attach/record.h"
#include "daemon/system/process.h"

#include <sys/types.h>

/* Who a new filesystem belongs to, and the files of one that stores no owners. */
struct owner {
    bool is_known;
    uid_t uid;
    gid_t gid;
};

/* The user behind sudo, or else the caller. */
struct owner owner_by_default(void);

/* Texts are borrowed, and may be null. */
struct mounting {
    const char *point;   /* made if it is missing */
    const char *options; /* the user's, which override ours */
    const char *remarks; /* the options that are only for other programs, such as _netdev */
    struct owner owner;
    bool closes_on_unmount;
    bool is_trusted; /* even if it is removable */
};

/* The flags that a mount has unless its options override them. */
static inline const char *mount_default_flags(const struct record *record)
{
    return record->removable ? ",nosuid,nodev" : "";
}

/* Refuse a record->mount_point that cannot or must not be mounted on. */
int mount_point_check(const struct record *record, struct error *error);

/* Make it if it is missing, and note that in the record. */
int mount_point_make(struct record *record, struct error *error);

/* Remove it if we made it and it is empty, so that nothing is saved there in the clear. */
void mount_point_remove(const struct record *record);

/* Mount record->device there. Without a block device, that starts fuse2fs. */
int mount_filesystem(const struct record *record, const struct mounting *mounting,
                     struct helper *fuse2fs, struct error *error);
