/* Opening a file or disk so that it has one writer, or only readers. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

/* Open a regular file or a block device without locking it. Returns the descriptor. */
int disk_open(const char *path, bool writable, struct error *error);

/* The same, and exclude writers; if writable, readers and the kernel too. The lock goes wherever
 * the descriptor is inherited. -EBUSY names the holder. */
int disk_open_locked(const char *path, bool writable, struct error *error);

/* Whether any process has the file at path open for writing, with or without a lock. Only the
 * file's owner and root can tell, and not on every filesystem. */
bool disk_has_writer(const char *path);

/* After a fork: have the lock name this process as its holder. */
void disk_lock_adopt(int fd);

/* After that: show that server_fd goes to a server, which finishes and lets go of it once
 * command_fd, another open file description of the same file, is closed. */
void disk_lock_mark_served(int server_fd, int command_fd);

/* A ring's direct writes outlive their process, and could land on top of its successor's. They keep
 * their descriptor open, though. So a writer marks that one, and whoever comes next waits for the
 * mark to go, as disk_open_locked does. */
void disk_lock_mark_ring(int fd);
bool disk_lock_has_ring(int fd);

enum disk_server {
    DISK_SERVER_NONE,
    DISK_SERVER_RUNNING,
    DISK_SERVER_FINISHING, /* its command has died */
};
enum disk_server disk_lock_server(const char *path);
