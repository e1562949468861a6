#include "daemon/image/image.h"

#include "base/fd.h"
#include "base/size.h"
#include "base/text.h"
#include "daemon/image/around.h"
#include "daemon/image/content.h"
#include "daemon/system/report.h"
#include "io/window_store.h"
#include "volume/cipher_spec.h"
#include "volume/convert/stage.h"
#include "volume/luks/protect.h"

#include <string.h>

bool image_request_is_plain(const struct image_request *request)
{
    return request->type && strcmp(request->type, "plain") == 0;
}

char *image_words(const char *name, uint32_t partition, const char *header)
{
    char flag[32] = "";
    if (partition)
        snprintf(flag, sizeof flag, " --partition %u", partition);
    return text_format("%s%s%s%s", shell_word(name).text, flag, header ? " --header " : "",
                       header ? shell_word(header).text : "");
}

/* A header that is found where the guess leads bears it out. Nothing else is written on a guess. */
static int check_guess(const struct image *image, struct error *error)
{
    const struct place *data = &image->data;
    if (!data->is_guess)
        return 0;
    if (!data->seeks_header && (image->access == IMAGE_RESHAPE || image->access == IMAGE_WRITE))
        return around_refuse_guess(data, error);
    report_note("taking the partition table of %s to be made for %u-byte sectors",
                image->request.name, data->table_sector_bytes);
    return 0;
}

static int open_data(struct image *image, struct error *error)
{
    const struct image_request *request = &image->request;
    const unsigned flags[] = {
        [IMAGE_INSPECT] = 0,
        [IMAGE_HEADER] = image->is_detached ? 0 : PLACE_WRITABLE,
        [IMAGE_READ] = PLACE_LOCKED,
        [IMAGE_WRITE] = PLACE_LOCKED | PLACE_WRITABLE | PLACE_MAY_BE_READONLY,
        [IMAGE_RESHAPE] = PLACE_LOCKED | PLACE_WRITABLE,
    };
    bool seeks_header =
        !image->is_detached && !image_request_is_plain(request) && image->access != IMAGE_RESHAPE;
    auto_free char *path = NULL;
    int result = probe_resolve(request->draft ?: request->name, &path, error);
    if (result == 0)
        result = place_open(&image->data, request->name, path, request->partition,
                            flags[image->access] | PLACE_MAY_BE_REMOTE |
                                (seeks_header ? PLACE_SEEKS_HEADER : 0),
                            error);
    if (image->data.address.readonly && image->access == IMAGE_WRITE)
        image->access = IMAGE_READ;
    return result ?: check_guess(image, error);
}

static int open_header(struct image *image, struct error *error)
{
    const char *name = image->request.header, *path = image->request.header_draft ?: name;
    bool changes = image->access == IMAGE_HEADER || image->access == IMAGE_RESHAPE;
    /* What replaces a header must not find another volume in use there. */
    bool exclusive = image->access == IMAGE_RESHAPE && !file_is_same(image->data.fd, path);
    unsigned flags = (changes ? PLACE_WRITABLE : 0) | (exclusive ? PLACE_LOCKED : 0);
    int result = image->is_detached ? place_open(&image->detached, name, path, 0, flags, error) : 0;
    if (result < 0 || !(changes || image->access == IMAGE_INSPECT))
        return result;
    result = place_lock_header(image->header, changes, &image->header_lock_fd, error);
    /* Looking is possible even where locking is not. */
    return changes || result == -EBUSY ? result : 0;
}

int image_open(struct image **opened, const struct image_request *request, enum image_access access,
               struct error *error)
{
    auto_release(image_free) struct image *image = malloc(sizeof *image);
    if (!image)
        return error_no_memory(error);
    *image = (struct image){
        .request = *request,
        .access = access == IMAGE_WRITE && request->readonly ? IMAGE_READ : access,
        .words = image_words(request->name, request->partition, request->header),
        .data = PLACE_NONE,
        .header = request->header ? &image->detached : &image->data,
        .detached = PLACE_NONE,
        .is_detached = request->header,
        .header_lock_fd = -1,
        .keyslot = LUKS_ANY_KEYSLOT,
    };
    int result = image->words ? open_data(image, error) : error_no_memory(error);
    if (result == 0 && (result = open_header(image, error)) == 0)
        *opened = TAKE(image);
    return result;
}

