#include "daemon/verbs/pairing.h"

#include "daemon/image/content.h"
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

int pairing_check(const struct image *image, struct error *error)
{
    const struct conversion *conversion = luks_conversion(image->luks);
    struct volume_spec first = luks_summary(image->luks)->spec;
    if (!image->is_detached)
        return 0;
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
    bool is_wrong =
        result == 0 && contents.signature_count > 0 &&
        (is_exported ? !contents.is_luks : contents.is_luks || first.offset_bytes == 0) &&
        (!first.area_bytes || contents.signatures[0].offset < first.area_bytes);
    return is_wrong ? refuse(image, &contents, error) : result;
}

/* Whether the header's file goes on, with something in it, where its data would lie. */
static bool has_own_data(const struct image *image)
{
    uint8_t sector[512];
    return image->spec.offset_bytes >= luks_header_bytes(image->luks) &&
           store_read(image->header->store, sector, sizeof sector, image->spec.offset_bytes) == 0 &&
           memcmp(sector, sector + 1, sizeof sector - 1) != 0;
}

int pairing_confirm(const struct image *image, bool force, struct error *error)
{
    if (!image->is_detached)
        return 0;
    auto_clear(content_sample_clear) struct content_sample sample = CONTENT_SAMPLE_NONE;
    int result = content_sample(&sample, image, error);
    if (result < 0 || !sample.is_noise)
        return result;
    if (has_own_data(image))
        return error_set(error, EINVAL,
                         "%s is not a header alone, but a volume with data of its own" HINT
                         "check both paths",
                         image->header->name);
    const struct contents contents = content_at(&image->data, 0);
    if (contents.name[0])
        return refuse(image, &contents, error);
    return terminal_confirm_aloud(force, error,
                                  "with %s its start decrypts to noise: if that header is another "
                                  "volume's, or an old backup, going on ruins the data",
                                  image->header->name);
}
