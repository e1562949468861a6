/* Key files, by cryptsetup's rule: every byte counts. */
#pragma once

#include "base/error.h"
#include "base/secret.h"

#define KEY_FILE_MAX_BYTES (8 * 1024 * 1024) /* as in cryptsetup */

/* Read fd to its end. name is for messages. */
int key_file_read_fd(int fd, const char *name, struct secret **key, struct error *error);

/* *exposed, if it is not null, tells whether every user of the machine may read the file. */
int key_file_read(const char *path, struct secret **key, bool *exposed, struct error *error);

/* After a key from a file was rejected: blame its line ending, if it has one. */
void key_file_hint(const struct secret *key, struct error *error);
