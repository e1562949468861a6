/* The calling user's open volumes: a private directory for each, which its supervisor keeps
 * locked. They lie in /run/nbdcrypt for root and in $XDG_RUNTIME_DIR/nbdcrypt or /tmp/nbdcrypt-UID
 * for others, unless $NBDCRYPT_RUNTIME_DIR names another place. */
#pragma once

#include "daemon/attach/record.h"

#include <stddef.h>

struct registry {
    struct record *records;
    size_t count;
};

/* Clear the registry whatever the result. */
int registry_read(struct registry *registry, struct error *error);
void registry_clear(struct registry *registry);

/* The volume of that name, or NULL. */
struct record *registry_find(const struct registry *registry, const char *name);

/* The volume that this canonical path leads to as a mount point, or NULL. */
struct record *registry_find_mounted(const struct registry *registry, const char *path);

/* Whether an IMAGE operand means the volume's file or disk. Touches neither, unless the record
 * comes from a release that noted none of its other names. */
bool registry_is_backing(struct record *record, const char *image);

/* The one volume that has text as its name or else as its backing, device or mount point. */
int registry_select(const struct registry *registry, const char *text, struct record **selected,
                    struct error *error);

/* Whether root has volumes open that the caller cannot see. */
bool registry_hides_volumes(void);

/* Start a blank record. Touches nothing but the directory above the volume's own. */
int registry_prepare(struct record *record, const char *name, struct error *error);

/* Make the record's directory. Returns the descriptor that holds its lock, or -EBUSY. */
int registry_claim(const struct record *record, struct error *error);

/* After that, and before the record is first saved: keep the caller's other volumes off its mount
 * point, or return -EBUSY. */
int registry_reserve_mount_point(const struct record *record, struct error *error);

/* Lock the directory of a volume without a supervisor. Returns a descriptor, -EBUSY or -ENOENT. */
int registry_lock(const struct record *record);

/* Remove a directory whose lock the caller holds. */
void registry_remove(const struct record *record);
