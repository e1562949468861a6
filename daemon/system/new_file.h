/* A private file that appears under its name only when it is whole.
 *
 * Until then it is a draft in the same directory, which goes away on failure and on interruption.
 * The draft has no name where the filesystem allows that. Elsewhere, as on FAT, NFS and FUSE, it is
 * called nbdcrypt-unfinished-XXXXXXXX, and SIGKILL or a power cut leaves it there. */
#pragma once

#include "daemon/system/interrupt.h"

#include <limits.h>

/* Starts as zeroes, and must not be moved. */
struct new_file {
    const char *path;     /* borrowed; null unless started */
    int fd;               /* for reading and writing */
    char draft[PATH_MAX]; /* a path at which this process can open the draft */
    bool draft_has_name;
    bool replaces;
    bool appeared; /* at path, even if making that durable failed */
    struct interrupt_undo undo;
};

/* Unless it replaces, both steps fail with -EEXIST if anything is at path. */
int new_file_start(struct new_file *file, const char *path, bool replaces, struct error *error);

/* Make it durable, and give it its name. */
int new_file_keep(struct new_file *file, struct error *error);

/* Close it. A file that was not kept disappears, and leaves what is at path as it was. */
void new_file_clear(struct new_file *file);

/* The parts, for whoever makes many files below a directory's descriptor. The first returns a
 * private file that linkat can name through fd_link, or -1 where there are none without a name. */
int new_file_open_nameless(int at, const char *directory);

struct draft_name {
    char text[32];
};
struct draft_name new_file_draft_name(void);
