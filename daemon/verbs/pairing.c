#include "daemon/verbs/pairing.h"

#include "base/size.h"
#include "daemon/image/content.h"
#include "daemon/image/content_sample.h"
#include "daemon/system/terminal.h"
#include "volume/luks/conversion.h"

#include <string.h>

static int refuse(const struct image *image, const struct contents *contents, struct error *error)
{
    return error_set(error, EINVAL,
                     "it holds %s, and so is not the data that %s describes" HINT "%s",
                     contents->name, image->header->name,
                     contents->is_luks
                         ? "leave out --header; or for decrypt, name a file that does not exist yet"
                         : "check both paths: disks change their names at a restart");
}

/* Where the header's file goes on, with something in it, at the data's offset. */
static int refuse_whole_volume(const struct image *image, struct error *error)
{
    uint8_t block[STORE_ALIGNMENT];
    uint64_t offset = luks_summary(image->luks)->spec.offset_bytes;
    if (offset < luks_header_bytes(image->luks) ||
        store_read(image->header->store, block, sizeof block, offset) < 0 ||
        memcmp(block, block + 1, sizeof block - 1) == 0)
        return 0;
    return error_set(
        error, EINVAL,
        "%s is not a header alone, but a volume with data of its own" HINT
        "check both paths; if they are right, move its first %s to a file, and name that",
        image->header->name, size_text(luks_header_bytes(image->luks)).text);
}

int pairing_check(const struct image *image, struct error *error)
{
    const struct conversion *conversion = luks_conversion(image->luks);
    struct volume_spec first = luks_summary(image->luks)->spec;
    if (!image->is_detached)
        return 0;
    if (conversion && conversion->mode != MODE_DECRYPT && refuse_whole_volume(image, error) < 0)
        return error->result;
    if (conversion && conversion->phase == PHASE_RUNNING) {
        const struct span *span = conversion->spans;
        if (span->state == SPAN_IN_FLIGHT && conversion->mode != MODE_REENCRYPT)
            return 0; /* the journal will tell */
        first = conversion_segment(conversion, span->state, 0, span->bytes);
    }
    if (!first.cipher[0])
        return 0;

    /* Ciphertext has no signatures. Before it there may be anything but a header; or, if this one
     * was just exported, nothing else. */
    bool is_exported = conversion && conversion->phase == PHASE_EXPORTED;
    struct contents contents;
    int result = probe_signatures(&image->data, &contents, error);
    uint64_t end = is_exported ? first.offset_bytes : first.area_bytes ?: UINT64_MAX;
    bool is_wrong = result == 0 && contents.signature_count > 0 &&
                    contents.signatures[0].offset < end &&
                    (is_exported ? !contents.is_luks && !content_has_magic(&image->data, "LUKS", 0)
                                 : contents.is_luks || first.offset_bytes == 0);
    return is_wrong ? refuse(image, &contents, error) : result;
}

int pairing_confirm(const struct image *image, bool force, struct error *error)
{
    if (!image->is_detached)
        return 0;
    auto_clear(content_sample_clear) struct content_sample sample = CONTENT_SAMPLE_NONE;
    int result = content_sample(&sample, image, error);
    if (result < 0 || !sample.is_noise)
        return result;
    if ((result = refuse_whole_volume(image, error)) < 0)
        return result;
    const struct contents contents = content_at(&image->data, 0);
    if (contents.name[0])
        return refuse(image, &contents, error);
    return terminal_confirm_aloud(force, error,
                                  "with %s its start decrypts to noise: if that header is another "
                                  "volume's, or an old backup, going on ruins the data",
                                  image->header->name);
}
