#include "volume/luks/conversion.h"

#include "volume/luks/header.h"

#include <endian.h>
#include <string.h>

#define WITNESS_BYTES 1024
#define WITNESS_TEXT_BYTES 64

const char *conversion_verb(enum conversion_mode mode)
{
    return (const char *const[MODE_COUNT]){ "encrypt", "reencrypt", "decrypt" }[mode];
}

int conversion_refuse(enum conversion_mode mode, const char *words, struct error *error)
{
    return error_set(error, ENOTSUP,
                     "%sion in progress: the volume cannot be used until that is finished" HINT
                     "to finish it, run: nbdcrypt %s %s",
                     conversion_verb(mode), conversion_verb(mode), words);
}

const char *conversion_resilience(enum conversion_guard guard, bool shifts)
{
    static const char *const names[2][GUARD_COUNT] = {
        { "none", "checksum", "journal" },
        { "datashift", "datashift-checksum", "datashift-journal" },
    };
    return names[shifts][guard];
}

struct volume_spec conversion_segment(const struct conversion *conversion, enum span_state state,
                                      uint64_t position, uint64_t bytes)
{
    struct volume_spec spec = state != SPAN_OLD                         ? conversion->new
                              : position < conversion->moved.area_bytes ? conversion->moved
                                                                        : conversion->old;
    spec.offset_bytes += position;
    spec.area_bytes = bytes;
    if (spec.cipher[0])
        spec.iv_offset += position / LUKS_UNIT_BYTES;
    return spec;
}

/* The witness's bytes are how much of it is filled. */
static void add(struct secret *witness, const void *data, size_t bytes)
{
    memcpy(witness->data + witness->bytes, data, bytes);
    witness->bytes += bytes;
}

static void add_text(struct secret *witness, const char *text)
{
    add(witness, text, MIN(strlen(text), WITNESS_TEXT_BYTES));
}

static void add_u32(struct secret *witness, uint32_t number)
{
    add(witness, &(uint32_t){ htobe32(number) }, sizeof number);
}

static void add_u64(struct secret *witness, uint64_t number)
{
    add(witness, &(uint64_t){ htobe64(number) }, sizeof number);
}

static void add_segment(struct secret *witness, const struct volume_spec *spec)
{
    add_text(witness, spec->cipher[0] ? "crypt" : "linear");
    add_u64(witness, spec->offset_bytes);
    if (spec->area_bytes)
        add_u64(witness, spec->area_bytes);
    else
        add_text(witness, "dynamic");
    if (!spec->cipher[0])
        return;
    add_u64(witness, spec->iv_offset);
    add_text(witness, spec->cipher);
    add_u32(witness, spec->sector_bytes);
}

struct secret *conversion_witness(const struct conversion *conversion, const struct secret *old_key,
                                  const struct secret *new_key)
{
    struct secret *witness = secret_new(WITNESS_BYTES);
    if (!witness)
        return NULL;
    witness->bytes = 0;
    add_text(witness, conversion->version == 3 ? "v3" : "v2");
    if (old_key)
        add(witness, old_key->data, old_key->bytes);
    if (new_key && conversion->new_digest != conversion->old_digest)
        add(witness, new_key->data, new_key->bytes);

    add_text(witness, conversion_verb(conversion->mode));
    add_text(witness, conversion->is_backward ? "backward" : "forward");
    add_text(witness, conversion_resilience(conversion->guard, conversion->shift_bytes));
    add_u64(witness, conversion->area_offset_bytes);
    add_u64(witness, conversion->area_bytes);
    if (conversion->guard == GUARD_CHECKSUM) {
        add_text(witness, conversion->checksum_hash);
        add_u32(witness, conversion->checksum_block_bytes);
    }
    if (conversion->shift_bytes)
        add_u64(witness, conversion->shift_bytes);

    add_segment(witness, &conversion->old);
    add_segment(witness, &conversion->new);
    if (conversion->moved.area_bytes)
        add_segment(witness, &conversion->moved);
    return witness;
}
