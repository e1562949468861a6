/* The inodes that a walk has met, each with a text to remember it by. Only st_dev and st_ino
 * count, so it serves for numbers of blocks, and for hashes, too. */
#pragma once

#include <sys/stat.h>

/* Starts as zeroes. */
struct seen {
    void *tree;
};

/* Its text, or NULL if it was not added. */
const char *seen_find(const struct seen *seen, const struct stat *file);

/* Copies the text, unless the inode has one already. Returns 0 or -ENOMEM. */
int seen_add(struct seen *seen, const struct stat *file, const char *text);

void seen_clear(struct seen *seen);
