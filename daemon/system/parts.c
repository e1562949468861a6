#include "daemon/system/parts.h"

#include "base/cleanup.h"
#include "base/text.h"

#include <libgen.h>

static const struct part_row {
    const char *name;
    const char *built;     /* its folder in a build tree */
    const char *installed; /* and in the directory of libraries */
} parts[] = {
    [PART_FILTER] = { "nbdkit-crypt-filter.so", "plugin", "nbdkit/filters" },
    [PART_BRIDGE] = { "nbdcrypt-bridge", "bridge", "nbdcrypt" },
    [PART_MEND] = { "nbdcrypt-mend.so", "mend", "nbdcrypt" },
};

int part_find(enum part part, char **found, struct error *error)
{
    const struct part_row *row = &parts[part];
    auto_free char *self = realpath("/proc/self/exe", NULL);
    const char *home = self ? dirname(self) : ".";
    auto_free char *built = text_format("%s/%s/%s", home, row->built, row->name);
    auto_free char *moved =
        text_format("%s/" LIBRARIES_FROM_BIN "/%s/%s", home, row->installed, row->name);
    auto_free char *installed = text_format(LIBRARIES "/%s/%s", row->installed, row->name);
    if (!built || !moved || !installed)
        return error_no_memory(error);
    if ((*found = realpath(built, NULL) ?: realpath(moved, NULL) ?: realpath(installed, NULL)))
        return 0;
    return error_set(error, ENOENT,
                     "cannot find %s in " LIBRARIES "/%s" HINT "install nbdcrypt again", row->name,
                     row->installed);
}
