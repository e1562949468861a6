/* Where an open volume shows in this mount namespace: its device, its partitions, every mount of
 * them, whoever made it, and the processes that use those. */
#pragma once

#include "daemon/attach/record.h"

#include <dirent.h>
#include <libmount.h>
#include <sys/types.h>

#define FOOTPRINT_MAX_DEVICES 256 /* Linux allows a disk no more */
#define FOOTPRINT_MAX_MOUNTS 256  /* more are found once these are gone */

struct footprint {
    struct libmnt_table *table;                     /* all mounts */
    struct libmnt_fs *mounts[FOOTPRINT_MAX_MOUNTS]; /* the volume's, oldest first */
    size_t mount_count;
    struct libmnt_fs *bridge; /* the mount that holds the plaintext as a file, or null */
    dev_t devices[FOOTPRINT_MAX_DEVICES]; /* the whole, and then its partitions */
    size_t device_count;
    pid_t supervisor; /* 0 if it has none */
};

/* Clear the footprint whatever the result. Never touches the volume, which may be dead. */
int footprint_read(struct footprint *footprint, const struct record *record, struct error *error);
void footprint_clear(struct footprint *footprint);

/* Whether files with this st_dev are in the volume, or are the volume. */
bool footprint_has_filesystem(const struct footprint *footprint, dev_t number);

/* A mount of something else on or below one of the volume's, or NULL. */
struct libmnt_fs *footprint_mount_inside(const struct footprint *footprint,
                                         struct libmnt_fs *mount);

/* A mount of something else that keeps its path from leading to one of the volume's, or NULL. */
struct libmnt_fs *footprint_mount_over(const struct footprint *footprint, struct libmnt_fs *mount);

/* Whether unmounting one is sure to take the other along, as its twin by propagation: their parents
 * are peers, or master and slave, and nothing else is mounted inside the other. A longer chain of
 * slaves is not followed. */
bool footprint_propagates(const struct footprint *footprint, struct libmnt_fs *one,
                          struct libmnt_fs *other);

/* Open the root of a mount, making sure that the path still leads there. Returns a descriptor or a
 * negative errno. */
int footprint_open_mount(struct libmnt_fs *mount);

/* The next in a list of processes (base/proc.h) that has the device or one of its files open or
 * mapped, or that works in one of its directories; or 0 at the end. The caller, the supervisor and
 * its children do not count. */
pid_t footprint_next_user(const struct footprint *footprint, DIR *processes);

/* Name them: "vim (412), bash (398)". Empty if there are none. A fuse2fs counts only once the
 * mounts are gone. */
struct user_names {
    char text[400];
};
struct user_names footprint_users(const struct footprint *footprint);
