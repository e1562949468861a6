#include "daemon/mount/utab.h"

#include "daemon/system/mounts.h"
#include "daemon/system/report.h"

DEFINE_RELEASE(struct libmnt_update *, mnt_free_update);

/* Adds mount, or else removes the last note on target. */
static bool update(const char *target, struct libmnt_fs *mount)
{
    auto_release(mnt_free_update) struct libmnt_update *change = mnt_new_update();
    return change && mnt_update_set_fs(change, 0, target, mount) == 0 &&
           mnt_update_table(change, NULL) == 0;
}

void utab_add(const struct record *record, const char *path, const char *remarks)
{
    if (!process_is_privileged())
        return;
    auto_release(mnt_unref_table) struct libmnt_table *table = mounts_read();
    struct libmnt_fs *mount = table ? mnt_table_find_target(table, path, MNT_ITER_BACKWARD) : NULL;
    /* libmount works the root out again, and leaks the one that it is given. */
    if (mount && mnt_fs_set_root(mount, NULL) == 0 && mnt_fs_append_options(mount, remarks) == 0 &&
        mnt_fs_append_options(mount, "helper=nbdcrypt") == 0 && update(NULL, mount))
        return;
    report_warning("cannot write in /run/mount, so umount will not wait for %s to close",
                   record->name);
    report_hint("before you unplug it, run: nbdcrypt close %s", record->name);
}

void utab_remove(const struct record *record)
{
    /* mount(8) may have added a note of its own, under the image's name. */
    for (int i = 0; i < 2 && process_is_privileged() && !mounts_has_point(record->mount_point); i++)
        update(record->mount_point, NULL);
}
