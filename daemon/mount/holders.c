#include "daemon/mount/holders.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "daemon/image/steps.h"
#include "daemon/system/mounts.h"

#include <glob.h>
#include <string.h>
#include <sys/sysmacros.h>

#define MAX_VISITS 512 /* to devices, each of which may be reached by several ways */
#define MAX_RELEASES 16
#define NAME_BYTES 160

struct climbing {
    const struct record *record;
    const struct footprint *footprint;
    struct libmnt_table *swaps;
    unsigned visits;
    char names[400]; /* of those directly on the volume */
    char releases[MAX_RELEASES][2 * sizeof(struct shell_word)]; /* the topmost first */
    size_t release_count;
};

/* One that is needed again goes last: a volume group lets go only once all above it have. */
static void add_release(struct climbing *walk, const char *command, const char *operand)
{
    char release[sizeof *walk->releases];
    snprintf(release, sizeof release, "%s %s", command, shell_word(operand).text);
    size_t kept = 0;
    for (size_t i = 0; i < walk->release_count; i++)
        if (strcmp(walk->releases[i], release) != 0)
            memmove(walk->releases[kept++], walk->releases[i], sizeof release);
    if (kept < MAX_RELEASES)
        memcpy(walk->releases[kept++], release, sizeof release);
    walk->release_count = kept;
}

static void add_name(struct climbing *walk, bool is_direct, const char *kind, const char *name)
{
    if (is_direct)
        text_append(walk->names, sizeof walk->names, "%s%s %s", walk->names[0] ? ", " : "", kind,
                    name);
}

/* Device-mapper's name is GROUP-VOLUME, with their own hyphens doubled. Returns the volume's. */
static const char *split_lvm_name(char *name)
{
    const char *volume = "";
    char *out = name;
    for (const char *in = name; *in; in++) {
        bool is_seam = in[0] == '-' && in[1] != '-' && !volume[0];
        if (is_seam)
            volume = out + 1;
        else if (in[0] == '-' && in[1] == '-')
            in++;
        *out++ = is_seam ? '\0' : *in;
    }
    *out = '\0';
    return volume;
}

/* node is the kernel's name for a device on top of another. */
static void add_holder(struct climbing *walk, const char *node, bool is_direct)
{
    char name[NAME_BYTES], uuid[NAME_BYTES] = "", text[2 * NAME_BYTES];
    file_read_text(uuid, sizeof uuid, "/sys/block/%s/dm/uuid", node);
    if (file_read_text(name, sizeof name, "/sys/block/%s/dm/name", node) < 0) {
        bool is_array = strncmp(node, "md", 2) == 0;
        /* One that mount has made goes with its last user. */
        bool is_loop =
            file_read_text(text, sizeof text, "/sys/block/%s/loop/autoclear", node) > 0 &&
            text[0] == '0';
        snprintf(text, sizeof text, "/dev/%s", node);
        add_name(walk, is_direct, is_array ? "the RAID array" : "the device", text);
        if (is_array || is_loop)
            add_release(walk, is_array ? "mdadm --stop" : "losetup --detach", text);
    } else if (strncmp(uuid, "LVM-", 4) == 0) {
        const char *volume = split_lvm_name(name);
        snprintf(text, sizeof text, "%s/%s", name, volume);
        add_name(walk, is_direct, "the logical volume", text);
        add_release(walk, "vgchange --activate n", name);
    } else {
        add_name(walk, is_direct, "the mapped device", name);
        add_release(walk, strncmp(uuid, "CRYPT-", 6) == 0 ? "cryptsetup close" : "dmsetup remove",
                    name);
    }
}

/* Other paths may lead into a filesystem that has stalled. The number 0 stands for the bridge's
 * file. */
static bool is_path_of(const struct climbing *walk, const char *path, dev_t number)
{
    if (!path || number == 0)
        return path && strcmp(path, walk->record->device) == 0;
    return path_is_within(path, "/dev") &&
           file_id_equal(file_id_of_path(path), (struct file_id){ number, 0 });
}

