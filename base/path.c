#include "base/path.h"

#include "base/cleanup.h"
#include "base/text.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>

char *path_absolute(const char *path)
{
    if (path[0] == '/')
        return strdup(path);
    auto_free char *directory = getcwd(NULL, 0);
    return directory ? text_format("%s/%s", directory[1] ? directory : "", path) : NULL;
}

int path_resolve(char resolved[PATH_MAX], const char *path)
{
    if (!path[0])
        return -ENOENT;
    auto_free char *for_parent = strdup(path), *for_last = strdup(path);
    if (!for_parent || !for_last)
        return -ENOMEM;
    /* For a final slash, realpath would ask the mounted filesystem. */
    for (char *last = strchr(for_last, '\0') - 1; last > for_last && *last == '/'; last--)
        *last = '\0';
    if (realpath(for_last, resolved))
        return 0;

    char parent[PATH_MAX];
    if (!realpath(dirname(for_parent), parent))
        return -errno;
    int length = snprintf(resolved, PATH_MAX, "%s/%s", parent[1] ? parent : "", basename(for_last));
    return length < PATH_MAX ? 0 : -ENAMETOOLONG;
}

bool path_is_within(const char *path, const char *directory)
{
    size_t length = strcmp(directory, "/") == 0 ? 0 : strlen(directory);
    return strncmp(path, directory, length) == 0 && (path[length] == '/' || !path[length]);
}

bool path_is_for_devices(const char *path)
{
    return strncmp(path, "/dev/", 5) == 0 && strncmp(path, "/dev/shm/", 9) != 0;
}
