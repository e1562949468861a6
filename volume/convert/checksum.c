#include "volume/convert/checksum.h"

#include "base/size.h"
#include "volume/luks/hash.h"

#include <string.h>

static int recover_block(const struct load *load, size_t at, size_t bytes, const EVP_MD *hash,
                         uint64_t checksum_offset, struct error *error)
{
    uint8_t recorded[EVP_MAX_MD_SIZE], found[EVP_MAX_MD_SIZE];
    size_t hash_bytes = EVP_MD_get_size(hash);
    int result = store_read(load->job->header, recorded, hash_bytes, checksum_offset);
    if (result < 0)
        return error_system(error, result, "cannot read the checksums in the header");
    if (!EVP_Digest(load->buffer + at, bytes, found, NULL, hash, NULL))
        return error_no_memory(error);
    if (memcmp(recorded, found, hash_bytes) != 0)
        return 0;
    if ((result = load_convert(load, at, bytes)) < 0)
        return error_system(error, result, "the cipher failed");
    return load_write(load, at, bytes, load->source, error);
}

int checksum_recover(struct load *load, const struct conversion *conversion, uint64_t bytes,
                     struct error *error)
{
    auto_release(EVP_MD_free) EVP_MD *hash = NULL;
    int result = hash_fetch(&hash, conversion->checksum_hash, error);
    if (result < 0)
        return result;
    size_t block = conversion->checksum_block_bytes, hash_bytes = EVP_MD_get_size(hash);
    if (block % plan_unit_bytes(conversion) || bytes % block || block > load->job->max_step_bytes ||
        bytes / block > conversion->area_bytes / hash_bytes)
        return error_set(
            error, EUCLEAN,
            "its checksums do not cover the step that was interrupted" HINT
            "nothing was changed; copy the disk, and try cryptsetup repair on the copy");

    uint64_t checksum_offset = conversion->area_offset_bytes;
    for (; bytes > 0 && result == 0; bytes -= load->bytes) {
        load->bytes = MIN(bytes, round_down(load->job->max_step_bytes, block));
        load_start(load, LOAD_READ);
        result = load_wait(load, error);
        for (size_t at = 0; at < load->bytes && result == 0; at += block) {
            result = recover_block(load, at, block, hash, checksum_offset, error);
            checksum_offset += hash_bytes;
        }
        load->source.offset += load->bytes;
        load->position += load->bytes;
    }
    return result;
}
