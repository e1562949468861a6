/* Paths as text. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* path made absolute, with its links as they are; to free. NULL on failure. */
char *path_absolute(const char *path);

/* The canonical form of a path whose last part may be missing or a dead mount. Returns 0 or a
 * negative errno. */
int path_resolve(char resolved[PATH_MAX], const char *path);

/* Whether path is directory or lies below it; both are canonical. */
bool path_is_within(const char *path, const char *directory);

/* Whether it lies where only devices belong, whether or not it exists. */
bool path_is_for_devices(const char *path);
