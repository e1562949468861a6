/* Where export puts plaintext: a private file that appears only when it is whole, a disk, or a
 * pipe. */
#pragma once

#include "daemon/new_file.h"
#include "daemon/target.h"

struct output {
    int fd;
    const char *name;     /* for messages */
    bool replaces;        /* the user agreed to lose what is there */
    char *path;           /* of a regular file, with links resolved */
    struct new_file file; /* the same; then fd is its descriptor */
};

/* Refuse or ask about options->to, and change nothing. */
int output_check(struct output *output, const struct target *target, const struct options *options,
                 struct error *error);

int output_open(struct output *output, uint64_t bytes, struct error *error);

/* Make it durable, and give it its name. */
int output_keep(struct output *output, struct error *error);

/* A file that was not kept disappears, and leaves the old one as it was. */
void output_end(struct output *output);
