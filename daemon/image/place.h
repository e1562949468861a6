/* Where a volume's data or its header lies: a file, a disk or an address, or a partition of one. */
#pragma once

#include "daemon/image/address.h"
#include "io/store.h"

enum place_kind {
    PLACE_FILE,
    PLACE_DISK,
    PLACE_REMOTE,
};

/* Others read its members; only the functions below change them. */
struct place {
    enum place_kind kind;
    char *name;          /* for messages: as the user gave it, or "partition 2 of /dev/sda" */
    char *path;          /* absolute; or the address */
    uint32_t partition;  /* 0 for all of it */
    uint64_t offset;     /* of store in whole, and in fd */
    uint64_t bytes;      /* of store, when it was opened or resized */
    struct store *store; /* the partition, or else whole */
    struct store *whole;
    uint32_t table_sector_bytes; /* if it is a partition: what the table is taken to count in */
    bool is_guess;          /* that is not the disk's own sector size, and the table does not say */
    bool seeks_header;      /* PLACE_SEEKS_HEADER */
    bool is_writable;       /* PLACE_WRITABLE */
    bool is_direct;         /* its stores bypass the page cache, if they can */
    int fd;                 /* carries the lock; -1 if it is remote */
    struct address address; /* if it is remote */
    int64_t shorter_bytes;  /* what a file had before it was lengthened, or -1 */
};

#define PLACE_NONE ((struct place){ .fd = -1, .shorter_bytes = -1 })

enum place_flags {
    PLACE_WRITABLE = 1,
    PLACE_LOCKED = 2, /* exclude writers; if it is writable, everyone */
    PLACE_MAY_BE_REMOTE = 4,
    PLACE_MAY_BE_READONLY = 8, /* an address that can only ever be read will do */
    PLACE_SEEKS_HEADER = 16,   /* what is wanted is a volume that already starts with its header */
};

/* The name of that partition of image, to free; NULL without memory. */
char *place_name(const char *image, uint32_t partition);

/* Open a PLACE_NONE, which is to be cleared whatever the result. name is what the user calls path.
 */
int place_open(struct place *place, const char *name, const char *path, uint32_t partition,
               unsigned flags, struct error *error);
void place_clear(struct place *place);

/* Its size now, or 0 if that cannot be told. */
uint64_t place_size(const struct place *place);

/* Whether it is a whole file, whose length is ours to choose. */
bool place_is_resizable(const struct place *place);

/* Replace the stores, which refuse to write once a file is shorter than they first saw it. */
int place_measure(struct place *place, struct error *error);

/* Replace them with ones for a long job, whose data nobody will read again soon. */
int place_bypass_cache(struct place *place, struct error *error);

/* Give it that length, and measure it. */
int place_resize(struct place *place, uint64_t bytes, bool durably, struct error *error);

/* Take back a lengthening, if there was one, and leave the stores. Safe in a signal's handler.
 * Returns 0 or a negative errno. */
int place_shorten(struct place *place, bool durably);

/* Take cryptsetup's lock on the LUKS header there, so that the two tools never change one at the
 * same time. *lock_fd holds it until it is closed, and stays -1 for an address. Returns -EBUSY
 * after waiting a while. */
int place_lock_header(const struct place *place, bool exclusive, int *lock_fd, struct error *error);

/* Take the lock that cryptsetup holds while it converts the volume with that UUID. Only root can;
 * for others *lock_fd stays -1. Returns -EBUSY without waiting. */
int place_lock_conversion(const char *uuid, int *lock_fd, struct error *error);
