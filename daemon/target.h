/* The IMAGE operand: found, opened, locked and understood. */
#pragma once

#include "daemon/address.h"
#include "daemon/options.h"
#include "daemon/passphrase.h"

enum target_access {
    TARGET_INSPECT, /* reads the header; works on an open volume */
    TARGET_HEADER,  /* changes the header, under cryptsetup's header lock; works on an open one */
    TARGET_READ,    /* reads data; excludes writers */
    TARGET_WRITE,   /* writes data; excludes everyone else */
    TARGET_RESHAPE, /* changes data and header: TARGET_WRITE and TARGET_HEADER together */
};

struct target {
    const char *image; /* as the user gave it; borrowed */
    char *name;        /* for messages: the same, or "partition 2 of /dev/sda" */
    char *words;       /* for hints: "/dev/sda --partition 2 --header FILE", quoted for a shell */
    char *path;        /* absolute, with UUID= and LABEL= resolved; or the URI */
    int fd;            /* carries the lock; -1 for a URI */
    bool is_device;
    struct address address; /* for a URI */

    struct store *whole;       /* all of the file, disk or address */
    uint64_t partition_offset; /* where data begins in whole */
    struct store *data;        /* the partition, or else the same bytes as whole */
    struct store *header;      /* the --header file, or else the same object as data */
    const char *header_name;   /* for messages */

    struct luks *luks;       /* after target_read_header; null in plain mode */
    struct volume_spec spec; /* after target_describe; offsets count in data */
    struct secret *key;      /* after target_unlock */
    int keyslot;             /* the one that opened */

    enum target_access access;
    int header_fd; /* of the --header file, or -1 */
    int header_lock_fd;
};

/* A target's name and words, to free; NULL without memory. partition may be 0, and header null. */
char *target_name(const char *image, uint32_t partition);
char *target_words(const char *image, uint32_t partition, const char *header);

/* Each step needs those before it. image is a path, UUID=, LABEL= or a URI. */
int target_open(struct target **opened, const char *image, const struct options *options,
                enum target_access access, struct error *error);
int target_read_header(struct target *target, const struct options *options, struct error *error);
/* Refuses what cannot be opened, and a writable data area that lies over a header, before anyone is
 * asked for a key. */
int target_describe(struct target *target, const struct options *options, struct error *error);
/* Needs only target_read_header, unless in plain mode. source may be null: then it is the command
 * line's. */
int target_unlock(struct target *target, const struct options *options,
                  struct passphrase_source *source, struct error *error);

/* The first three steps, and all four. */
int target_open_described(struct target **opened, const char *image, const struct options *options,
                          enum target_access access, struct error *error);
int target_open_unlocked(struct target **opened, const char *image, const struct options *options,
                         enum target_access access, struct passphrase_source *source,
                         struct error *error);

/* After the file behind fd was resized: replace whole and data, which never write past the end
 * that they first saw. */
int target_measure(struct target *target, const struct options *options, struct error *error);

/* After target_describe: the kind of volume, and the size of its plaintext. */
bool target_is_authenticated(const struct target *target);
uint64_t target_usable_bytes(const struct target *target);

/* Wipes the key and drops the locks. */
void target_free(struct target *target);
DEFINE_RELEASE(struct target *, target_free);
