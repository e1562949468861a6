/* How far a long job has come. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
    void (*report)(struct progress *progress, uint64_t done_bytes, uint64_t total_bytes);
};

/* Draws it on standard error, with the rate and the time left, if that is a terminal. */
struct progress_bar {
    struct progress progress; /* report through this; a total of 0 is unknown */
    const char *action;
    uint64_t first_bytes; /* done before it started; 0 unless set */
    double started_s;
    double drawn_s;
    bool visible;
};

/* Draw none of those that start from now on. */
void progress_bars_hide(void);

/* action is one word, such as "importing". */
struct progress_bar progress_bar_start(const char *action);

/* Clear the bar's line. It reappears with the next report. */
void progress_bar_erase(struct progress_bar *bar);
