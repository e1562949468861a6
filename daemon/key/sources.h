/* Where a passphrase or key comes from. Files and standard input follow cryptsetup's rules: a key
 * file counts byte for byte ("-" is standard input, to its end); otherwise one line is read,
 * without echo on a terminal. */
#pragma once

#include "daemon/key/request.h"

/* The tries of a source that is asked again after any failure, until it has no more keys. */
#define KEY_UNTIL_EXHAUSTED 0

struct key_source {
    bool (*applies)(const struct key_request *request);
    int (*get)(struct key_try *try, struct error *error);
    unsigned tries; /* how often to ask before giving up */
    /* Hint at why its secret may have been rejected. May be null. */
    void (*explain)(const struct secret *secret, struct error *error);
};

/* The next in the list of sources that applies; the first, after NULL. The last always does, and
 * never returns KEY_NOT_HERE. */
const struct key_source *key_source_after(const struct key_source *source,
                                          const struct key_request *request);

/* Refuse an extent without a file. */
int key_request_check(const struct key_request *request, struct error *error);

/* A passphrase to set, from the request's file or standard input; a terminal is asked twice.
 * Refuses one that is empty, a blank part of a file, or from a character device other than the
 * user's terminal. */
int key_read_new(const struct key_request *request, const char *volume_name,
                 struct secret **passphrase, struct error *error);

/* Whether fd is the file that key_file names, itself or as standard input. key_file may be null. */
bool key_is_in(int fd, const char *key_file);
