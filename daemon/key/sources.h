/* Where a passphrase or key comes from. Files and standard input follow cryptsetup's rules: a key
 * file counts byte for byte ("-" is standard input, to its end); otherwise one line is read,
 * without echo on a terminal. */
#pragma once

#include "base/error.h"
#include "base/secret.h"

/* Texts are borrowed, and null where they were not given. */
struct key_request {
    const char *file;
    const char *credential;
    const char *command;
    uint32_t timeout_seconds; /* 0 for the source's own limit */
    int keyslot;              /* or LUKS_ANY_KEYSLOT */
    uint32_t passed_over;     /* a set of keyslots not to try */
    const char *service;      /* the name of a volume that opens with nobody at a terminal */
    bool patient;             /* run a failing command again until its time is up */
};

/* One try at opening a volume. */
struct key_try {
    const struct key_request *request;
    const char *volume_name;
    unsigned number;       /* from 1 */
    struct secret *secret; /* what the source gives */
    uint32_t keyslots; /* the set that it may fit: the request's, unless the source narrows it */
};

struct key_source {
    bool (*applies)(const struct key_request *request);
    int (*get)(struct key_try *try, struct error *error);
    unsigned tries; /* how often to ask before giving up */
    /* Hint at why its secret may have been rejected. May be null. */
    void (*explain)(const struct secret *secret, struct error *error);
};

/* The first in the list of sources that applies. The last always does. */
const struct key_source *key_source_for(const struct key_request *request);

/* A passphrase to set; a terminal is asked twice. Refuses an empty one. key_file may be null. */
int key_read_new(const char *key_file, const char *volume_name, struct secret **passphrase,
                 struct error *error);

/* Whether fd is the file that key_file names, itself or as standard input. key_file may be null. */
bool key_is_in(int fd, const char *key_file);
