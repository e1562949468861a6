#include "daemon/image/content_sample.h"

#include "base/size.h"

#include <string.h>
#include <sys/mman.h>

/* It reaches the start of a first partition. */
#define SAMPLE_BYTES (2 * MIB)
#define MAX_NOISY_REPEATS 32 /* in 512 bytes, where two are usual */

/* No sector of noise has many a byte twice in a row, or is all ASCII. */
static bool is_noise(const uint8_t *data, size_t bytes)
{
    bool has_order = false;
    for (size_t at = 0; at < bytes; at += 512) {
        unsigned repeats = 0, high_bits = 0;
        for (size_t i = at + 1; i < at + 512; i++) {
            repeats += data[i] == data[i - 1];
            high_bits |= data[i] >> 7;
        }
        has_order |= (repeats > MAX_NOISY_REPEATS) | !high_bits;
    }
    return !has_order;
}

/* libblkid reads only descriptors. This one is on no disk, and has no name. */
int content_sample(struct content_sample *sample, const struct image *image, struct error *error)
{
    auto_release(volume_free) struct volume *volume = NULL;
    int result = image_open_volume(image, IMAGE_READONLY, &volume, error);
    if (result < 0)
        return result;
    sample->place.bytes = volume_size_bytes(volume);
    size_t bytes = MIN(sample->place.bytes, SAMPLE_BYTES);
    int fd = sample->place.fd = memfd_create("sample", MFD_CLOEXEC);
    void *start = fd < 0 || ftruncate(fd, (off_t)sample->place.bytes) < 0
                      ? MAP_FAILED
                      : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (start == MAP_FAILED)
        return error_no_memory(error);
    sample->start = start;
    sample->start_bytes = bytes;
    if ((result = volume_read(volume, start, bytes, 0)) < 0)
        return error_system(error, result, "cannot read its start");
    sample->is_noise = is_noise(start, bytes);
    return 0;
}

void content_sample_clear(struct content_sample *sample)
{
    if (sample->start) {
        explicit_bzero(sample->start, sample->start_bytes);
        munmap(sample->start, sample->start_bytes);
    }
    fd_close(&sample->place.fd);
}
