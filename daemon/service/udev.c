#include "daemon/service/udev.h"

#include "base/proc.h"
#include "base/text.h"
#include "daemon/options/fstab.h"
#include "daemon/options/settings.h"
#include "daemon/service/systemd.h"
#include "daemon/system/mounts.h"

#include <string.h>

/* As systemd decides it, when the drive's arrival starts a unit. */
static bool is_at_hand(const char *image)
{
    struct unit_name wanted;
    if (!image || !unit_of_device(image, &wanted) || !wanted.text[0])
        return false;
    auto_free char *names = text_format("%s %s", getenv("DEVNAME") ?: "", getenv("DEVLINKS") ?: "");
    char *rest = names;
    for (const char *name; (name = strsep(&rest, " "));)
        if (strcmp(unit_of_path(name, "device").text, wanted.text) == 0)
            return true;
    return false;
}

static bool is_enabled(void)
{
    auto_release(closedir) DIR *files = opendir(settings_directory());
    for (const char *name; files && (name = settings_next_name(files));) {
        auto_release(settings_free) struct settings *settings = NULL;
        if (settings_load(&settings, name, NULL, &(struct error){ 0 }) == 0 &&
            settings->options.automatic && is_at_hand(settings->options.image.name))
            return true;
    }
    return false;
}

static bool is_in_fstab(void)
{
    auto_release(mnt_unref_table) struct libmnt_table *fstab = mounts_read_fstab();
    auto_release(mnt_free_iter) struct libmnt_iter *walk = mnt_new_iter(MNT_ITER_FORWARD);
    struct libmnt_fs *line;
    while (fstab && walk && mnt_table_next_fs(fstab, walk, &line) == 0) {
        const char *tag, *value;
        auto_free char *unquoted =
            mnt_fs_get_tag(line, &tag, &value) == 0 ? text_format("%s=%s", tag, value) : NULL;
        if (mnt_fs_match_fstype(line, FSTAB_TYPE) &&
            (!mounts_has_option(line, "noauto") ||
             mounts_has_option(line, "x-systemd.automount")) &&
            is_at_hand(unquoted ?: mnt_fs_get_source(line)))
            return true;
    }
    return false;
}

bool udev_drive_is_ours(void)
{
    return is_enabled() || is_in_fstab();
}
