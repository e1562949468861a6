/* Where an extraction puts the entries of its walk. Only for unpack.c and leaf.c. */
#pragma once

#include "daemon/files/walk.h"
#include "daemon/system/new_file.h"

#include <fcntl.h>

#define OPEN_DIRECTORY (O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

struct unpacking {
    const struct unpack_request *request; /* unpack.h */
    struct walk *walk;
    const char *top_path; /* of the top's copy, for messages */
    int top_parent;       /* the directory that holds it */
    const char *top_name; /* and its name there */
    uint64_t total_bytes, done_bytes, file_count;
    size_t conflict_count;
    char first_conflict[512];
    bool replaces, has_warned;
    struct seen linked; /* files with several names, and the path of their first copy */
    struct seen made;   /* the copies, if it replaces: two names may be one, as on FAT */

    /* The file that is being made. It gets its own name when it is whole. */
    char draft[sizeof(struct draft_name)];
    volatile int draft_parent;
};

/* A directory outside the volume; the context of the visitors. */
struct destination {
    struct unpacking *job;
    int fd;
};

/* The name of an entry's copy in its directory, and its whole path for messages. */
const char *destination_name(const struct unpacking *job, const struct walk_entry *entry);
struct shown_path {
    char text[512];
};
struct shown_path destination_path(const struct unpacking *job, const struct walk_entry *entry);

/* Describe a failure to write. One that every later file would meet too ends the walk. */
int destination_fail(struct unpacking *job, const struct walk_entry *entry, int errnum,
                     struct error *error);

/* Of fd; or, for a link, of the draft in fd. A place that cannot keep them draws one warning. */
void destination_set_attributes(struct unpacking *job, int fd, const struct walk_entry *entry);
