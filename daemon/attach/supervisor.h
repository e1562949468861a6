/* The process that keeps an unlocked image attached, and perhaps mounted, for as long as it is
 * wanted. */
#pragma once

#include "daemon/mount/mount.h"
#include "daemon/server/server.h"

enum supervision {
    SUPERVISE_FOREGROUND,
    /* If the disk disappears, leave the dead mount for `close`, so that programs get errors and do
     * not write plaintext to the directory beneath it. */
    SUPERVISE_BACKGROUND,
    SUPERVISE_ONCE, /* close as soon as ready returns */
};

struct attach_request {
    const char *name;  /* see record_name_check */
    const char *route; /* null for the best */
    struct serving serving;
    struct mounting mounting;
    enum supervision supervision;
    /* Called once the device is usable and mounted, on a thread of its own, so it may use the
     * device. A negative result undoes everything and becomes supervisor_run's. Never null. */
    int (*ready)(void *context, const struct record *record, struct error *error);
    void *context;
};

/* Refuse what supervisor_run would, as far as is known before anyone is asked for a key: a bad name
 * or one in use, a bad mount point, no route. */
int supervisor_check(const struct attach_request *request, struct error *error);

/* Serve and attach the image, call ready, and supervise in the calling process until SIGTERM,
 * SIGINT, SIGHUP, `nbdcrypt close` or the disk's disappearance; then unmount, flush and detach.
 * Returns 0 only if everything reached the disk. Call it with no other threads running. Afterwards
 * free the image and exit: `close` waits for that. */
int supervisor_run(const struct image *image, const struct attach_request *request,
                   struct error *error);
