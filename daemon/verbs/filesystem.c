#include "daemon/verbs/filesystem.h"

#include "base/fd.h"
#include "base/size.h"
#include "daemon/attach/supervisor.h"
#include "daemon/system/report.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

/* Up to this size, an image's inode tables take at most 1 GiB. */
#define MAX_ZEROED_IMAGE_BYTES (64 * GIB)

/* Bits of the exit status, in fsck(8). */
#define FSCK_CORRECTED 1
#define FSCK_CANCELLED 32

/* clang-format off */
static const struct filesystem kinds[] = {
/* On a file, mke2fs would choose blocks that are smaller than the volume's sectors. No space is
 * reserved for root, who needs none on a data disk. */
#define EXT(type)                                                                                  \
    { type, "e2fsprogs", true, OWNER_BY_MKFS, "-L", 16,                                            \
      .make = { "mkfs." type, "-qF", "-b4096", "-m0" }, .examine = { "e2fsck", "-fn" },            \
      .repair = { "e2fsck", "-fy" }, .enlarge = { "resize2fs" } }
    EXT("ext4"),
    EXT("ext3"),
    EXT("ext2"),
#undef EXT
    { "btrfs", "btrfs-progs", false, OWNER_BY_CHOWN, "-L", 255,
      .make = { "mkfs.btrfs", "-q", "-f", "-K" }, .examine = { "btrfs", "check", "--readonly" },
      .enlarge = { "btrfs", "filesystem", "resize", "max" },
      .by_hand = "btrfs's own repair can make things worse, so first mount it with --readonly "
                 "--options rescue=all and copy the files out; then see btrfs-check(8)" },
    { "xfs", "xfsprogs", false, OWNER_BY_CHOWN, "-L", 12,
      .make = { "mkfs.xfs", "-q", "-f", "-K" }, .examine = { "xfs_repair", "-n" },
      .repair = { "xfs_repair" }, .enlarge = { "xfs_growfs", "-d" },
      .replay_sign = "valuable metadata changes in a log" },
    { "f2fs", "f2fs-tools", false, OWNER_BY_CHOWN, "-l", 255,
      .make = { "mkfs.f2fs", "-q", "-f", "-t0" }, .examine = { "fsck.f2fs", "-f", "--dry-run" },
      .repair = { "fsck.f2fs", "-f", "-y" },
      .by_hand = "then open it, and run resize.f2fs on the device" },
    { "exfat", "exfatprogs", false, OWNER_BY_MOUNT, "-L", 11,
      .make = { "mkfs.exfat" }, .examine = { "fsck.exfat", "-n" }, .repair = { "fsck.exfat", "-y" },
      .by_hand = "then copy the files out, and make the filesystem anew" },
    { "vfat", "dosfstools", false, OWNER_BY_MOUNT, "-n", 11,
      .make = { "mkfs.vfat", "-I", "--mbr=n" }, .examine = { "fsck.vfat", "-n" },
      .repair = { "fsck.vfat", "-a" },
      .by_hand = "then open it, and run fatresize on the device" },
};
/* clang-format on */

const struct filesystem *filesystem_named(const char *type)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcasecmp(type, kinds[i].type) == 0)
            return &kinds[i];
    return NULL;
}

/* What was never written reads as noise. The kernel zeroes the inode tables by itself, but fuse2fs
 * does not, and after a crash e2fsck trips over that noise. */
bool filesystem_wants_zeroed_inodes(const struct image *image)
{
    return image->data.kind != PLACE_DISK && !volume_spec_is_authenticated(&image->spec) &&
           image_usable_bytes(image, &image->spec) <= MAX_ZEROED_IMAGE_BYTES;
}

int filesystem_attach(const struct image *image, enum image_use use, const char *verb,
                      filesystem_job *job, void *context, struct error *error)
{
    char name[32];
    snprintf(name, sizeof name, "%s-%d", verb, getpid());
    struct image borrowed = *image;
    borrowed.spec.readonly |= use != IMAGE_AS_DESCRIBED;
    struct attach_request request = {
        .name = name, .ready = job, .context = context, .supervision = SUPERVISE_ONCE
    };
    return supervisor_run(&borrowed, &request, error);
}

int filesystem_mount(const struct filesystem *kind, const struct record *record,
                     struct error *error)
{
    struct record_path root = record_path(record, RECORD_SCRATCH_MOUNT);
    if (mkdir(root.text, 0700) < 0 ||
        mount(record->device, root.text, kind->type, MS_NOSUID | MS_NODEV, NULL) < 0)
        return error_system(error, errno, "cannot mount its %s filesystem", kind->type);
    return 0;
}

/* A tool may have much to say, and must not be held up by that. */
static void drain(int fd, struct helper_output *output)
{
    char rest[4096];
    ssize_t count = fd_read_all(fd, output->text, sizeof output->text - 1);
    output->text[MAX(count, 0)] = '\0';
    while (fd_read_all(fd, rest, sizeof rest) > 0)
        continue;
}

int filesystem_run_tool(const tool_words words, const char *path, struct tool_manner manner,
                        struct helper_output *output, struct error *error)
{
    const char *argv[sizeof(tool_words) / sizeof *words + 1] = { 0 };
    size_t count = 0;
    for (; words[count]; count++)
        argv[count] = words[count];
    argv[count] = path;

    /* fsck.f2fs offers to copy lost files into the working directory, and dies of no answer. */
    int in[2] = { -1, -1 }, out[2] = { -1, -1 };
    bool piped = pipe2(in, O_CLOEXEC) == 0 && pipe2(out, O_CLOEXEC) == 0;
    auto_close int question = in[0], answer = in[1], reader = out[0], writer = out[1];
    if (!piped || fd_write_all(answer, "n\n", 2) < 0)
        return error_system(error, errno, "cannot start %s", words[0]);
    fd_close(&answer);

    const struct process_request request = {
        .argv = argv,
        .fds = (const int[]){ question, writer, writer },
        .fd_count = 3,
        .environment = (const char *const[]){ "LC_ALL=C", manner.setting, NULL },
        .own_session = manner.must_finish,
        .shielded = manner.must_finish,
    };
    pid_t pid = 0;
    int status = process_start(&pid, &request, error);
    if (status < 0)
        return status;
    fd_close(&writer);
    drain(reader, output);
    if ((status = process_wait(pid, -1)) < 0)
        return error_system(error, status, "cannot wait for %s", words[0]);
    if (status > 128 && status < 128 + NSIG)
        return error_set(error, ECANCELED, "%s was ended by signal %d", words[0], status - 128);
    if (status < 128 && (status & FSCK_CANCELLED))
        return error_set(error, ECANCELED, "%s was interrupted", words[0]);
    return status;
}

int filesystem_preen(const char *device, struct error *error)
{
    struct helper_output output;
    int status = filesystem_run_tool((tool_words){ "e2fsck", "-fp" }, device,
                                     (struct tool_manner){ 0 }, &output, error);
    if (status == FSCK_CORRECTED)
        report_note("e2fsck has checked and tidied the filesystem");
    return status > FSCK_CORRECTED ? error_set(error, EUCLEAN, "its filesystem is damaged")
                                   : MIN(status, 0);
}
