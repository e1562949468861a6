#include "daemon/attach/registry.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/size.h"
#include "base/tag.h"
#include "base/text.h"
#include "daemon/image/address.h"
#include "daemon/image/probe.h"
#include "daemon/mount/footprint.h"
#include "daemon/mount/mount.h"
#include "daemon/route/route.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define SYSTEM_ROOT "/run/nbdcrypt"
#define MAX_ROOTS 3
#define LOCK_PATIENCE_MS 300 /* a reader holds a lock for a moment, to learn that it is free */

static bool is_own_directory(const char *path)
{
    struct stat status;
    return path && path[0] == '/' && stat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
           status.st_uid == geteuid();
}

/* Where volumes are listed; new ones go to the first. A user's runtime directory comes and goes
 * with logging in, so a volume opened from cron may be in any of them. */
struct roots {
    char paths[MAX_ROOTS][PATH_MAX];
    size_t count;
};

static void add_root(struct roots *roots, const char *path, const char *below)
{
    snprintf(roots->paths[roots->count++], PATH_MAX, "%s%s", path, below);
}

static void list_user_roots(struct roots *roots)
{
    char usual[32], lasting[32];
    snprintf(usual, sizeof usual, "/run/user/%u", geteuid());
    snprintf(lasting, sizeof lasting, "/tmp/nbdcrypt-%u", geteuid());
    const char *session = getenv("XDG_RUNTIME_DIR");

    /* What is opened outside any session must not vanish with one. */
    bool lasting_first =
        !is_own_directory(session) && (is_own_directory(lasting) || access(lasting, F_OK) < 0);
    if (lasting_first)
        add_root(roots, lasting, "");
    if (is_own_directory(session))
        add_root(roots, session, "/nbdcrypt");
    if (is_own_directory(usual))
        add_root(roots, usual, "/nbdcrypt");
    if (!lasting_first)
        add_root(roots, lasting, "");
}

static void list_roots(struct roots *roots)
{
    const char *chosen = getenv("NBDCRYPT_RUNTIME_DIR");
    roots->count = 0;
    if (chosen && chosen[0])
        add_root(roots, chosen, "");
    else if (geteuid() == 0 && is_own_directory("/run"))
        add_root(roots, SYSTEM_ROOT, "");
    else
        list_user_roots(roots);
}

/* The canonical path, as the mount table will spell it. -ENOENT if it is missing. */
static int check_root(char root[PATH_MAX], const char *path, struct error *error)
{
    struct stat status;
    if (lstat(path, &status) < 0 || !realpath(path, root))
        return error_system(error, errno, "cannot use %s", path);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 022))
        return error_set(error, EACCES,
                         "%s is not a directory that you alone can change" HINT
                         "remove it, or name another in NBDCRYPT_RUNTIME_DIR",
                         path);
    return 0;
}

static int start_record(struct record *record, const char *root, const char *name,
                        struct error *error)
{
    *record = (struct record){ 0 };
    snprintf(record->name, sizeof record->name, "%.*s", RECORD_NAME_MAX, name);
    if (snprintf(record->directory, sizeof record->directory, "%s/%s", root, name) <
        (int)sizeof record->directory)
        return 0;
    return error_set(error, EINVAL,
                     "the path %s/%s is too long to hold a socket" HINT
                     "choose a shorter name, or a shorter NBDCRYPT_RUNTIME_DIR",
                     root, name);
}

int registry_prepare(struct record *record, const char *name, struct error *error)
{
    char root[PATH_MAX];
    struct roots roots;
    list_roots(&roots);
    if (mkdir(roots.paths[0], 0700) < 0 && errno != EEXIST)
        return error_system(error, errno, "cannot make %s", roots.paths[0]);
    int result = check_root(root, roots.paths[0], error);
    return result < 0 ? result : start_record(record, root, name, error);
}

