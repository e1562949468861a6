/* The driver's operations on whole ciphers. The first arguments of each are a name and a key. */
#include "tests/crypto/driver.h"

#include "crypto/adiantum/encode_encipher.h"
#include "crypto/modes/otr.h"

#include <err.h>
#include <errno.h>
#include <stdio.h>

#define MAX_SECTOR_BYTES 4096

static alignas(CIPHER_STATE_ALIGNMENT) uint8_t state[1 << 16];

static const char *name_of(const struct request *request)
{
    static char name[32];
    struct buffer given = request->arguments[0];
    snprintf(name, sizeof name, "%.*s", (int)given.bytes, (const char *)given.data);
    return name;
}

/* Also those that no volume uses: serial OTR, and "ae:NAME", encode-then-encipher over NAME. */
static const struct aead *find_aead(const struct request *request)
{
    static struct aead composed = { .nonce_bytes = AEAD_NONCE_BYTES, .ops = &encode_encipher_ops };
    const char *name = name_of(request);
    if (strncmp(name, "ae:", 3) == 0) {
        const struct cipher *cipher = cipher_find(name + 3);
        composed.variant = cipher;
        composed.state_bytes = ENCODE_ENCIPHER_STATE_BYTES(cipher->state_bytes);
        return &composed;
    }
    return strcmp(name, aead_otr_serial.name) == 0 ? &aead_otr_serial : aead_find(name);
}

/* The state ends where the array does, so that the sanitizers see a state_bytes that is too low. */
static void *state_of_size(size_t bytes)
{
    if (bytes > sizeof state)
        errx(1, "the state is too large");
    return state + (sizeof state - bytes) / CIPHER_STATE_ALIGNMENT * CIPHER_STATE_ALIGNMENT;
}

static int set_key(const struct request *request, void **keyed)
{
    struct buffer key = request->arguments[1];
    const struct cipher *cipher = cipher_find(name_of(request));
    const struct aead *aead = find_aead(request);
    if (!cipher && !aead)
        errx(1, "no cipher is called %s", name_of(request));
    *keyed = state_of_size(cipher ? cipher->state_bytes : aead->state_bytes);
    return cipher ? cipher_set_key(cipher, request->simd, *keyed, key.data, key.bytes)
                  : aead_set_key(aead, request->simd, *keyed, key.data, key.bytes);
}

static const void *keyed_state(const struct request *request)
{
    void *keyed;
    if (set_key(request, &keyed) < 0)
        errx(1, "%s refuses the key", name_of(request));
    return keyed;
}

static int try_key(const struct request *request)
{
    void *keyed;
    return set_key(request, &keyed);
}

/* No key. Gives the known answer. */
static int self_test(const struct request *request)
{
    const struct cipher *cipher = cipher_find(name_of(request));
    const struct aead *aead = find_aead(request);
    store_le64(result(8), cipher ? cipher->known_answer : aead->known_answer);
    bool passed = cipher ? cipher_self_test(cipher, request->simd, state)
                         : aead_self_test(aead, request->simd, state);
    return passed ? 0 : -EIO;
}

/* Direction, tweak, text. */
static int crypt_message(const struct request *request)
{
    struct buffer tweak = request->arguments[3], text = request->arguments[4];
    return (number(request->arguments[2]) == ENCRYPT ? cipher_encrypt : cipher_decrypt)(
        keyed_state(request), result_for(text), text.data, text.bytes, tweak.data, tweak.bytes);
}

/* Direction, sector size, first IV, step, mask, text. */
static int crypt_sectors(const struct request *request)
{
    const struct buffer *a = request->arguments;
    struct sector_run run = { number(a[4]), number(a[5]), number(a[6]), number(a[3]),
                              a[7].bytes / number(a[3]) };
    (number(a[2]) == ENCRYPT ? cipher_encrypt_sectors : cipher_decrypt_sectors)(
        keyed_state(request), result_for(a[7]), a[7].data, &run);
    return 0;
}

