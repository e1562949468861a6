/* Whole transfers on pipes, sockets and small files. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Read until the buffer is full or the input ends. Returns the count or a negative errno. */
ssize_t fd_read_all(int fd, void *buffer, size_t bytes);

/* Returns 0 or a negative errno. */
int fd_write_all(int fd, const void *buffer, size_t bytes);

/* How much is left to read, or 0 if that is unknown, as for a pipe. */
uint64_t fd_bytes_left(int fd);

/* A path that leads this process to what fd is open on, whatever has become of its name. */
struct fd_link {
    char text[32];
};
struct fd_link fd_link(int fd);

/* Read the start of a file such as those in /proc and /sys as a string, without its last
 * newline. Returns the length or a negative errno. */
ssize_t file_read_text(char *text, size_t text_bytes, const char *path_format, ...)
    __attribute__((format(printf, 3, 4)));

/* Write a setting there, if the system lets us. */
void file_write_text(const char *path, const char *text);

/* Make the directory entry of path durable. Returns 0 or a negative errno. */
int file_sync_entry(const char *path);

/* Whether fd is open on the file or disk at path, which may be null. */
bool file_is_same(int fd, const char *path);
