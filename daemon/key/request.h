/* What the user said about the key, and what a source of keys is given and gives back. */
#pragma once

#include "base/clock.h"
#include "base/key_file.h"
#include "daemon/image/image.h"

/* Texts are borrowed, and null where they were not given. */
struct key_request {
    const char *file;
    const char *credential;
    struct key_extent extent; /* of the file or the credential */
    const char *command;
    const char *clevis;       /* "yes" to be patient with its tokens, "no" to pass them over */
    bool wants_own_key;       /* no token may stand in for the user */
    uint32_t timeout_seconds; /* 0 for the source's own limit */
    int keyslot;              /* or LUKS_ANY_KEYSLOT */
    uint32_t passed_over;     /* a set of keyslots not to try */
    const char *service;      /* the name of a volume that opens with nobody at a terminal */
    bool patient;             /* run a failing command again until its time is up */
    const char *file_flag;    /* for hints, where it is not --key-file */
    int *last_token; /* unless it is null, gets the number of each token that gives a key */
};

/* One try at opening a volume. */
struct key_try {
    const struct key_request *request;
    const struct image *image;
    unsigned number;       /* from 1, for each source */
    struct secret *secret; /* what the source gives */
    uint32_t keyslots; /* the set that it may fit: the request's, unless the source narrows it */

    /* What the source of tokens keeps from one try to the next. */
    uint32_t tokens_left;
    struct deadline deadline;
};

/* What a source returns to leave the matter to the next. */
#define KEY_NOT_HERE 1
