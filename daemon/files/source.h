/* The directory that mke2fs is to fill a new filesystem from. */
#pragma once

#include "base/error.h"
#include "daemon/files/seen.h"

#include <stdbool.h>
#include <stdint.h>

/* All zeroes stands for none. */
struct source {
    const char *path; /* borrowed */
    uint64_t bytes;   /* of the 4096-byte blocks that it will take, erring on the high side */
    uint64_t inode_count;
    struct seen stamps; /* what source_stamp found */
};

/* Measure it, and check that all of it can be read, and stored in a filesystem with or without
 * extents. */
int source_survey(struct source *source, const char *path, bool has_extents, struct error *error);

/* The size of a filesystem that holds it, with a little to spare. */
uint64_t source_fitting_bytes(const struct source *source);

/* How many inodes to ask for in a filesystem of that size; 0 if mke2fs's own choice will do. */
uint64_t source_wanted_inodes(const struct source *source, uint64_t filesystem_bytes);

/* Just before mke2fs runs, note the state of every file. */
int source_stamp(struct source *source, struct error *error);
void source_clear(struct source *source);

/* Afterwards, add what mke2fs drops: the top's own mode and time, and of every file's time the
 * fraction of a second and the years from 2038 on. Returns -ESTALE if anything has changed, come or
 * gone since source_stamp: mke2fs does not notice. */
int source_complete(const struct source *source, const char *device, struct error *error);
