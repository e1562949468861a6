/* Moving a whole volume's plaintext, on all cores. The file's side is read or written in order, so
 * it may be a pipe. */
#pragma once

#include "volume/volume.h"

#include <json-c/json.h>
#include <stdio.h>

/* Whether copy_in discards where there are zeroes. Only in an authenticated volume does that read
 * back as zeroes, and it shows on the disk where they are. */
bool copy_keeps_holes(const struct volume_spec *spec);

/* Write what fd holds to the start of the volume, and finish it. total_bytes is for the progress
 * bar, and 0 if unknown. */
int copy_in(struct volume *volume, const struct volume_spec *spec, int fd, const char *name,
            uint64_t total_bytes, struct error *error);

#define DAMAGE_MAX_RANGES 100000

/* Sectors that failed their check or could not be read, in ascending order. */
struct damage {
    struct volume_doubts doubts;
    uint64_t bytes;
    size_t range_count;
    bool truncated; /* there were more ranges than these; bytes counts them all */
    struct {
        uint64_t offset;
        uint64_t bytes;
    } ranges[DAMAGE_MAX_RANGES];
};

/* Write the volume to fd, or nowhere for -1. With damage (zeroed), bad sectors are noted there and
 * come out as zeroes; without it the first is an error. A volume opened for salvage needs it.
 * Zeroes become holes where fd stands at the end of a regular file. */
int copy_out(struct volume *volume, uint32_t sector_bytes, int fd, const char *name,
             struct damage *damage, struct error *error);

/* Whether anything is damaged or in doubt. */
bool damage_found(const struct damage *damage);

/* List the doubts and the ranges, a line each. */
void damage_print(const struct damage *damage, FILE *stream, const char *prefix);

/* The same, as members of a JSON object. */
void damage_add_json(const struct damage *damage, struct json_object *report);
