#include "base/progress.h"

#include "base/clock.h"
#include "base/size.h"

#include <stdio.h>

#define BAR_COLUMNS 20
#define REDRAW_S 0.2

static bool hidden;

void progress_bars_hide(void)
{
    hidden = true;
}

static void draw(struct progress *progress, uint64_t done_bytes, uint64_t total_bytes)
{
    struct progress_bar *bar = (struct progress_bar *)progress;
    double now = clock_ms(CLOCK_MONOTONIC) / 1e3;
    if (!bar->visible || done_bytes <= bar->first_bytes ||
        (now - bar->drawn_s < REDRAW_S && done_bytes != total_bytes))
        return;
    bar->drawn_s = now;
    double rate = (double)(done_bytes - bar->first_bytes) / MAX(now - bar->started_s, 1e-6);
    fprintf(stderr, "\r%s %s, %s/s", bar->action, size_text(done_bytes).text,
            size_text((uint64_t)rate).text);
    if (total_bytes >= done_bytes) {
        double share = (double)done_bytes / (double)total_bytes;
        unsigned left_s = (unsigned)MIN((double)(total_bytes - done_bytes) / rate, 3.6e6);
        fprintf(stderr, " [%-*.*s] %3d%%, %u:%02u:%02u left", BAR_COLUMNS,
                (int)(share * BAR_COLUMNS), "####################", (int)(share * 100),
                left_s / 3600, left_s / 60 % 60, left_s % 60);
    }
    fputs("\033[K", stderr);
    fflush(stderr);
}

struct progress_bar progress_bar_start(const char *action)
{
    return (struct progress_bar){ { draw }, action,
                                  0,        clock_ms(CLOCK_MONOTONIC) / 1e3,
                                  0,        !hidden && isatty(STDERR_FILENO) };
}

void progress_bar_erase(struct progress_bar *bar)
{
    if (bar->drawn_s > 0)
        fputs("\r\033[K", stderr);
    fflush(stderr);
    bar->drawn_s = 0;
}
