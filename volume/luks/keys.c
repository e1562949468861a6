#include "volume/luks/keys.h"

#include "volume/luks/key_area.h"

#include <string.h>

#define PIECE_BYTES (32 * KIB)

/* Of a foreign kind of keyslot we do not know which bytes count. */
static uint64_t material_bytes(const struct luks_keyslot *keyslot)
{
    return keyslot->unsupported[0] ? 0 : key_area_material_bytes(keyslot->key_bytes);
}

static bool is_whole(struct luks_image image, int number)
{
    const struct luks_keyslot *keyslot = luks_keyslot(image.luks, number);
    uint8_t piece[PIECE_BYTES];
    for (uint64_t at = 0; at < material_bytes(keyslot); at += sizeof piece) {
        size_t bytes = MIN(material_bytes(keyslot) - at, sizeof piece);
        if (store_read(image.store, piece, bytes, keyslot->offset_bytes + at) < 0 ||
            key_area_is_erased(piece, bytes))
            return false;
    }
    return true;
}

struct luks_keys luks_survey_keys(struct luks_image image)
{
    struct luks_keys keys = { 0 };
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++) {
        const struct luks_keyslot *keyslot = luks_keyslot(image.luks, number);
        if (!keyslot || (!keyslot->opens_data && !image.luks->content.is_opaque))
            continue;
        if (is_whole(image, number))
            keys.whole |= bit(number);
        else
            keys.erased |= bit(number);
    }
    return keys;
}

uint32_t luks_keyslots_not_in(const struct luks *luks, const struct luks *other)
{
    uint32_t set = 0;
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++) {
        const struct luks_keyslot *now = luks_keyslot(luks, number);
        const struct luks_keyslot *then = luks_keyslot(other, number);
        if (now && (!then || memcmp(now->kdf.salt, then->kdf.salt, sizeof now->kdf.salt) != 0))
            set |= bit(number);
    }
    return set;
}

static bool is_same_material(struct luks_image one, struct luks_image other, int number)
{
    const struct luks_keyslot *a = luks_keyslot(one.luks, number);
    const struct luks_keyslot *b = luks_keyslot(other.luks, number);
    uint8_t pieces[2][PIECE_BYTES];
    for (uint64_t at = 0; at < material_bytes(a); at += PIECE_BYTES) {
        size_t bytes = MIN(material_bytes(a) - at, PIECE_BYTES);
        if (store_read(one.store, pieces[0], bytes, a->offset_bytes + at) < 0 ||
            store_read(other.store, pieces[1], bytes, b->offset_bytes + at) < 0 ||
            memcmp(pieces[0], pieces[1], bytes) != 0)
            return false;
    }
    return true;
}

uint32_t luks_keyslots_in_doubt(struct luks_image one, struct luks_image other)
{
    uint32_t set = luks_survey_keys(one).whole & luks_survey_keys(other).whole &
                   ~luks_keyslots_not_in(one.luks, other.luks);
    for (int number = 0; number < LUKS_MAX_KEYSLOTS; number++)
        if ((set & bit(number)) && is_same_material(one, other, number))
            set &= ~bit(number);
    return set;
}