void image_free(struct image *image)
{
    if (!image)
        return;
    secret_free(image->key);
    luks_free(image->luks);
    image_unlock_header(image);
    place_clear(&image->detached);
    place_clear(&image->data);
    free(image->words);
    free(image);
}

void image_unlock_header(struct image *image)
{
    fd_close(&image->header_lock_fd);
}

int image_try_header(struct image *image, struct error *error)
{
    luks_free(TAKE(image->luks));
    int result = luks_read(&image->luks, image->header->store, error);
    if (result == 0)
        luks_set_words(image->luks, image->words);
    return result;
}

/* Whether encrypt was interrupted while it put the header in place. */
static bool is_staged(const struct image *image)
{
    auto_release(luks_free) struct luks *staged = NULL;
    if (!image->is_detached)
        stage_find(&staged, image->data.store, LUKS_DEFAULT_HEADER_BYTES, &(struct error){ 0 });
    return staged;
}

int image_read_header(struct image *image, struct error *error)
{
    int result = image_try_header(image, error);
    if ((result == -EUCLEAN || result == -EMEDIUMTYPE) && is_staged(image)) {
        conversion_refuse(MODE_ENCRYPT, image->words, error);
        return error_prefix(error, "%s", image->data.name);
    }
    if (result == -EUCLEAN)
        error_hint(error,
                   "the data may be intact; restore a backup of the header with: "
                   "nbdcrypt header restore %s FILE",
                   image->words);
    if (result == -EMEDIUMTYPE && !error->hint[0])
        error_hint(error, "check the path; data alone needs --header FILE or --type plain, and an "
                          "unfinished decryption its --header");
    /* A second header copy may have outlived its volume, under someone's new filesystem. */
    if (!image->is_detached &&
        (result == -EMEDIUMTYPE || (result == 0 && luks_start_is_foreign(image->luks))))
        result = around_refuse(&image->data, error) ?: result;
    return result < 0 ? error_prefix(error, "%s", image->header->name) : 0;
}

int image_lock_header(struct image *image, struct luks **before, struct error *error)
{
    *before = TAKE(image->luks);
    int result = place_lock_header(image->header, true, &image->header_lock_fd, error);
    return result ?: image_read_header(image, error);
}

/* Returns -EINVAL if a header begins that partition, and the data area reaches it. */
static int protect_partition(const struct image *image, const struct volume_spec *area,
                             const struct partition *partition, struct error *error)
{
    uint64_t offset = partition->offset, bytes = partition->bytes;
    if (offset >= area->offset_bytes + area->area_bytes || offset + bytes <= area->offset_bytes ||
        offset + bytes > image->data.bytes)
        return 0;
    auto_release(store_free) struct store *window =
        window_store_new(image->data.whole, bytes, offset);
    if (!window)
        return error_no_memory(error);
    struct volume_spec inside = { .offset_bytes = MAX(area->offset_bytes, offset) - offset };
    int result = luks_protect(window, &inside, NULL, error);
    if (result != -EINVAL)
        return result;
    return error_set(error, EINVAL,
                     "writing would overwrite the header in its partition %u" HINT
                     "name the partition with the data, or add --partition NUMBER",
                     partition->number);
}

static int protect_partitions(const struct image *image, const struct volume_spec *area,
                              uint32_t sector_bytes, struct error *error)
{
    struct partitions partitions;
    int result = probe_partitions(&image->data, sector_bytes, &partitions, error);
    if (result == -ENXIO || result == -ENOMEM)
        return result == -ENXIO ? 0 : result;
    if (result < 0) { /* a bad block must not keep its owner from writing over it */
        report_warning("%s is not checked for headers in partitions: %s", image->data.name,
                       error->message);
        return 0;
    }
    for (size_t i = 0; i < partitions.count && result == 0; i++)
        result = protect_partition(image, area, &partitions.list[i], error);
    return result;
}

/* Neither plain mode nor a detached header can tell that it was given the wrong disk. */
static int protect_headers(const struct image *image, const struct volume_spec *area,
                           struct error *error)
{
    int result = luks_protect(image->data.store, area, image->luks, error);
    if (result < 0 || image->data.partition)
        return result;
    uint32_t own_bytes = probe_sector_bytes(&image->data);
    struct table_reading table = content_table_reading(&image->data, own_bytes);
    if (!table.other_bytes)
        return protect_partitions(image, area, table.sector_bytes, error);
    return protect_partitions(image, area, own_bytes, error)
               ?: protect_partitions(image, area, table.other_bytes, error);
}

