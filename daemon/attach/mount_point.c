#include "daemon/attach/mount_point.h"

#include "base/cleanup.h"
#include "daemon/attach/footprint.h"
#include "daemon/report.h"

#include <dirent.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

int mount_point_resolve(char resolved[PATH_MAX], const char *path)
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

static int check_writable(const char *directory, const char *path, struct error *error)
{
    if (access(directory, W_OK) == 0)
        return 0;
    int result = error_system(error, errno, "cannot mount on %s", path);
    return error_hint(error, result, "choose a directory of your own, or use sudo");
}

int mount_point_check(const struct record *record, struct error *error)
{
    const char *path = record->mount_point;
    if (footprint_is_mount_point(path)) {
        error_set(error, EBUSY, "something is already mounted on %s", path);
        return error_hint(error, -EBUSY, "choose another directory, or unmount this one");
    }
    if (path_is_within(record->directory, path) || path_is_within(path, record->directory)) {
        error_set(error, EINVAL, "a mount on %s would hide nbdcrypt's files in %s", path,
                  record->directory);
        return error_hint(error, -EINVAL, "choose another directory");
    }

    struct stat status;
    if (lstat(path, &status) < 0) {
        if (errno != ENOENT)
            return error_system(error, errno, "cannot mount on %s", path);
        char parent[PATH_MAX];
        RECORD_SET(parent, path);
        return check_writable(dirname(parent), path, error);
    }
    if (!S_ISDIR(status.st_mode)) {
        error_set(error, EINVAL, "%s is not a directory", path);
        return error_hint(error, -EINVAL, "the image comes first: nbdcrypt mount IMAGE DIRECTORY");
    }
    return geteuid() == 0 ? 0 : check_writable(path, path, error);
}

static bool holds_files(const char *path)
{
    DIR *directory = opendir(path);
    if (!directory)
        return false;
    int count = 0;
    while (count <= 2 && readdir(directory))
        count++;
    closedir(directory);
    return count > 2;
}

int mount_point_make(struct record *record, struct error *error)
{
    record->made_mount_point = mkdir(record->mount_point, 0755) == 0;
    if (!record->made_mount_point && errno != EEXIST)
        return error_system(error, errno, "cannot make %s", record->mount_point);
    if (holds_files(record->mount_point))
        report_warning("%s is not empty: the mount hides its files, and does not encrypt them",
                       record->mount_point);
    return 0;
}

void mount_point_remove(const struct record *record)
{
    /* If a mount has stayed there, the path leads into whatever covers it. */
    if (record->made_mount_point && !footprint_is_mount_point(record->mount_point))
        rmdir(record->mount_point);
}
