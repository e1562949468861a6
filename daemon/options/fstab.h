/* The options of an fstab line, or of mount -o, as the options of the command. Ours have the names
 * and values of the configuration file, and the rest go to the filesystem. */
#pragma once

#include "daemon/options/options.h"

#define FSTAB_TYPE "nbdcrypt"

struct fstab_line {
    struct options options; /* borrows from the rest */
    char *values[CONFIG_MAX_KEYS];
    char *for_filesystem;
    char *remarks;
    bool nofail, remount;
};

/* Borrows image and directory. text may be null. Clear the line whatever the result. */
int fstab_parse(struct fstab_line *line, const char *image, const char *directory, const char *text,
                struct error *error);
void fstab_clear(struct fstab_line *line);