/* Swap and mounts; but the volume's own mounts are ours to remove. */
static void add_uses(struct climbing *walk, dev_t number, bool is_ours)
{
    auto_release(mnt_free_iter) struct libmnt_iter *next = mnt_new_iter(MNT_ITER_BACKWARD);
    struct libmnt_fs *use;
    while (next && walk->swaps && mnt_table_next_fs(walk->swaps, next, &use) == 0)
        if (is_path_of(walk, mnt_fs_get_srcpath(use), number)) {
            add_name(walk, is_ours, "swap on", mnt_fs_get_srcpath(use));
            add_release(walk, "swapoff", mnt_fs_get_srcpath(use));
        }
    if (!next || is_ours)
        return;
    mnt_reset_iter(next, MNT_ITER_BACKWARD);
    while (mnt_table_next_fs(walk->footprint->table, next, &use) == 0)
        if (mnt_fs_get_devno(use) == number || is_path_of(walk, mnt_fs_get_srcpath(use), number))
            add_release(walk, "umount", mnt_fs_get_target(use));
}

static void visit(struct climbing *walk, dev_t number, bool is_ours);

/* Visit a device that lies on another, and its partitions. */
static void climb(struct climbing *walk, const char *node, bool is_direct)
{
    char pattern[2 * NAME_BYTES], text[32];
    auto_clear(globfree) glob_t found = { 0 };
    snprintf(pattern, sizeof pattern, "/sys/block/%s/{%sp*/,}dev", node, node);
    glob(pattern, GLOB_BRACE, NULL, &found);
    unsigned major_number, minor_number;
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (file_read_text(text, sizeof text, "%s", found.gl_pathv[i]) > 0 &&
            sscanf(text, "%u:%u", &major_number, &minor_number) == 2)
            visit(walk, makedev(major_number, minor_number), false);
    add_holder(walk, node, is_direct);
}

/* A loop device does not claim what it lies on, and so is nobody's holder. */
static void climb_loops(struct climbing *walk, dev_t number, bool is_ours)
{
    char path[PATH_MAX], node[32];
    auto_clear(globfree) glob_t found = { 0 };
    glob("/sys/block/loop*/loop/backing_file", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (sscanf(found.gl_pathv[i], "/sys/block/%31[^/]", node) == 1 &&
            strcmp(node, walk->record->node) != 0 &&
            file_read_text(path, sizeof path, "%s", found.gl_pathv[i]) > 0 &&
            is_path_of(walk, path, number))
            climb(walk, node, is_ours);
}

static void visit(struct climbing *walk, dev_t number, bool is_ours)
{
    if (++walk->visits > MAX_VISITS)
        return;
    char pattern[64];
    auto_clear(globfree) glob_t found = { 0 };
    snprintf(pattern, sizeof pattern, "/sys/dev/block/%u:%u/holders/*", major(number),
             minor(number));
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        climb(walk, basename(found.gl_pathv[i]), is_ours);
    climb_loops(walk, number, is_ours);
    add_uses(walk, number, is_ours);
}

int holders_check(const struct record *record, const struct footprint *footprint,
                  struct error *error)
{
    auto_release(mnt_unref_table) struct libmnt_table *swaps = mnt_new_table();
    if (swaps)
        mnt_table_parse_swaps(swaps, "/proc/swaps");
    struct climbing walk = { .record = record, .footprint = footprint, .swaps = swaps };
    for (size_t i = 0; i < footprint->device_count; i++)
        visit(&walk, footprint->devices[i], true);
    if (footprint->bridge && !record->node[0])
        climb_loops(&walk, 0, true);
    if (!walk.names[0])
        return 0;
    struct steps steps = { "" };
    for (size_t i = 0; i < walk.release_count; i++)
        steps_add(&steps, "sudo %s", walk.releases[i]);
    return error_set(error, EBUSY, "%s is in use by %s" HINT "%s%s", record->device, walk.names,
                     steps.text[0] ? "to let go of it, run: " : "stop that first", steps.text);
}
