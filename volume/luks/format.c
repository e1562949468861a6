/* Making a LUKS2 header. */
#include "volume/luks/copies.h"
#include "volume/luks/key_area.h"
#include "volume/luks/keyslot.h"
#include "volume/luks/metadata_write.h"
#include "volume/sector_cipher.h"

#include <string.h>

int luks_format_check(const struct luks_format_request *request, struct error *error)
{
    const struct volume_spec *spec = &request->spec;
    struct cipher_spec cipher;
    if (cipher_spec_parse(&cipher, spec->cipher, error) < 0 ||
        sector_cipher_check_size(spec->sector_bytes, error) < 0)
        return error_as(error, EINVAL);
    if (request->label && strlen(request->label) > LUKS_MAX_LABEL_BYTES)
        return error_set(error, EINVAL, "the label has %zu bytes, and the limit is %d",
                         strlen(request->label), LUKS_MAX_LABEL_BYTES);
    if (request->keyslot < LUKS_ANY_KEYSLOT || request->keyslot >= LUKS_MAX_KEYSLOTS)
        return error_set(error, EINVAL, "the keyslot must be from 0 to %d", LUKS_MAX_KEYSLOTS - 1);
    if (spec->iv_large_sectors)
        return error_set(error, EINVAL, "IVs that count sectors are only for plain mode");
    if (spec->offset_bytes % LUKS2_AREA_ALIGNMENT ||
        (spec->offset_bytes && spec->offset_bytes < LUKS_DEFAULT_HEADER_BYTES))
        return error_set(error, EINVAL, "the data must start at a multiple of 4 KiB, from %s on",
                         size_text(LUKS_DEFAULT_HEADER_BYTES).text);
    if (spec->area_bytes % spec->sector_bytes)
        return error_set(error, EINVAL, "the data area is not a whole number of sectors");
    return kdf_request_check(&request->kdf, error);
}

/* Clear what lies there, the old copies first: a header that outlived its keyslots would blame
 * the passphrase. */
static int clear(struct store *store, struct error *error)
{
    int result;
    if ((result = key_area_copy(store, NULL, 0, 2 * LUKS2_MIN_COPY_BYTES, error)) < 0 ||
        (result = key_area_flush(store, error)) < 0)
        return result;
    return key_area_copy(store, NULL, 0, LUKS_DEFAULT_HEADER_BYTES, error);
}

int luks_compose(struct luks **luks, uint8_t **material, const struct luks_format_request *request,
                 uint64_t header_bytes, const struct secret *key, const struct secret *passphrase,
                 struct error *error)
{
    struct volume_spec spec = request->spec;
    struct cipher_spec cipher;
    int result = cipher_spec_parse(&cipher, spec.cipher, error);
    if (result < 0)
        return result;
    if (cipher_spec_check_key(&cipher, key->bytes, error) < 0)
        return error_as(error, EINVAL);
    memcpy(spec.cipher, cipher.luks_name, sizeof spec.cipher);

    struct luks_keyslot keyslot = keyslot_new(key->bytes);
    keyslot.offset_bytes = 2 * LUKS2_MIN_COPY_BYTES;
    struct luks_digest digest;
    if ((result = keyslot_seal(&keyslot, &request->kdf, key, passphrase, material, error)) < 0 ||
        (result = digest_new(&digest, keyslot.stripe_hash, key, error)) < 0)
        return result;

    auto_release(luks_free) struct luks *blank = luks2_new(request->label);
    if (!blank)
        return error_no_memory(error);
    struct draft draft = draft_new(&spec, &digest, header_bytes);
    draft_set_keyslot(&draft, MAX(request->keyslot, 0), &keyslot, 0);
    return draft_finish(&draft, blank, luks, error);
}

int luks_format(struct store *store, const struct luks_format_request *request,
                const struct secret *key, const struct secret *passphrase, struct error *error)
{
    auto_release(luks_free) struct luks *luks = NULL;
    auto_free uint8_t *material = NULL;
    int result = luks_format_check(request, error)
                     ?: luks_compose(&luks, &material, request, LUKS_DEFAULT_HEADER_BYTES, key,
                                     passphrase, error);
    if (result < 0)
        return result;
    const struct luks_keyslot *keyslot = luks_keyslot(luks, MAX(request->keyslot, 0));
    return clear(store, error)
               ?: key_area_write(store, material, keyslot->area_bytes, keyslot->offset_bytes, error)
               ?: luks2_write(luks, store, 0, error);
}