static int describe_plain(struct image *image, struct error *error)
{
    const struct encryption *wanted = &image->request.encryption;
    struct cipher_spec cipher;
    const char *name = wanted->cipher ?: cipher_spec_name_at(0);
    int result = cipher_spec_parse(&cipher, name, error);
    if (result < 0)
        return result;
    if (cipher.kind == CIPHER_AUTHENTICATED)
        return error_set(error, EINVAL,
                         "%s is authenticated, and plain mode has no room for tags" HINT
                         "make the volume with nbdcrypt format --authenticated",
                         name);
    image->spec = (struct volume_spec){
        .offset_bytes = wanted->offset_sectors * 512,
        .iv_offset = wanted->skip_sectors,
        .sector_bytes = wanted->sector_bytes ?: VOLUME_MAX_SECTOR_BYTES,
        .iv_large_sectors = wanted->iv_large_sectors,
    };
    if (image->spec.iv_offset % (image->spec.sector_bytes / 512) != 0)
        return error_set(error, EINVAL, "--skip must be a multiple of %u, as dm-crypt demands",
                         image->spec.sector_bytes / 512);
    TEXT_COPY(image->spec.cipher, name);
    return 0;
}

static int describe_luks(struct image *image, struct error *error)
{
    int result = luks_volume_spec(image->luks, image->is_detached, &image->spec, error);
    if (result == -EMEDIUMTYPE && luks_summary(image->luks)->spec.offset_bytes == 0)
        return error_hint(error, "name the data as IMAGE, and this with --header");
    return result;
}

static int check_area(const struct image *image, struct error *error)
{
    struct volume_spec area = image->spec;
    int result = volume_spec_resolve(&area, image->data.store, error);
    if (result == -ENODATA)
        return error_hint(error,
                          "check that it was copied whole; a detached header goes with --header");
    bool is_unchecked = !image->luks || image->is_detached;
    return result == 0 && !area.readonly && is_unchecked ? protect_headers(image, &area, error)
                                                         : result;
}

int image_describe_quietly(struct image *image, struct error *error)
{
    int result = image_request_is_plain(&image->request) ? 0 : image_read_header(image, error);
    if (result < 0)
        return result;
    result = (image->luks ? describe_luks : describe_plain)(image, error);
    image->spec.allow_discards |= image->request.allow_discards;
    image->spec.readonly = image->access != IMAGE_WRITE && image->access != IMAGE_RESHAPE;
    if (result < 0 || check_area(image, error) < 0)
        return error_prefix(error, "%s", image->data.name);
    return 0;
}

int image_describe(struct image *image, struct error *error)
{
    int result = image_describe_quietly(image, error);
    if (result == 0 && image->luks && luks_damage(image->luks)) {
        report_warning("%s: %s", image->header->name, luks_damage(image->luks));
        report_hint("nbdcrypt info %s says how to mend it", image->words);
    }
    if (result == 0)
        around_warn(&image->data, image->luks && !image->is_detached);
    return result;
}

int image_adopt(struct image *image, const struct volume_spec *spec, const struct secret *key,
                struct error *error)
{
    image->spec = *spec;
    image->key = secret_copy(key->data, key->bytes);
    return image->key ? image_try_header(image, error) : error_no_memory(error);
}

uint64_t image_usable_bytes(const struct image *image, const struct volume_spec *spec)
{
    struct volume_spec area = *spec;
    if (volume_spec_resolve(&area, image->data.store, &(struct error){ 0 }) < 0 &&
        spec->area_bytes == 0)
        return 0;
    return volume_spec_usable_bytes(spec, area.area_bytes);
}

int image_open_volume(const struct image *image, enum image_use use, struct volume **volume,
                      struct error *error)
{
    struct volume_spec spec = image->spec;
    spec.readonly |= use != IMAGE_AS_DESCRIBED;
    spec.salvage = use == IMAGE_SALVAGE;
    int result = volume_open(volume, image->data.store, &spec, image->key, NULL, error);
    return result < 0 ? error_prefix(error, "%s", image->data.name) : 0;
}
