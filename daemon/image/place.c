#include "daemon/image/place.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/image/around.h"
#include "daemon/image/content.h"
#include "daemon/image/remote_store.h"
#include "daemon/image/wrapping.h"
#include "daemon/system/mounts.h"
#include "daemon/system/report.h"
#include "io/file_store.h"
#include "io/lock.h"
#include "io/window_store.h"
#include "volume/luks/luks.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define DYING_MS 250 /* from a signal to the end of its process */
#define FLUSHING_MS (15 * 60 * 1000)

#define HEADER_LOCK_DIRECTORY "/run/cryptsetup"
#define HEADER_PATIENCE_MS 30000
#define HEADER_QUIET_MS 1000

char *place_name(const char *image, uint32_t partition)
{
    return partition ? text_format("partition %u of %s", partition, image) : strdup(image);
}

static int open_remote(struct place *place, const char *text, unsigned flags, struct error *error)
{
    place->kind = PLACE_REMOTE;
    if (!(place->path = address_absolute(text)))
        return error_system(error, errno, "cannot find the directory that the address starts from");
    int result = address_parse(&place->address, place->path, error);
    if (result < 0)
        return result;
    bool writable =
        (flags & PLACE_WRITABLE) && !(place->address.readonly && (flags & PLACE_MAY_BE_READONLY));
    result = remote_store_new(&place->whole, &place->address, writable, error);
    return result < 0 ? error_prefix(error, "%s", place->name) : 0;
}

/* When a command is killed, its nbdkit keeps the lock until it has flushed. */
static int open_after_orphan(const char *name, const char *path, bool writable, struct error *error)
{
    struct deadline dying = deadline_in(DYING_MS), flushing = deadline_in(FLUSHING_MS);
    for (bool told = false;;) {
        enum disk_server server = disk_lock_server(path);
        if (server == DISK_SERVER_FINISHING && !told && (told = deadline_has_passed(&dying)))
            report_note("waiting for the last server of %s to finish writing", name);
        if (server == DISK_SERVER_NONE ||
            !deadline_pause(server == DISK_SERVER_FINISHING ? &flushing : &dying))
            return disk_open_locked(path, writable, error);
    }
}

static int open_local(struct place *place, const char *path, unsigned flags, struct error *error)
{
    bool writable = flags & PLACE_WRITABLE, locked = flags & PLACE_LOCKED;
    int fd = (locked ? disk_open_locked : disk_open)(path, writable, error);
    if (fd == -EBUSY && locked)
        fd = open_after_orphan(place->name, path, writable, error);
    if (fd == -EROFS || (fd == -EACCES && writable && access(path, R_OK) == 0))
        return error_hint(error, "use sudo, or only read it, with --readonly");
    if (fd < 0)
        return fd;
    struct stat status;
    place->fd = fd;
    place->kind = fstat(fd, &status) == 0 && S_ISBLK(status.st_mode) ? PLACE_DISK : PLACE_FILE;
    place->path = realpath(path, NULL) ?: strdup(path);
    return place->path ? 0 : error_no_memory(error);
}

/* Read the table as one for that sector size. Returns -ENXIO unless the place's partition is in it,
 * and within the whole. */
static int look_up(const struct place *place, uint32_t sector_bytes, struct partitions *all,
                   struct partition *found, struct error *error)
{
    int result = probe_partitions(place, sector_bytes, all, error);
    if (result == -ENXIO && wrapping_refuse(place, error) == 0)
        return error_hint(error, "leave out --partition");
    if (result < 0)
        return error->result;
    for (size_t i = 0; i < all->count; i++) {
        if ((*found = all->list[i]).number != place->partition)
            continue;
        if (found->offset + found->bytes <= place->bytes)
            return 0;
        return error_set(error, ENXIO,
                         "partition %u reaches past its end" HINT
                         "check that the image was copied whole",
                         found->number);
    }
    return error_set(error, ENXIO,
                     "it has no partition %u that can hold data" HINT
                     "fdisk --list --sector-size %u lists the partitions",
                     place->partition, sector_bytes);
}

/* One that is damaged, or cannot be read, may be there too. */
static bool lacks_header(const struct place *place, const struct partition *partition)
{
    auto_release(store_free) struct store *window =
        window_store_new(place->whole, partition->bytes, partition->offset);
    auto_release(luks_free) struct luks *luks = NULL;
    return window && luks_read(&luks, window, &(struct error){ 0 }) == -EMEDIUMTYPE;
}

