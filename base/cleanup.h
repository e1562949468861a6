/* Release a resource when its variable leaves scope. An object from thing_new or thing_open goes to
 * thing_free; a structure that the caller owns, and that holds resources, to thing_clear. */
#pragma once

#include <stdlib.h>
#include <unistd.h>

/* Transfer ownership out of a self-releasing variable. */
#define TAKE(variable)                                                                             \
    ({                                                                                             \
        __typeof__(variable) taken = (variable);                                                   \
        (variable) = NULL;                                                                         \
        taken;                                                                                     \
    })

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

/* Close it if it is open, and leave -1. */
static inline void fd_close(int *fd)
{
    if (*fd >= 0)
        close(take_fd(fd));
}

static inline void free_at_exit(void *pointer)
{
    free(*(void **)pointer);
}

/* After DEFINE_RELEASE(struct thing *, thing_free), a variable declared
 * auto_release(thing_free) struct thing *thing = NULL; frees itself. */
#define DEFINE_RELEASE(type, function)                                                             \
    static inline void function##_at_exit(__typeof__(type) *pointer)                               \
    {                                                                                              \
        if (*pointer)                                                                              \
            function(*pointer);                                                                    \
    }                                                                                              \
    struct allow_semicolon

#define auto_clear(function) __attribute__((cleanup(function)))
#define auto_release(function) auto_clear(function##_at_exit)
#define auto_free auto_clear(free_at_exit)
#define auto_close auto_clear(fd_close)
