/* Telling whether two names mean one file or one disk, without waiting for any filesystem: it may
 * be one of our own, and stalled. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* A disk has its own number and no inode. All zeroes is a file that could not be identified. */
struct file_id {
    uint64_t device;
    uint64_t inode;
};

struct file_id file_id_of_status(const struct stat *status);

/* Finding the path may wait for the directories on the way, but never for the file itself. */
struct file_id file_id_of_path(const char *path);

/* For others' paths: gives up rather than wait for the directories. Needs Linux 5.12 for that. */
struct file_id file_id_of_cached_path(const char *path);

/* In the same way, when the file was last written, in nanoseconds; or 0. */
uint64_t file_time_of_cached_path(const char *path);

static inline bool file_id_is_disk(struct file_id id)
{
    return id.device != 0 && id.inode == 0;
}

static inline bool file_id_equal(struct file_id a, struct file_id b)
{
    return a.device != 0 && a.device == b.device && a.inode == b.inode;
}