/* Partitioning programs start the first at 1 MiB. */
static bool starts_as_usual(const struct partitions *all)
{
    uint64_t start = UINT64_MAX;
    for (size_t i = 0; i < all->count; i++)
        start = MIN(start, all->list[i].offset);
    return start == MIB;
}

static bool overlaps_any(const struct partition *partition, const struct partitions *all)
{
    for (size_t i = 0; i < all->count; i++)
        if (partition->offset < all->list[i].offset + all->list[i].bytes &&
            all->list[i].offset < partition->offset + partition->bytes)
            return true;
    return false;
}

/* An MBR means what Linux takes it to mean. The other sector size counts only where that leads to
 * nothing, and never if it leads to the start of what Linux takes for another partition. */
static void choose_sector_size(struct place *place)
{
    uint32_t own_bytes = probe_sector_bytes(place);
    const struct table_reading table = content_table_reading(place, own_bytes);
    struct partitions all, others;
    struct partition own, other;
    struct error ignored;
    place->table_sector_bytes = table.other_bytes ? own_bytes : table.sector_bytes;
    if (!table.other_bytes || look_up(place, table.other_bytes, &others, &other, &ignored) < 0)
        return;
    int result = look_up(place, own_bytes, &all, &own, &ignored);
    if (result < 0 && result != -ENXIO)
        return;
    bool is_likelier = table.likely_bytes == table.other_bytes, is_taken = false;
    for (size_t i = 0; i < all.count; i++)
        is_taken |= all.list[i].offset == other.offset;
    bool has_header = result == 0 && !lacks_header(place, &own);
    bool has_rival =
        !has_header && !is_taken && content_has_magic(place, "LUKS\xba\xbe", other.offset);

    /* The rival may be stale, so it takes more. One that would write without a header to go by is
     * led there to refuse; not by what its own place holds, which it would change halfway. */
    bool follows_rival = false;
    if (has_rival && place->seeks_header)
        follows_rival =
            result < 0 || (starts_as_usual(&others) && !content_in(place, &own).name[0]);
    else if (has_rival && place->is_writable && !place->address.readonly)
        follows_rival = result < 0 || starts_as_usual(&others) || overlaps_any(&own, &others);
    bool fits_better = !place->seeks_header && result < 0 && is_likelier && !is_taken;
    place->is_guess = follows_rival || fits_better;
    if (place->is_guess)
        place->table_sector_bytes = table.other_bytes;
    else if (has_rival || (is_likelier && (table.is_sure || !(is_taken || has_header))))
        around_warn_of_table(place, table.other_bytes, &other);
}

/* Narrow the place from the whole to its partition. The table is judged only once, since our own
 * writes may change what speaks for its sector size. */
static int find_partition(struct place *place, struct error *error)
{
    struct partitions all;
    struct partition found = { 0 };
    if (!place->table_sector_bytes)
        choose_sector_size(place);
    int result = look_up(place, place->table_sector_bytes, &all, &found, error);
    if (result < 0)
        return result;
    place->offset = found.offset;
    place->bytes = found.bytes;
    return 0;
}

int place_measure(struct place *place, struct error *error)
{
    if (place->partition)
        store_free(TAKE(place->store));
    if (place->kind != PLACE_REMOTE) {
        place->store = NULL;
        store_free(TAKE(place->whole));
        struct file_store_settings direct = { IO_ENGINE_PREAD, true };
        if (file_store_new(&place->whole, place->fd, place->is_direct ? &direct : NULL, error) < 0)
            return error_prefix(error, "%s", place->name);
    }
    place->bytes = (uint64_t)MAX(store_size(place->whole), 0);
    place->offset = 0;
    if (place->partition && find_partition(place, error) < 0)
        return error_prefix(error, "%s", place->name);
    place->store = place->partition ? window_store_new(place->whole, place->bytes, place->offset)
                                    : place->whole;
    return place->store ? 0 : error_no_memory(error);
}

int place_bypass_cache(struct place *place, struct error *error)
{
    place->is_direct = true;
    return place_measure(place, error);
}

int place_open(struct place *place, const char *name, const char *path, uint32_t partition,
               unsigned flags, struct error *error)
{
    place->partition = partition;
    place->seeks_header = flags & PLACE_SEEKS_HEADER;
    place->is_writable = flags & PLACE_WRITABLE;
    if (!(place->name = place_name(name, partition)))
        return error_no_memory(error);
    bool is_remote = (flags & PLACE_MAY_BE_REMOTE) && address_is(path);
    return (is_remote ? open_remote : open_local)(place, path, flags, error)
               ?: place_measure(place, error);
}

