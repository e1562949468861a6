/* Where an open volume shows in this mount namespace: its device, its partitions, and every mount
 * of them, whoever made it. */
#pragma once

#include "daemon/attach/record.h"

#include <libmount.h>
#include <sys/types.h>

#define FOOTPRINT_MAX_DEVICES 64
#define FOOTPRINT_MAX_MOUNTS 256 /* more are found once these are gone */
#define FOOTPRINT_TYPE_BYTES 32

struct footprint {
    struct libmnt_table *table;                     /* all mounts */
    struct libmnt_fs *mounts[FOOTPRINT_MAX_MOUNTS]; /* the volume's, oldest first */
    size_t mount_count;
    struct libmnt_fs *nbdfuse; /* the mount that holds the plaintext as a file, or null */
    dev_t devices[FOOTPRINT_MAX_DEVICES]; /* the whole, and then its partitions */
    size_t device_count;
    pid_t supervisor; /* 0 if it has none */
};

/* Release the footprint whatever the result. Never touches the volume, which may be dead. */
int footprint_read(struct footprint *footprint, const struct record *record, struct error *error);
void footprint_release(struct footprint *footprint);
#define auto_footprint __attribute__((cleanup(footprint_release)))

bool footprint_has_device(const struct footprint *footprint, dev_t number);

/* Whether files with this st_dev are in the volume, or are the volume. */
bool footprint_has_filesystem(const struct footprint *footprint, dev_t number);
bool footprint_has_mount(const struct footprint *footprint, uint64_t mount_id);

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

/* A further mount, on no directory, of the filesystem that has claimed a device, wherever its own
 * mounts are. Returns a descriptor whose closing unmounts it, or -ENODEV. */
int footprint_mount_claimant(const char *device, char type[static FOOTPRINT_TYPE_BYTES]);

/* Whether anything is mounted on this canonical path. */
bool footprint_is_mount_point(const char *path);

/* A number that tells the caller's mount namespace from others. */
uint64_t footprint_namespace(void);
