/* From an open target to its spec and key: by the LUKS header, or by the flags of plain mode. */
#include "base/size.h"
#include "base/text.h"
#include "daemon/probe.h"
#include "daemon/report.h"
#include "daemon/target.h"
#include "io/window_store.h"
#include "volume/auth/auth.h"
#include "volume/cipher_spec.h"
#include "volume/key_file.h"
#include "volume/luks/protect.h"
#include "volume/volume.h"

#include <string.h>

#define MAX_PARTITION_GAP 8 /* unused numbers in a row, after which we look no further */

/* Returns -EMEDIUMTYPE if libblkid knows the content as something other than a volume. */
static int refuse_other_content(const struct target *target, struct error *error)
{
    struct contents contents;
    struct error ignored;
    if (target->header != target->data ||
        probe_signatures(target->whole, target->fd, (uint64_t)MAX(store_size(target->data), 0),
                         target->partition_offset, &contents, &ignored) < 0 ||
        contents.signature_count == 0 || contents.is_luks)
        return 0;
    error_set(error, EMEDIUMTYPE, "not a LUKS volume: it holds %s", contents.name);
    return error_hint(error, -EMEDIUMTYPE, "%s",
                      contents.is_partitioned
                          ? "name the partition that holds the volume, or add --partition NUMBER"
                          : "check the path");
}

int target_read_header(struct target *target, const struct options *options, struct error *error)
{
    if (options_mean_plain(options)) {
        uint64_t foreign = options->given & (WITH(HEADER) | WITH(KEY_SLOT));
        return foreign ? error_set(error, EINVAL, "plain mode has no header and no keyslots") : 0;
    }
    uint64_t plain_only = options->given & WITH_PLAIN & ~WITH(TYPE);
    if (plain_only) {
        error_set(error, EINVAL, "--%s is for plain mode; a LUKS header has its own setting",
                  option_name((enum option_id)__builtin_ctzll(plain_only)));
        return error_hint(error, -EINVAL, "leave it out, or add --type plain");
    }
    int result = luks_read(&target->luks, target->header, error);
    if (result == 0)
        luks_set_words(target->luks, target->words);
    if (result == -EUCLEAN)
        error_hint(error, result,
                   "the data may be intact; restore a backup of the header with: "
                   "nbdcrypt header restore %s FILE",
                   target->words);
    if (result == -EMEDIUMTYPE && !error->hint[0])
        error_hint(error, result, "check the path; data alone needs --header FILE or --type plain");
    /* A second header copy may have outlived its volume, under someone's new filesystem. */
    if (result == -EMEDIUMTYPE || (result == 0 && luks_start_is_foreign(target->luks)))
        result = refuse_other_content(target, error) ?: result;
    return result < 0 ? error_prefix(error, result, "%s", target->header_name) : 0;
}

/* Returns -EINVAL if a header begins that partition, and the data area reaches it. */
static int protect_partition(const struct target *target, const struct volume_spec *area,
                             uint32_t number, struct error *error)
{
    uint64_t bytes, offset;
    int result = probe_partition(target->whole, target->fd, number, &bytes, &offset, error);
    if (result < 0 || offset >= area->offset_bytes + area->area_bytes ||
        offset + bytes <= area->offset_bytes)
        return result;
    auto_release(store_free) struct store *window = window_store_new(target->whole, bytes, offset);
    if (!window)
        return error_no_memory(error);
    struct volume_spec inside = { .offset_bytes = MAX(area->offset_bytes, offset) - offset };
    if ((result = luks_protect(window, &inside, NULL, error)) != -EINVAL)
        return result;
    error_set(error, EINVAL, "writing would overwrite the header in its partition %u", number);
    return error_hint(error, -EINVAL,
                      "name the partition with the data, or add --partition NUMBER");
}

/* Neither plain mode nor a detached header can tell that it was given the wrong disk. */
static int protect_headers(const struct target *target, const struct volume_spec *area,
                           struct error *error)
{
    int result = luks_protect(target->data, area, target->luks, error);
    if (result < 0 || target->data != target->whole)
        return result;
    result = probe_is_partitioned(target->whole, target->fd, error);
    if (result == 0 || result == -ENOMEM)
        return result;
    if (result < 0) { /* a bad block must not keep its owner from writing over it */
        report_warning("%s is not checked for headers in partitions: %s", target->name,
                       error->message);
        return 0;
    }
    for (uint32_t number = 1, last = 0; number <= last + MAX_PARTITION_GAP; number++) {
        if ((result = protect_partition(target, area, number, error)) == 0)
            last = number;
        else if (result != -ENXIO)
            return result;
    }
    return 0;
}

static int describe_plain(struct target *target, const struct options *options, struct error *error)
{
    struct cipher_spec cipher;
    const char *name = options->cipher ? options->cipher : cipher_spec_name_at(0);
    int result = cipher_spec_parse(&cipher, name, error);
    if (result < 0)
        return result;
    if (cipher.kind == CIPHER_AUTHENTICATED) {
        error_set(error, EINVAL, "%s is authenticated, and plain mode has no room for tags", name);
        return error_hint(error, -EINVAL, "make the volume with nbdcrypt format --authenticated");
    }
    target->spec = (struct volume_spec){
        .offset_bytes = options->offset_sectors * 512,
        .iv_offset = options->skip_sectors,
        .sector_bytes = options->sector_bytes ? options->sector_bytes : VOLUME_MAX_SECTOR_BYTES,
        .iv_large_sectors = options->iv_large_sectors,
    };
    if (target->spec.iv_offset % (target->spec.sector_bytes / 512) != 0)
        return error_set(error, EINVAL, "--skip must be a multiple of %u, as dm-crypt demands",
                         target->spec.sector_bytes / 512);
    snprintf(target->spec.cipher, sizeof target->spec.cipher, "%s", name);
    return 0;
}

