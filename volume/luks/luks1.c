/* The LUKS1 header, from "LUKS1 On-Disk Format Specification", section 3. */
#include "volume/luks/key_area.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>

#define KEYSLOT_ENABLED 0x00ac71f3
#define KEYSLOT_DISABLED 0x0000dead
#define SALT_BYTES 32

/* Numbers are big-endian. */
struct stored_keyslot {
    uint32_t state;
    uint32_t iterations;
    uint8_t salt[SALT_BYTES];
    uint32_t offset_units;
    uint32_t stripes;
};

struct stored_header {
    char magic[LUKS_MAGIC_BYTES];
    uint16_t version;
    char cipher[32];
    char mode[32];
    char hash[32];
    uint32_t data_offset_units;
    uint32_t key_bytes;
    uint8_t digest[20];
    uint8_t digest_salt[SALT_BYTES];
    uint32_t digest_iterations;
    char uuid[LUKS_UUID_BYTES];
    struct stored_keyslot keyslots[LUKS1_KEYSLOTS];
};
_Static_assert(sizeof(struct stored_header) == 592, "the specification's size");

static struct kdf pbkdf2(const struct stored_header *header, uint32_t stored_iterations,
                         const uint8_t salt[SALT_BYTES])
{
    struct kdf kdf = {
        .type = "pbkdf2",
        .iterations = be32toh(stored_iterations),
        .salt_bytes = SALT_BYTES,
    };
    luks_copy_text(kdf.hash, header->hash, sizeof header->hash);
    memcpy(kdf.salt, salt, SALT_BYTES);
    return kdf;
}

static int parse_keyslot(struct luks_content *content, const struct stored_header *header,
                         int number, struct error *error)
{
    const struct stored_keyslot *stored = &header->keyslots[number];
    struct luks_keyslot *keyslot = &content->keyslots[number];
    uint32_t key_bytes = content->summary.key_bytes;
    *keyslot = (struct luks_keyslot){
        .opens_data = true,
        .priority = LUKS_PRIORITY_NORMAL,
        .type = "luks1",
        .kdf = pbkdf2(header, stored->iterations, stored->salt),
        .cipher_key_bytes = key_bytes,
        .key_bytes = key_bytes,
        .offset_bytes = (uint64_t)be32toh(stored->offset_units) * LUKS_UNIT_BYTES,
        .area_bytes = key_area_material_bytes(key_bytes),
    };
    memcpy(keyslot->cipher, content->summary.spec.cipher, sizeof keyslot->cipher);
    luks_copy_text(keyslot->stripe_hash, header->hash, sizeof header->hash);

    uint64_t end = keyslot->offset_bytes + keyslot->area_bytes;
    bool placed = keyslot->offset_bytes >= sizeof *header && end <= LUKS_MAX_KEYSLOTS_BYTES;
    if (placed)
        content->header_bytes = MAX(content->header_bytes, end);
    else
        snprintf(keyslot->unsupported, sizeof keyslot->unsupported, "its place");
    if (be32toh(stored->stripes) != LUKS_STRIPES)
        snprintf(keyslot->unsupported, sizeof keyslot->unsupported, "a split into %u stripes",
                 be32toh(stored->stripes));
    if (be32toh(stored->state) != KEYSLOT_ENABLED)
        return 0;
    if (!placed)
        return damaged(error, "keyslot %d lies outside the limits of the keyslot area", number);
    content->keyslot_set |= bit(number);
    return 0;
}

int luks1_parse(struct luks *luks, const uint8_t *start, struct error *error)
{
    struct stored_header header;
    memcpy(&header, start, sizeof header);
    luks_copy_text(luks->uuid, header.uuid, sizeof header.uuid);

    struct luks_content *content = &luks->content;
    struct luks_summary *summary = &content->summary;
    summary->version = 1;
    summary->key_bytes = be32toh(header.key_bytes);
    summary->spec.sector_bytes = LUKS_UNIT_BYTES;
    summary->spec.offset_bytes = (uint64_t)be32toh(header.data_offset_units) * LUKS_UNIT_BYTES;
    snprintf(summary->spec.cipher, sizeof summary->spec.cipher, "%.32s-%.32s", header.cipher,
             header.mode);
    if (summary->key_bytes == 0)
        return damaged(error, "its key has no length");

    content->header_bytes = round_up(sizeof header, LUKS_UNIT_BYTES);
    for (int number = 0; number < LUKS1_KEYSLOTS; number++) {
        int result = parse_keyslot(content, &header, number, error);
        if (result < 0)
            return result;
    }

    content->digest_set = bit(0);
    content->digests[0] = (struct luks_digest){
        .kdf = pbkdf2(&header, header.digest_iterations, header.digest_salt),
        .value_bytes = sizeof header.digest,
        .keyslots = content->keyslot_set,
    };
    memcpy(content->digests[0].value, header.digest, sizeof header.digest);
    return key_area_check_overlaps(content, error);
}

/* A keyslot's entry may straddle two sectors, but its state does not. So the state is written by
 * itself, and the rest only while the keyslot is out of use. */
static int write_part(struct store *store, int number, const struct stored_keyslot *stored,
                      size_t start, size_t end, struct error *error)
{
    uint64_t entry = offsetof(struct stored_header, keyslots) + number * sizeof *stored;
    return key_area_write(store, (const uint8_t *)stored + start, end - start, entry + start, error)
               ?: key_area_flush(store, error);
}

static int write_state(struct luks *luks, struct store *store, int number, bool enabled,
                       struct error *error)
{
    const struct stored_keyslot stored = { .state = htobe32(enabled ? KEYSLOT_ENABLED
                                                                    : KEYSLOT_DISABLED) };
    int result = write_part(store, number, &stored, 0, sizeof stored.state, error);
    if (result < 0)
        return result;
    struct luks_content *content = &luks->content;
    content->keyslot_set = (content->keyslot_set & ~bit(number)) | (enabled ? bit(number) : 0);
    content->digests[0].keyslots = content->keyslot_set;
    return 0;
}

static int write_kdf(struct store *store, int number, const struct kdf *kdf, struct error *error)
{
    struct stored_keyslot stored = { .iterations = htobe32(kdf->iterations) };
    memcpy(stored.salt, kdf->salt, SALT_BYTES);
    return write_part(store, number, &stored, offsetof(struct stored_keyslot, iterations),
                      offsetof(struct stored_keyslot, offset_units), error);
}

int luks1_enable(struct luks *luks, struct store *store, int number, const struct kdf *kdf,
                 struct error *error)
{
    luks->content.keyslots[number].kdf = *kdf;
    return write_kdf(store, number, kdf, error) ?: write_state(luks, store, number, true, error);
}

int luks1_disable(struct luks *luks, struct store *store, int number, struct error *error)
{
    return write_state(luks, store, number, false, error)
               ?: write_kdf(store, number, &(struct kdf){ 0 }, error);
}
