/* Reading a clock, and waiting or trying again until a deadline. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <time.h>

static inline double clock_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

struct deadline {
    double end_ms; /* negative for never */
};

/* A negative duration never ends. */
static inline struct deadline deadline_in(double duration_ms)
{
    return (struct deadline){ duration_ms < 0 ? -1 : clock_ms(CLOCK_MONOTONIC) + duration_ms };
}

/* As poll takes it: rounded up, and -1 for never. */
static inline int deadline_left_ms(const struct deadline *deadline)
{
    double left = deadline->end_ms - clock_ms(CLOCK_MONOTONIC);
    return deadline->end_ms < 0 ? -1 : left <= 0 ? 0 : left < INT_MAX ? (int)left + 1 : INT_MAX;
}

static inline bool deadline_has_passed(const struct deadline *deadline)
{
    return deadline_left_ms(deadline) == 0;
}

/* Where the kernel offers nothing to wait on: sleep for a moment and return true, unless the time
 * is up. */
static inline bool deadline_pause(const struct deadline *deadline)
{
    if (deadline_has_passed(deadline))
        return false;
    nanosleep(&(struct timespec){ .tv_nsec = 10 * 1000000L }, NULL);
    return true;
}
