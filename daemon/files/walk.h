/* Going through a tree of files in a volume. What fails is named and skipped. */
#pragma once

#include "base/progress.h"
#include "daemon/files/inode.h"
#include "daemon/files/seen.h"
#include "daemon/image/image.h"

#define WALK_MAX_DEPTH 256 /* each level may hold a descriptor */

struct walk_entry {
    const char *name; /* never "", "." or "..", and without '/'; but the top's is as it was typed */
    const char *path; /* from the top, whose own is "" */
    unsigned depth;
    struct stat status;
};

/* Starts as zeroes. */
struct walk {
    const struct image *image;
    struct volume *volume;
    ext2_filsys fs;
    struct walk_entry top;
    struct seen directories, directory_blocks;
    struct progress_bar bar; /* for the visitor; it makes way for messages */
    bool is_rehearsal;       /* what fails is neither named nor counted */
    bool must_stop;          /* set by a visitor whose failure is to end the walk */
    size_t skipped_count;
    int skipped_result;
};

/* Open the filesystem of an unlocked image, and find the top of the walk, as inode_find does.
 * Borrows image and path. Warns of a journal that needs replay, and of recorded errors. */
int walk_open(struct walk *walk, const struct image *image, const char *path, bool follows,
              struct error *error);
void walk_clear(struct walk *walk);

/* A failure says what is wrong with "it". */
typedef int walk_visitor(struct walk *walk, const struct walk_entry *entry, void *context,
                         struct error *error);

/* Visit the top. Fails if that does, or if anything below it was skipped. */
int walk_run(struct walk *walk, walk_visitor *visit, void *context, struct error *error);

/* For a visitor: visit what a directory holds. No directory is visited twice in a run. */
int walk_into(struct walk *walk, const struct walk_entry *directory, walk_visitor *visit,
              void *context, struct error *error);

/* Warn that an entry is left out, and why. */
void walk_warn(struct walk *walk, const struct walk_entry *entry, const char *reason);
