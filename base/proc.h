/* Processes, as far as /proc shows them to the caller. */
#pragma once

#include "base/cleanup.h"

#include <dirent.h>

DEFINE_RELEASE(DIR *, closedir);

/* A process's "fd" or "task" directory, or with pid 0 the list of processes. NULL if it is gone or
 * hidden. */
DIR *proc_list(pid_t pid, const char *name);

/* The next process, descriptor or thread in a list, which may be null; then -1. */
int proc_next(DIR *list);

/* The letter of a thread's state, and its process's parent. '\0' if it has gone. */
char proc_state(pid_t thread, pid_t *parent);
