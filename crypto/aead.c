#include "crypto/aead.h"

#include "crypto/aead_ops.h"
#include "crypto/bytes.h"

#include <errno.h>

extern const struct aead aead_adiantum, aead_riv, aead_otr;

static const struct aead *const aeads[] = {
    &aead_adiantum,
    &aead_riv,
    &aead_otr,
};

const struct aead *aead_at(size_t index)
{
    return index < ARRAY_COUNT(aeads) ? aeads[index] : NULL;
}

const struct aead *aead_find(const char *name)
{
    for (size_t i = 0; i < ARRAY_COUNT(aeads); i++)
        if (strcmp(aeads[i]->name, name) == 0)
            return aeads[i];
    return NULL;
}

int aead_set_key(const struct aead *aead, const struct simd_kernel *simd, void *state,
                 const uint8_t *key, size_t key_bytes)
{
    memset(state, 0, aead->state_bytes);
    ((struct aead_state *)state)->aead = aead;
    return aead->ops->set_key(state, aead, simd, key, key_bytes);
}

static const struct aead *aead_of(const void *state)
{
    return ((const struct aead_state *)state)->aead;
}

/* 1 if any bit is set, else 0. */
static uint32_t any_bit(const uint8_t *data, size_t bytes)
{
    uint32_t bits = 0;
    for (size_t i = 0; i < bytes; i++)
        bits |= data[i];
    return (bits + 0xff) >> 8;
}

/* The one branch on something derived from a secret: the verdict, which the caller learns anyway.
 * It has a function to itself so that the constant-time check can exempt this and nothing else. */
__attribute__((noinline)) static bool wipe_if_forged(uint32_t forged, uint8_t *text, size_t bytes)
{
    if (!forged)
        return true;
    explicit_bzero(text, bytes);
    return false;
}

/* The sectors of a run from `done` on, as many as make a batch. */
static struct aead_batch sector_batch(const struct aead *aead, uint8_t *out, const uint8_t *in,
                                      const struct aead_entry *entries, const struct aead_run *run,
                                      size_t done, uint8_t (*headers)[8])
{
    size_t count = min_size(run->sector_count - done, AEAD_MAX_BATCH);
    size_t at = done * run->sector_bytes;
    for (size_t i = 0; i < count; i++)
        store_le64(headers[i], run->first_sector + done + i);
    return (struct aead_batch){
        .texts = { in + at, out + at, run->sector_bytes, run->sector_bytes, count },
        .entries = entries + done,
        .headers = (const uint8_t *)headers,
        .header_bytes = sizeof headers[0],
        .nonce_bytes = aead->nonce_bytes,
        .tag_bytes = AEAD_TAG_BYTES,
    };
}

void aead_seal_sectors(const void *state, uint8_t *out, const uint8_t *in,
                       struct aead_entry *entries, const struct aead_run *run)
{
    const struct aead *aead = aead_of(state);
    for (size_t done = 0; done < run->sector_count; done += AEAD_MAX_BATCH) {
        uint8_t headers[AEAD_MAX_BATCH][8], tags[AEAD_MAX_BATCH][AEAD_TAG_BYTES];
        struct aead_batch batch = sector_batch(aead, out, in, entries, run, done, headers);
        aead->ops->crypt(state, ENCRYPT, &batch, tags);
        for (size_t i = 0; i < batch.texts.count; i++)
            memcpy(entries[done + i].tag, tags[i], AEAD_TAG_BYTES);
    }
}

void aead_open_sectors(const void *state, uint8_t *out, const uint8_t *in,
                       const struct aead_entry *entries, const struct aead_run *run, bool *intact)
{
    const struct aead *aead = aead_of(state);
    for (size_t done = 0; done < run->sector_count; done += AEAD_MAX_BATCH) {
        uint8_t headers[AEAD_MAX_BATCH][8], residues[AEAD_MAX_BATCH][AEAD_TAG_BYTES];
        struct aead_batch batch = sector_batch(aead, out, in, entries, run, done, headers);
        aead->ops->crypt(state, DECRYPT, &batch, residues);
        for (size_t i = 0; i < batch.texts.count; i++) {
            const uint8_t *unused = batch.entries[i].nonce + aead->nonce_bytes;
            uint32_t forged = any_bit(residues[i], AEAD_TAG_BYTES) |
                              any_bit(unused, AEAD_NONCE_BYTES - aead->nonce_bytes);
            intact[done + i] =
                wipe_if_forged(forged, batch.texts.out + i * run->sector_bytes, run->sector_bytes);
        }
    }
}

static int crypt_message(const void *state, enum direction direction,
                         const struct aead_message *message, const struct aead_entry *entry,
                         uint8_t (*result)[AEAD_TAG_BYTES])
{
    const struct aead *aead = aead_of(state);
    if (message->nonce_bytes < aead->ops->min_nonce_bytes ||
        message->nonce_bytes > aead->nonce_bytes || message->tag_bytes < aead->ops->min_tag_bytes ||
        message->tag_bytes > AEAD_TAG_BYTES)
        return -EINVAL;
    struct aead_batch batch = {
        .texts = { message->in, message->out, message->bytes, message->bytes, 1 },
        .entries = entry,
        .headers = message->header,
        .header_bytes = message->header_bytes,
        .nonce_bytes = message->nonce_bytes,
        .tag_bytes = message->tag_bytes,
    };
    return aead->ops->crypt(state, direction, &batch, result);
}

int aead_seal(const void *state, const struct aead_message *message, struct aead_entry *entry)
{
    uint8_t tag[AEAD_TAG_BYTES];
    int result = crypt_message(state, ENCRYPT, message, entry, &tag);
    if (result == 0)
        memcpy(entry->tag, tag, message->tag_bytes);
    return result;
}

int aead_open(const void *state, const struct aead_message *message, const struct aead_entry *entry)
{
    uint8_t residue[AEAD_TAG_BYTES];
    int result = crypt_message(state, DECRYPT, message, entry, &residue);
    if (result < 0)
        return result;
    uint32_t forged = any_bit(residue, message->tag_bytes);
    return wipe_if_forged(forged, message->out, message->bytes) ? 0 : -EBADMSG;
}
