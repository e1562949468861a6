/* The caller's mounts, whoever made them. */
#pragma once

#include "base/cleanup.h"
#include "daemon/system/process.h"
#include "daemon/system/waiter.h"

#include <libmount.h>

DEFINE_RELEASE(struct libmnt_table *, mnt_unref_table);
DEFINE_RELEASE(struct libmnt_context *, mnt_free_context);
DEFINE_RELEASE(struct libmnt_iter *, mnt_free_iter);

/* NULL on failure. */
struct libmnt_table *mounts_read(void);
struct libmnt_table *mounts_read_fstab(void);

bool mounts_has_option(struct libmnt_fs *mount, const char *option);

/* A number that tells the caller's mount namespace from others. */
uint64_t mounts_namespace(void);

/* Whether a filesystem is mounted on this canonical path; and whether autofs waits there for one.
 */
bool mounts_has_point(const char *path);
bool mounts_has_automount(const char *path);

/* Whether the caller is in an automounter's process group, as a mount helper that it ran is. Then
 * it must stay there: while the automounter waits for a helper, everyone else waits at the mount
 * point. */
bool mounts_is_automounter(void);

/* Whether the file at path, which may be null, lies on another machine. except names a type of
 * filesystem that does not count, or is null. */
bool mounts_is_networked(const char *path, const char *except);

/* Start a FUSE server, and wait until it has mounted directory. One that talks to nbdkit comes with
 * the descriptor that tells of nbdkit's death, and like nbdkit is stopped by nothing but
 * helper_clear or the end of the calling thread. Others have -1. waiter may be null. */
int mounts_start_fuse(struct helper *helper, struct process_request request, const char *directory,
                      int death_fd, struct waiter *waiter, struct error *error);

/* Unmount what is on top at path. -EBUSY if it is in use. */
int mounts_remove(const char *path, bool lazily, struct error *error);
