/* Naming a disk by what is written on it: UUID=..., and the like. */
#pragma once

#include <stdbool.h>
#include <string.h>

enum tag {
    TAG_UUID,
    TAG_LABEL,
    TAG_PARTUUID,
    TAG_PARTLABEL,
    TAG_NONE,
};

static const struct {
    const char *prefix;
    const char *links; /* udev's */
    bool ignores_case; /* in the value */
} tags[TAG_NONE] = {
    { "UUID=", "/dev/disk/by-uuid/", true },
    { "LABEL=", "/dev/disk/by-label/", false },
    { "PARTUUID=", "/dev/disk/by-partuuid/", true },
    { "PARTLABEL=", "/dev/disk/by-partlabel/", false },
};

/* The tag that text begins with, as judged by strncmp or strncasecmp. */
static inline enum tag tag_of(const char *text, int (*compare)(const char *, const char *, size_t))
{
    enum tag tag = 0;
    while (tag < TAG_NONE && compare(text, tags[tag].prefix, strlen(tags[tag].prefix)) != 0)
        tag++;
    return tag;
}
