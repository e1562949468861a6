/* One file of an ext filesystem that channel_open has opened. Nothing in it is trusted. Failures
 * say what is wrong with "it", and the caller adds the name. */
#pragma once

#include "daemon/files/channel.h"
#include "daemon/files/seen.h"

#include <limits.h>
#include <sys/stat.h>

#define INODE_MAX_NAMES 10000000 /* in one directory */

/* Fills in the number, a known type, the mode, owner, links, size, blocks, atime and mtime. */
int inode_stat(ext2_filsys fs, ext2_ino_t number, struct stat *status, struct error *error);

/* Takes a piece of a file. Pieces come in ascending order, and what lies between them is a hole. */
typedef int inode_sink(void *context, const void *data, size_t bytes, uint64_t offset,
                       struct error *error);

int inode_read(ext2_filsys fs, const struct stat *file, inode_sink *sink, void *context,
               struct error *error);

int inode_read_link(ext2_filsys fs, const struct stat *link, char target[PATH_MAX],
                    struct error *error);

/* Starts as zeroes. */
struct listing {
    size_t count;
    struct listed {
        ext2_ino_t number;
        bool is_valid; /* the name is not empty, "." or "..", and had neither '/' nor NUL */
        char name[];
    } **names;
};

/* A directory's names, in the order of their bytes. After a failure, those that could be read.
 * Its blocks are added to `blocks`, and any that is there already counts as damage. So all the
 * listings that share one set hold no more names than the volume really stores. */
int inode_list(ext2_filsys fs, const struct stat *directory, struct seen *blocks,
               struct listing *listing, struct error *error);
void listing_clear(struct listing *listing);

/* Look up a path from the filesystem's root, which no link leaves. A link at its end is followed
 * only if that is asked for, or a slash comes after it. */
int inode_find(ext2_filsys fs, const char *path, bool follows, struct stat *found,
               struct error *error);