void place_clear(struct place *place)
{
    if (place->partition)
        store_free(place->store);
    store_free(place->whole);
    address_clear(&place->address);
    fd_close(&place->fd);
    free(place->path);
    free(place->name);
}

uint64_t place_size(const struct place *place)
{
    return (uint64_t)MAX(store_size(place->store), 0);
}

bool place_is_resizable(const struct place *place)
{
    return place->kind == PLACE_FILE && !place->partition;
}

int place_resize(struct place *place, uint64_t bytes, bool durably, struct error *error)
{
    int64_t old_bytes = store_size(place->store);
    if ((int64_t)bytes > old_bytes)
        place->shorter_bytes = old_bytes;
    if (ftruncate(place->fd, (off_t)bytes) < 0 || (durably && fsync(place->fd) < 0))
        return error_system(error, errno,
                            "cannot make the file %s long" HINT
                            "its filesystem may limit files, as FAT does to 4 GiB",
                            size_text(bytes).text);
    return place_measure(place, error);
}

int place_shorten(struct place *place, bool durably)
{
    if (place->shorter_bytes >= 0 &&
        (ftruncate(place->fd, place->shorter_bytes) < 0 || (durably && fsync(place->fd) < 0)))
        return -errno;
    place->shorter_bytes = -1;
    return 0;
}

static int open_lock_file(const char *path)
{
    mkdir(HEADER_LOCK_DIRECTORY, 0700);
    return open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
}

/* An image is its own lock. A disk has a file that only root can reach; other users lock the disk
 * itself, which still keeps them from each other. *path names such a file, or is empty. */
static int open_header_lock(const struct place *place, bool exclusive, char path[64])
{
    struct stat status;
    if (place->kind == PLACE_DISK && fstat(place->fd, &status) == 0) {
        snprintf(path, 64, HEADER_LOCK_DIRECTORY "/L_%u:%u", major(status.st_rdev),
                 minor(status.st_rdev));
        int lock = open_lock_file(path);
        if (lock >= 0)
            return lock;
    }
    path[0] = '\0';
    /* An exclusive lock on a network filesystem is granted only to a writer. */
    return file_reopen(place->fd, exclusive && place->kind == PLACE_FILE ? O_RDWR : O_RDONLY);
}

/* Network filesystems but Ceph turn flock into a lock on every byte, which our own lock on the data
 * would block. There, one byte beyond that lock still excludes cryptsetup's flock. */
static int try_header_lock(int lock, bool exclusive)
{
    struct flock last_byte = { .l_type = exclusive ? F_WRLCK : F_RDLCK,
                               .l_start = INT64_MAX - 1,
                               .l_len = 1 };
    if (mounts_is_networked(fd_link(lock).text, "ceph")
            ? fcntl(lock, F_OFD_SETLK, &last_byte) == 0
            : flock(lock, (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0)
        return 0;
    return errno == EACCES ? -EWOULDBLOCK : -errno;
}

int place_lock_header(const struct place *place, bool exclusive, int *lock_fd, struct error *error)
{
    struct deadline quiet = deadline_in(HEADER_QUIET_MS),
                    deadline = deadline_in(HEADER_PATIENCE_MS);
    for (bool told = false; place->kind != PLACE_REMOTE;) {
        char path[64];
        auto_close int lock = open_header_lock(place, exclusive, path);
        int result = lock < 0 ? lock : try_header_lock(lock, exclusive);
        /* cryptsetup removes the file when it unlocks, perhaps after we opened it. */
        if (result == 0 && (!path[0] || file_is_same(lock, path))) {
            *lock_fd = take_fd(&lock);
            break;
        }
        if (result < 0 && result != -EWOULDBLOCK)
            return error_system(error, result, "cannot lock the header of %s", place->name);
        if (!told && (told = deadline_has_passed(&quiet)))
            report_note("waiting for another program to release the header of %s", place->name);
        if (!deadline_pause(&deadline))
            return error_set(error, EBUSY,
                             "another program holds the header of %s" HINT
                             "lslocks shows which; try again when it has finished",
                             place->name);
    }
    return 0;
}

int place_lock_conversion(const char *uuid, int *lock_fd, struct error *error)
{
    char path[128];
    snprintf(path, sizeof path, HEADER_LOCK_DIRECTORY "/LN_LUKS2-reencryption-%s", uuid);
    auto_close int lock = strchr(uuid, '/') ? -1 : open_lock_file(path);
    if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return error_set(error, EBUSY,
                         "another program is converting a volume with the UUID %s" HINT
                         "wait for it, or pause it with Ctrl-C",
                         uuid);
    *lock_fd = take_fd(&lock);
    return 0;
}
