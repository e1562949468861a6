#include "daemon/attach/holders.h"

#include "base/cleanup.h"
#include "base/fd.h"
#include "base/size.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define NAMED_HOLDERS 8

DEFINE_RELEASE(DIR *, closedir);
DEFINE_RELEASE(FILE *, fclose);

static bool leads_into(const struct footprint *footprint, int directory_fd, const char *link)
{
    /* From the kernel's cache alone: the filesystem may be dead, ours or another. */
    struct statx status;
    if (statx(directory_fd, link, AT_STATX_DONT_SYNC, STATX_TYPE | STATX_MNT_ID, &status) < 0)
        return false;
    if (S_ISBLK(status.stx_mode) &&
        footprint_has_device(footprint, makedev(status.stx_rdev_major, status.stx_rdev_minor)))
        return true;
    if ((status.stx_mask & STATX_MNT_ID) && footprint_has_mount(footprint, status.stx_mnt_id))
        return true;
    return footprint_has_filesystem(footprint, makedev(status.stx_dev_major, status.stx_dev_minor));
}

static bool has_open(const struct footprint *footprint, pid_t pid)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/fd", pid);
    auto_release(closedir) DIR *fds = opendir(path);
    if (!fds)
        return false;
    if (leads_into(footprint, dirfd(fds), "../cwd") || leads_into(footprint, dirfd(fds), "../root"))
        return true;
    for (struct dirent *entry; (entry = readdir(fds));)
        if (entry->d_name[0] != '.' && leads_into(footprint, dirfd(fds), entry->d_name))
            return true;
    return false;
}

static bool has_mapped(const struct footprint *footprint, pid_t pid)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/maps", pid);
    auto_release(fclose) FILE *maps = fopen(path, "re");
    auto_free char *line = NULL;
    size_t capacity = 0;
    while (maps && getline(&line, &capacity, maps) > 0) {
        unsigned major_number, minor_number;
        if (sscanf(line, "%*s %*s %*s %x:%x", &major_number, &minor_number) == 2 &&
            footprint_has_filesystem(footprint, makedev(major_number, minor_number)))
            return true;
    }
    return false;
}

static bool is_staff(const struct footprint *footprint, pid_t pid)
{
    char status[512];
    file_read_text(status, sizeof(status), "/proc/%d/status", pid);
    const char *parent = strstr(status, "\nPPid:");
    return footprint->supervisor && parent &&
           (pid == footprint->supervisor ||
            strtol(parent + strlen("\nPPid:"), NULL, 10) == footprint->supervisor);
}

void holders_visit(const struct footprint *footprint, void (*visit)(void *context, pid_t pid),
                   void *context)
{
    auto_release(closedir) DIR *processes = opendir("/proc");
    for (struct dirent *entry; processes && (entry = readdir(processes));) {
        uint64_t number;
        if (number_parse(entry->d_name, INT_MAX, &number) < 0 || (pid_t)number == getpid())
            continue;
        if ((has_open(footprint, number) || has_mapped(footprint, number)) &&
            !is_staff(footprint, number))
            visit(context, number);
    }
}

struct naming {
    struct holders_text names;
    size_t length;
    unsigned count;
};

static void add_name(void *context, pid_t pid)
{
    struct naming *naming = context;
    char name[20];
    if (file_read_text(name, sizeof(name), "/proc/%d/comm", pid) < 0 ||
        naming->count++ >= NAMED_HOLDERS)
        return;
    naming->length +=
        snprintf(naming->names.text + naming->length, sizeof(naming->names.text) - naming->length,
                 "%s%s (%d)", naming->length ? ", " : "", name, pid);
}

struct holders_text holders_text(const struct footprint *footprint)
{
    struct naming naming = { 0 };
    holders_visit(footprint, add_name, &naming);
    if (naming.count > NAMED_HOLDERS)
        snprintf(naming.names.text + naming.length, sizeof(naming.names.text) - naming.length,
                 " and %u more", naming.count - NAMED_HOLDERS);
    return naming.names;
}
