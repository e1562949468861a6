/* Files that hold a disk, but not byte for byte: virtual disks and compressed files. */
#pragma once

#include "daemon/image/place.h"
#include "daemon/image/steps.h"

struct wrapping {
    const char *name; /* goes after "is": "a qcow2 image" */
    size_t offset;
    const char *magic;
    const char *convert; /* a command that takes such a file, and the name of a raw one to write */
    const char *unpack;  /* or one that takes the file, and writes to a pipe */
    const char *filter;  /* for unpack, if other bytes follow the file; it reads a pipe */
    const char *format;  /* qemu's name for it, if it has one */
};

/* NULL if the place begins like none. */
const struct wrapping *wrapping_of(const struct place *place);

/* Unwrap a place, which has that absolute path, into a new private file in the working directory.
 * sudo goes before what reads the place. Returns the word for that file. */
const char *wrapping_add_undoing(struct steps *steps, const struct wrapping *wrapping,
                                 const struct place *place, const char *path, const char *sudo);

/* What to add to a hint with those steps: a sentence that starts with ". ", or nothing. */
const char *wrapping_caveat(const struct wrapping *wrapping, const struct place *place);

/* Returns -EMEDIUMTYPE, with the way to the volume in it, if the place is one; or else 0. */
int wrapping_refuse(const struct place *place, struct error *error);