/* Nonce, header, text, tag. Sealing takes only the tag's size, and gives the tag after the text. */
static int crypt_authenticated(const struct request *request, enum direction direction)
{
    const struct buffer *a = request->arguments;
    struct aead_entry entry = { 0 };
    struct aead_message message = { a[4].data,  result_for(a[4]), a[4].bytes, a[3].data,
                                    a[3].bytes, a[2].bytes,       a[5].bytes };
    memcpy(entry.nonce, a[2].data, min_size(a[2].bytes, sizeof entry.nonce));
    memcpy(entry.tag, a[5].data, min_size(a[5].bytes, sizeof entry.tag));
    if (direction == DECRYPT)
        return aead_open(keyed_state(request), &message, &entry);

    int status = aead_seal(keyed_state(request), &message, &entry);
    if (status == 0)
        memcpy(result(message.tag_bytes), entry.tag, message.tag_bytes);
    return status;
}

static int seal_message(const struct request *request)
{
    return crypt_authenticated(request, ENCRYPT);
}

static int open_message(const struct request *request)
{
    return crypt_authenticated(request, DECRYPT);
}

static struct aead_run run_of(const struct buffer *a)
{
    return (struct aead_run){ number(a[3]), number(a[2]), a[5].bytes / number(a[2]) };
}

/* Sector size, first sector, entries, text. Gives the text and the entries. */
static int seal_sectors(const struct request *request)
{
    const struct buffer *a = request->arguments;
    struct aead_run run = run_of(a);
    uint8_t *out = result_for(a[5]);
    void *entries = memcpy(result(a[4].bytes), a[4].data, a[4].bytes);
    aead_seal_sectors(keyed_state(request), out, a[5].data, entries, &run);
    return 0;
}

/* The same arguments. Gives the text, and whether each sector is intact. */
static int open_sectors(const struct request *request)
{
    const struct buffer *a = request->arguments;
    struct aead_run run = run_of(a);
    uint8_t *out = result_for(a[5]);
    aead_open_sectors(keyed_state(request), out, a[5].data, (struct aead_entry *)a[4].data, &run,
                      (bool *)result(run.sector_count));
    return 0;
}

/* The same for one sector, then a step. Opens it with every step-th byte of the text changed in
 * turn, then every byte of the entry and of the sector's number. Gives how many changes it made,
 * and how many of them were refused with the output wiped. */
static int open_changed(const struct request *request)
{
    static const uint8_t zeroes[MAX_SECTOR_BYTES];
    const struct buffer *a = request->arguments;
    const void *keyed = keyed_state(request);
    struct aead_run run = run_of(a);
    struct buffer parts[] = { a[5], a[4], { (uint8_t *)&run.first_sector, 8 } };
    uint8_t out[MAX_SECTOR_BYTES];
    uint32_t made = 0, refused = 0;

    for (size_t part = 0; part < ARRAY_COUNT(parts); part++) {
        for (size_t i = 0; i < parts[part].bytes; i += part ? 1 : number(a[6])) {
            uint8_t change = made++ % 255 + 1;
            bool intact;
            parts[part].data[i] ^= change;
            aead_open_sectors(keyed, out, a[5].data, (struct aead_entry *)a[4].data, &run, &intact);
            parts[part].data[i] ^= change;
            refused += !intact && memcmp(out, zeroes, run.sector_bytes) == 0;
        }
    }
    store_le32(result(4), made);
    store_le32(result(4), refused);
    return 0;
}

const struct operation cipher_operations[] = {
    { "try_key", try_key },           { "self_test", self_test },
    { "crypt", crypt_message },       { "crypt_sectors", crypt_sectors },
    { "seal", seal_message },         { "open", open_message },
    { "seal_sectors", seal_sectors }, { "open_sectors", open_sectors },
    { "open_changed", open_changed }, { 0 },
};
