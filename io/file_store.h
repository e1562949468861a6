/* The store on a file or a disk. */
#pragma once

#include "base/error.h"
#include "io/store.h"

enum io_engine {
    IO_ENGINE_AUTO,  /* under direct I/O, rings for all that can overlap; pread for the rest */
    IO_ENGINE_URING, /* rings for lone transfers too */
    IO_ENGINE_PREAD,
};

/* "auto", "io_uring" or "pread". */
const char *io_engine_name(enum io_engine engine);
int io_engine_parse(const char *name, enum io_engine *engine, struct error *error);

struct file_store_settings {
    enum io_engine engine;
    bool direct; /* bypass the page cache */
};

/* Borrows fd until store_free. What the system cannot do is given up, and *settings (which may be
 * null, for the defaults) then says what is in use: io_uring, if for anything, or pread. A file
 * never grows beyond its first size; if it shrinks, flushes and any use of what it lost fail. */
int file_store_new(struct store **store, int fd, struct file_store_settings *settings,
                   struct error *error);

/* Another open file description of the same file, with its own flags, flock and view of writeback
 * errors. Returns the descriptor or a negative errno. */
int file_reopen(int fd, int flags);
