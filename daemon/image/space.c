#include "daemon/image/space.h"

#include "base/size.h"
#include "daemon/system/process.h"
#include "daemon/system/report.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

struct space space_measure(const struct place *place, uint64_t bytes)
{
    struct space space = { .free_bytes = UINT64_MAX };
    struct stat status;
    struct statvfs host;
    if (place->kind != PLACE_FILE || fstat(place->fd, &status) < 0)
        return space;
    space.unreserved_bytes = bytes - MIN((uint64_t)status.st_blocks * 512, bytes);
    if (fstatvfs(place->fd, &host) == 0 && host.f_blocks > 0)
        space.free_bytes = (uint64_t)host.f_bavail * host.f_frsize;
    return space;
}

void space_warn_of_shortage(const struct image *image)
{
    const struct volume_spec *spec = &image->spec;
    uint64_t bytes = spec->area_bytes ? spec->offset_bytes + spec->area_bytes : image->data.bytes;
    struct space space = space_measure(&image->data, bytes);
    if (spec->readonly || space.unreserved_bytes <= space.free_bytes)
        return;
    report_warning("%s can take %s more, but its disk has only %s free: writes beyond that will "
                   "be lost",
                   image->data.name, size_text(space.unreserved_bytes).text,
                   size_text(space.free_bytes).text);
    struct size_text lacking = size_text(space.unreserved_bytes - space.free_bytes);
    if (image->luks)
        report_hint("free %s there; to reserve it, close the volume and run: %snbdcrypt grow %s "
                    "--size %ju --allocate",
                    lacking.text, process_sudo(), image->words,
                    (uintmax_t)image_usable_bytes(image, spec));
    else
        report_hint("free %s there; fallocate can then reserve it", lacking.text);
}

int space_check(const struct place *place, struct error *error)
{
    if (place->kind != PLACE_REMOTE)
        return 0;
    return error_set(error, EINVAL,
                     "space cannot be reserved on another machine" HINT
                     "leave out --allocate, and run fallocate there");
}

int space_reserve(const struct place *place, uint64_t bytes, struct error *error)
{
    if (place->kind != PLACE_FILE)
        return space_check(place, error);
    /* A fallocate that fails has filled the disk by then, and keeps what it took. */
    struct space space = space_measure(place, bytes);
    if (space.unreserved_bytes > space.free_bytes)
        return error_set(error, ENOSPC,
                         "it needs %s more, and its disk has only %s free" HINT
                         "free some space, give a smaller --size, or leave out --allocate",
                         size_text(space.unreserved_bytes).text, size_text(space.free_bytes).text);
    /* Where the filesystem cannot reserve, this writes into the holes. */
    int errnum = posix_fallocate(place->fd, (off_t)place->offset, (off_t)bytes);
    if (errnum == 0 && fsync(place->fd) < 0)
        errnum = errno;
    if (errnum == 0)
        return 0;
    return error_system(error, errnum,
                        "cannot reserve %s" HINT "free some space, or leave out --allocate",
                        size_text(bytes).text);
}
