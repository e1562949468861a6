/* A FUSE filesystem of one file, whose bytes are the volume's. */
#pragma once

#include "bridge/ahead.h"
#include "bridge/relay.h"

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>

#define FILE_MAX_CALLS 8 /* as many as nbdkit has workers */
_Static_assert(FILE_MAX_CALLS + AHEAD_PIECES <= RELAY_MAX_TRANSFERS, "the relay has room");

/* One request of the kernel's. Its buffer holds the request, and then a read's answer. */
struct file_call {
    struct transfer transfer;
    struct file *file;
    fuse_req_t request;
    bool overran;    /* a write that went past the end */
    uint64_t covers; /* a flush: how many writes had ended before it */
    void *buffer;
};

struct file {
    const char *name;
    struct relay *relay;
    struct fuse_session *session;

    /* The rest is its own. */
    fuse_ino_t inode;
    struct timespec changed;
    unsigned open_count, writer_count;
    uint64_t ended_writes, flushed_writes;
    int failure;  /* the errno of the first write or flush that failed, or 0 */
    bool overrun; /* someone has written past the end, and the kernel thinks the file longer */
    struct file_call calls[FILE_MAX_CALLS];
    struct file_call *receiving;
    struct ahead ahead;
};

/* Mount it on the directory. The file starts as zeroes, and lasts as long as the process. */
int file_mount(struct file *file, const char *directory, const char *name, struct relay *relay,
               struct error *error);

/* What to poll, which is nothing while every call is in use; and then, take one request. Returns 0,
 * or -ENODEV once it is unmounted. */
struct pollfd file_event(struct file *file);
int file_receive(struct file *file, struct error *error);