static int try_lock(const struct record *record, int kind)
{
    auto_close int fd = open(record->directory, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (flock(fd, kind | LOCK_NB) < 0)
        return errno == EWOULDBLOCK ? -EBUSY : -errno;

    return file_is_same(fd, record->directory) ? take_fd(&fd) : -ENOENT;
}

int registry_lock(const struct record *record)
{
    struct deadline deadline = deadline_in(LOCK_PATIENCE_MS);
    int fd;
    do
        fd = try_lock(record, LOCK_EX);
    while (fd == -EBUSY && deadline_pause(&deadline));
    return fd;
}

int registry_claim(const struct record *record, struct error *error)
{
    /* Until it is locked, the new directory looks abandoned, and `status` may remove it. */
    int fd = -ENOENT;
    for (int tries = 0; fd == -ENOENT && tries < 10; tries++)
        fd = mkdir(record->directory, 0700) < 0 ? -errno : registry_lock(record);
    if (fd == -EEXIST || fd == -EBUSY)
        return error_set(error, EBUSY, "the name %s is in use", record->name);
    return fd < 0 ? error_system(error, fd, "cannot make %s", record->directory) : fd;
}

void registry_remove(const struct record *record)
{
    static const char *const entries[] = { RECORD_CONTROL,       RECORD_SOCKET, RECORD_FUSE,
                                           RECORD_SCRATCH_MOUNT, RECORD_DRAFT,  RECORD_FILE };
    /* By name and never recursively: a mount that refused to go must not be emptied. */
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        remove(record_path(record, entries[i]).text);
    rmdir(record->directory);
}

static int is_volume_entry(const struct dirent *entry)
{
    struct error ignored;
    return (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) &&
           record_name_check(entry->d_name, &ignored) == 0;
}

static bool read_entry(struct record *record, const char *root, const char *name)
{
    struct error ignored;
    if (start_record(record, root, name, &ignored) < 0)
        return false;
    auto_close int fd = try_lock(record, LOCK_SH);
    record->supervised = fd == -EBUSY;
    record_load(record);
    return fd >= 0 || record->supervised;
}

static int read_root(struct registry *registry, const char *root, struct error *error)
{
    auto_free struct dirent **entries = NULL;
    int count = scandir(root, &entries, is_volume_entry, versionsort);
    if (count < 0)
        return error_system(error, errno, "cannot read %s", root);
    struct record *records =
        reallocarray(registry->records, registry->count + count + 1, sizeof *records);
    registry->records = records ?: registry->records;
    for (int i = 0; i < count; i++) {
        if (records && read_entry(&records[registry->count], root, entries[i]->d_name))
            registry->count++;
        free(entries[i]);
    }
    return records ? 0 : error_no_memory(error);
}

int registry_read(struct registry *registry, struct error *error)
{
    *registry = (struct registry){ 0 };
    struct roots roots;
    list_roots(&roots);
    char root[PATH_MAX], previous[PATH_MAX] = "";
    for (size_t i = 0; i < roots.count; i++) {
        int result = check_root(root, roots.paths[i], error);
        /* Anyone can take a name in /tmp, which matters only if new volumes would go there. */
        if (result == -ENOENT || (result < 0 && i > 0) || (result == 0 && !strcmp(root, previous)))
            continue;
        if (result < 0 || (result = read_root(registry, root, error)) < 0)
            return result;
        TEXT_COPY(previous, root);
    }
    return 0;
}

/* Until it is ready, a volume has its mount point to itself. After that the mount table tells. */
static int check_rivals(const struct record *record, struct error *error)
{
    auto_clear(registry_clear) struct registry registry = { 0 };
    int result = registry_read(&registry, error);
    for (size_t i = 0; result == 0 && i < registry.count; i++) {
        const struct record *other = &registry.records[i];
        if (!other->supervised || other->ready ||
            strcmp(other->mount_point, record->mount_point) != 0)
            continue;
        return error_set(error, EBUSY, "%s is being mounted on %s" HINT "choose another directory",
                         other->name, other->mount_point);
    }
    return result ?: mount_point_check(record, error);
}

int registry_reserve_mount_point(const struct record *record, struct error *error)
{
    auto_close int fd = open(record_path(record, "..").text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0)
        return error_system(error, errno, "cannot lock the list of open volumes");
    return check_rivals(record, error) ?: record_save(record, error);
}

void registry_clear(struct registry *registry)
{
    free(registry->records);
    *registry = (struct registry){ 0 };
}

struct record *registry_find(const struct registry *registry, const char *name)
{
    for (size_t i = 0; i < registry->count; i++)
        if (strcmp(registry->records[i].name, name) == 0)
            return &registry->records[i];
    return NULL;
}

static bool has_mount_on(const struct record *record, const char *path, bool on_top)
{
    auto_clear(footprint_clear) struct footprint footprint = { 0 };
    struct error ignored;
    footprint_read(&footprint, record, &ignored);
    for (size_t i = 0; i < footprint.mount_count; i++)
        if (mnt_fs_streq_target(footprint.mounts[i], path) &&
            !(on_top && footprint_mount_over(&footprint, footprint.mounts[i])))
            return true;
    return false;
}

struct record *registry_find_mounted(const struct registry *registry, const char *path)
{
    for (size_t i = 0; i < registry->count; i++)
        if (has_mount_on(&registry->records[i], path, true))
            return &registry->records[i];
    return NULL;
}

static bool is_reached_at(const struct record *record, const char *text)
{
    char path[PATH_MAX];
    if (path_resolve(path, text) < 0)
        return false;
    if (strcmp(path, record->mount_point) == 0 || strcmp(path, record->device) == 0 ||
        (record->supervised && route_of(record)->makes_block_device &&
         file_id_equal(file_id_of_path(path), file_id_of_path(record->device))))
        return true;
    return has_mount_on(record, path, false);
}

static bool has_tag(const struct record *record, const char *text)
{
    auto_free char *value = NULL;
    enum tag tag = probe_parse_tag(text, &value);
    return tag != TAG_NONE && record->tags[tag][0] &&
           (tags[tag].ignores_case ? strcasecmp : strcmp)(value, record->tags[tag]) == 0;
}

bool registry_is_backing(struct record *record, const char *image)
{
    char path[PATH_MAX];
    if (!record->backing[0])
        return false;
    if (record->supervised && !record->backing_id.device)
        record_identify(record);
    auto_free char *address = address_is(image) ? address_absolute(image) : NULL;
    if (strcmp(address ?: image, record->backing) == 0 || has_tag(record, image))
        return true;
    /* The number of a dead volume's disk may have gone to another. */
    return path_resolve(path, image) == 0 &&
           (strcmp(path, record->backing) == 0 ||
            (record->supervised && file_id_equal(file_id_of_path(path), record->backing_id)));
}

int registry_select(const struct registry *registry, const char *text, struct record **selected,
                    struct error *error)
{
    if ((*selected = registry_find(registry, text)))
        return 0;
    /* By its spelling first: the way to a fuse route's device leads through the volume. */
    for (size_t i = 0; i < registry->count; i++)
        if (strcmp(text, registry->records[i].device) == 0) {
            *selected = &registry->records[i];
            return 0;
        }
    for (size_t i = 0; i < registry->count; i++) {
        struct record *record = &registry->records[i];
        if (!is_reached_at(record, text) && !registry_is_backing(record, text))
            continue;
        if (*selected)
            return error_set(error, EINVAL,
                             "%s is open both as %s and as %s" HINT "give one of these names", text,
                             (*selected)->name, record->name);
        *selected = record;
    }
    if (*selected)
        return 0;
    return error_set(error, ENOENT, "%s is not an open volume" HINT "%s", text,
                     registry_hides_volumes() ? "if it was opened with sudo, use sudo here too"
                                              : "nbdcrypt status lists those that are");
}

bool registry_hides_volumes(void)
{
    glob_t found = { 0 };
    bool any = geteuid() != 0 && glob(DEVICE_DIRECTORY "/*", 0, NULL, &found) == 0;
    globfree(&found);
    return any;
}
