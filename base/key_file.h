/* Key files, by cryptsetup's rule: every byte counts. An empty file is an empty key. */
#pragma once

#include "base/error.h"
#include "base/secret.h"

#define KEY_FILE_MAX_BYTES (8 * 1024 * 1024) /* as in cryptsetup */

/* The part of a file that is the key. A file that ends before that is an error. */
struct key_extent {
    uint64_t offset_bytes;
    uint64_t bytes; /* 0 for all the rest */
};

#define KEY_WHOLE_FILE ((struct key_extent){ 0 })

/* The offset counts from where fd stands, and nothing after the key is consumed. name is for
 * messages. */
int key_file_read_fd(int fd, const char *name, struct key_extent extent, struct secret **key,
                     struct error *error);

/* *exposed, if it is not null, tells whether every user of the machine may read the file. */
int key_file_read(const char *path, struct key_extent extent, struct secret **key, bool *exposed,
                  struct error *error);

/* After a key from a file was rejected: blame its line ending if it has one, or its emptiness. */
void key_file_hint(const struct secret *key, struct error *error);
