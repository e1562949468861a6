#include "daemon/service/systemd.h"

#include "base/path.h"
#include "base/size.h"
#include "base/tag.h"
#include "daemon/options/settings.h"
#include "daemon/system/process.h"

#include <blkid.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <systemd/sd-daemon.h>

struct unit_name unit_of_volume(const char *name)
{
    struct unit_name unit;
    snprintf(unit.text, sizeof unit.text, "nbdcrypt@%s.service", name);
    return unit;
}

struct unit_name unit_of_open_volume(const char *name)
{
    struct unit_name unit;
    snprintf(unit.text, sizeof unit.text, "nbdcrypt-open@%s.target", name);
    return unit;
}

struct unit_name unit_of_scope(const char *name, pid_t supervisor)
{
    struct unit_name unit;
    snprintf(unit.text, sizeof unit.text, "nbdcrypt-%s-%d.scope", name, supervisor);
    return unit;
}

struct unit_name unit_of_path(const char *path, const char *type)
{
    const struct unit_name none = { "" };
    char text[UNIT_NAME_BYTES + 8], *end = text;
    while (*(path += strspn(path, "/"))) {
        const char *part_end = strchrnul(path, '/');
        if (part_end - path == 2 && strncmp(path, "..", 2) == 0)
            return none;
        if (part_end - path == 1 && *path == '.')
            path++;
        else if (end > text)
            *end++ = '-';
        for (; path < part_end; path++) {
            if (end >= text + UNIT_NAME_BYTES)
                return none;
            unsigned char byte = (unsigned char)*path;
            bool plain = isalnum(byte) || byte == ':' || byte == '_' || (byte == '.' && end > text);
            end += sprintf(end, plain ? "%c" : "\\x%02x", byte);
        }
    }
    *end = '\0';
    struct unit_name unit;
    int length = snprintf(unit.text, sizeof unit.text, "%s.%s", *text ? text : "-", type);
    return length < UNIT_NAME_BYTES ? unit : none;
}

bool unit_of_device(const char *image, struct unit_name *unit)
{
    enum tag tag = tag_of(image, strncmp);
    if (tag != TAG_NONE) {
        char path[4 * UNIT_NAME_BYTES];
        char *name = stpcpy(path, tags[tag].links);
        bool fits =
            blkid_encode_string(strchr(image, '=') + 1, name, path + sizeof path - name) == 0;
        *unit = fits ? unit_of_path(path, "device") : (struct unit_name){ "" };
    } else if (path_is_for_devices(image)) {
        *unit = unit_of_path(image, "device");
    }
    return tag != TAG_NONE || path_is_for_devices(image);
}

bool systemctl_is_available(void)
{
    return settings_directory_is_systemds() && sd_booted() > 0;
}

int systemctl(const char *command, const char *unit, bool quiet, struct error *error)
{
    const int fds[] = { STDIN_FILENO, quiet ? -1 : STDOUT_FILENO, quiet ? -1 : STDERR_FILENO };
    const struct process_request request = {
        .argv = (const char *[]){ "systemctl", command, unit, NULL },
        .fds = fds,
        .fd_count = COUNT_OF(fds),
    };
    int status = process_run(&request, error);
    return status > 0 ? error_set(error, EIO, "systemctl %s failed", command) : status;
}

void systemctl_show_log(const char *unit, long long since_seconds)
{
    char since[32];
    snprintf(since, sizeof since, "--since=@%lld", since_seconds);
    const int fds[] = { -1, STDERR_FILENO, STDERR_FILENO };
    const struct process_request request = {
        .argv = (const char *[]){ "journalctl", "--quiet", "--no-pager", "--output=cat", since,
                                  "--unit", unit, NULL },
        .fds = fds,
        .fd_count = COUNT_OF(fds),
    };
    struct error ignored;
    process_run(&request, &ignored);
}
