/* Getting a volume out of use: its mounts, then its device. */
#pragma once

#include "daemon/attach/record.h"

enum unmount_flags {
    UNMOUNT_FORCE = 1,      /* take a busy mount away from its users */
    UNMOUNT_DEAD = 2,       /* nothing can be written any more, so do not try */
    UNMOUNT_REGARDLESS = 4, /* with force: even from writers that cannot be stopped */
};

/* Whether, under these flags, something in the way keeps the volume in service. */
static inline bool unmount_may_refuse(unsigned flags)
{
    return !(flags & UNMOUNT_FORCE) || !(flags & (UNMOUNT_DEAD | UNMOUNT_REGARDLESS));
}

/* Write out every mount of the volume. */
int unmount_write_out(const struct record *record, struct error *error);

/* Write out and unmount every mount of the volume; with force, also stop its filesystems that no
 * path leads to. Returns -EBUSY, naming what is in the way; or another error if data could not be
 * written, but the mounts are gone; or else how many were forced. */
int unmount_all(const struct record *record, unsigned flags, struct error *error);

/* -EBUSY, naming the users, if some program that the caller can see uses the volume, or
 * another device lies on it. Unless it may still be mounted, any use by the kernel counts too. */
int unmount_check_users(const struct record *record, bool mounted, struct error *error);

/* For a volume that was found busy: if one of those others lies on it or in it, describe that in
 * place of the processes that serve it. */
void unmount_blame_inner(const struct record *record, const struct record *others, size_t count,
                         struct error *error);

/* Make what was written to the device durable. */
int unmount_flush_device(const struct record *record, struct error *error);

/* Remove the bridge's mount, if there is one. */
void unmount_bridge(const struct record *record);
