#include "daemon/service/unit_name.h"

#include "base/size.h"

#include <blkid/blkid.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>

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
    static const struct {
        const char *tag, *directory;
    } links[] = {
        { "UUID=", "/dev/disk/by-uuid/" },
        { "LABEL=", "/dev/disk/by-label/" },
        { "PARTUUID=", "/dev/disk/by-partuuid/" },
        { "PARTLABEL=", "/dev/disk/by-partlabel/" },
    };
    for (size_t i = 0; i < COUNT_OF(links); i++) {
        if (strncmp(image, links[i].tag, strlen(links[i].tag)) != 0)
            continue;
        char path[4 * UNIT_NAME_BYTES];
        char *name = stpcpy(path, links[i].directory);
        bool fits =
            blkid_encode_string(strchr(image, '=') + 1, name, path + sizeof path - name) == 0;
        *unit = fits ? unit_of_path(path, "device") : (struct unit_name){ "" };
        return true;
    }
    if (strncmp(image, "/dev/", 5) != 0 || strncmp(image, "/dev/shm/", 9) == 0)
        return false;
    *unit = unit_of_path(image, "device");
    return true;
}