int target_describe(struct target *target, const struct options *options, struct error *error)
{
    struct volume_spec *spec = &target->spec;
    int result = target->luks
                     ? luks_volume_spec(target->luks, target->header != target->data, spec, error)
                     : describe_plain(target, options, error);
    spec->allow_discards |= options->allow_discards;
    spec->readonly = target->access != TARGET_WRITE && target->access != TARGET_RESHAPE;
    struct volume_spec resolved = *spec;
    /* The header of a volume whose data is elsewhere can still be looked at. */
    if (result == 0 && target->access != TARGET_INSPECT && target->access != TARGET_HEADER)
        result = volume_spec_resolve(&resolved, target->data, error);
    if (result == 0 && !spec->readonly && (!target->luks || target->header != target->data))
        result = protect_headers(target, &resolved, error);
    return result < 0 ? error_prefix(error, result, "%s", target->name) : 0;
}

/* As cryptsetup does, take the start of the key file. An AES key of unstated size is all of it. */
static int unlock_plain(struct target *target, const struct options *options,
                        struct passphrase_source *source, struct error *error)
{
    struct cipher_spec cipher;
    auto_release(secret_free) struct secret *file = NULL;
    int result = cipher_spec_parse(&cipher, target->spec.cipher, error);
    if (result < 0 || (result = source->get(source, target->name, &file, error)) < 0)
        return result;
    size_t key_bytes = options->key_bits            ? options->key_bits / 8
                       : cipher.kind == CIPHER_WIDE ? cipher.key_bytes
                                                    : file->bytes;
    if (file->bytes < key_bytes || key_bytes > VOLUME_MAX_KEY_BYTES) {
        error_set(error, EINVAL, "the key file has %zu bytes, and %s needs %zu", file->bytes,
                  cipher.name, options->key_bits ? key_bytes : cipher.key_bytes);
        return error_hint(error, -EINVAL, "in plain mode it is the raw key; see --key-size");
    }
    target->key = secret_copy(file->data, key_bytes);
    return target->key ? 0 : error_no_memory(error);
}

static int unlock_luks(struct target *target, const struct options *options,
                       struct passphrase_source *source, struct error *error)
{
    for (unsigned try = 1;; try++) {
        auto_release(secret_free) struct secret *passphrase = NULL;
        int result = source->get(source, target->name, &passphrase, error);
        if (result < 0)
            return result;
        result = luks_unlock(target->luks, target->header, passphrase, options->key_slot,
                             &target->key, error);
        secret_wipe_stack();
        if (result >= 0) {
            target->keyslot = result;
            return 0;
        }
        error_prefix(error, result, "%s", target->header_name);
        if (result != -EKEYREJECTED || try >= source->tries)
            return source->key_file ? key_file_hint(passphrase, result, error) : result;
        report_note("%s; try again", error->message);
    }
}

int target_unlock(struct target *target, const struct options *options,
                  struct passphrase_source *source, struct error *error)
{
    struct passphrase_source usual = passphrase_source_default(options->key_file);
    if (!target->luks && !source && !options->key_file) {
        error_set(error, EINVAL, "plain mode needs --key-file");
        return error_hint(error, -EINVAL, "that file is the raw key, and not a passphrase");
    }
    int result =
        (target->luks ? unlock_luks : unlock_plain)(target, options, source ?: &usual, error);
    if (result == 0 && secret_lock_failed())
        report_warning("keys could not be locked in memory, and may reach swap; raise ulimit -l");
    return result;
}

int target_open_unlocked(struct target **opened, const char *image, const struct options *options,
                         enum target_access access, struct passphrase_source *source,
                         struct error *error)
{
    auto_release(target_free) struct target *target = NULL;
    int result = target_open_described(&target, image, options, access, error);
    if (result == 0 && (result = target_unlock(target, options, source, error)) == 0)
        *opened = TAKE(target);
    return result;
}

int target_open_described(struct target **opened, const char *image, const struct options *options,
                          enum target_access access, struct error *error)
{
    auto_release(target_free) struct target *target = NULL;
    int result = target_open(&target, image, options, access, error);
    if (result < 0 || (result = target_read_header(target, options, error)) < 0 ||
        (result = target_describe(target, options, error)) < 0)
        return result;
    const char *damage = target->luks ? luks_damage(target->luks) : NULL;
    if (damage) {
        report_warning("%s: %s", target->header_name, damage);
        report_hint("nbdcrypt info %s says how to mend it", target->words);
    }
    *opened = TAKE(target);
    return 0;
}

bool target_is_authenticated(const struct target *target)
{
    struct cipher_spec cipher;
    struct error ignored;
    return cipher_spec_parse(&cipher, target->spec.cipher, &ignored) == 0 &&
           cipher.kind == CIPHER_AUTHENTICATED;
}

uint64_t target_usable_bytes(const struct target *target)
{
    struct volume_spec spec = target->spec;
    struct error ignored;
    if (volume_spec_resolve(&spec, target->data, &ignored) < 0 && target->spec.area_bytes == 0)
        return 0;
    return target_is_authenticated(target) ? auth_usable_bytes(spec.area_bytes, spec.sector_bytes)
                                           : round_down(spec.area_bytes, spec.sector_bytes);
}
