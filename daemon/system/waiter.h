/* Waiting for something slow, in a process that has other things to see to meanwhile. */
#pragma once

#include <errno.h>
#include <poll.h>
#include <unistd.h>

/* An implementation embeds this as its first member. */
struct waiter {
    int (*wait)(struct waiter *waiter, int fd, int timeout_ms);
};

/* Returns 1 once fd (which may be -1) is readable, 0 after timeout_ms (-1 for never), or -ECANCELED
 * if the waiter has given up. A null waiter only waits. */
static inline int waiter_wait(struct waiter *waiter, int fd, int timeout_ms)
{
    if (waiter)
        return waiter->wait(waiter, fd, timeout_ms);
    struct pollfd readable = { .fd = fd, .events = POLLIN };
    return TEMP_FAILURE_RETRY(poll(&readable, 1, timeout_ms)) > 0;
}
