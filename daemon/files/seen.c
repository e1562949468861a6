#include "daemon/files/seen.h"

#include <errno.h>
#include <search.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct seen_inode {
    uint64_t id[2];
    char text[];
};

static int compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct seen_inode));
}

const char *seen_find(const struct seen *seen, const struct stat *file)
{
    struct seen_inode wanted = { { file->st_dev, file->st_ino } };
    struct seen_inode **found = tfind(&wanted, &seen->tree, compare);
    return found ? (*found)->text : NULL;
}

int seen_add(struct seen *seen, const struct stat *file, const char *text)
{
    size_t text_bytes = strlen(text) + 1;
    struct seen_inode *inode = malloc(sizeof *inode + text_bytes);
    if (!inode)
        return -ENOMEM;
    *inode = (struct seen_inode){ { file->st_dev, file->st_ino } };
    memcpy(inode->text, text, text_bytes);
    struct seen_inode **kept = tsearch(inode, &seen->tree, compare);
    if (!kept || *kept != inode)
        free(inode);
    return kept ? 0 : -ENOMEM;
}

void seen_clear(struct seen *seen)
{
    tdestroy(seen->tree, free);
    seen->tree = NULL;
}
