/* From "LUKS2 On-Disk Format Specification": the binary header, and metadata recovery. */
#include "volume/luks/copies.h"

#include "base/text.h"
#include "volume/luks/hash.h"
#include "volume/luks/json_fields.h"
#include "volume/luks/key_area.h"

#include <endian.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

/* Numbers are big-endian. */
struct binary {
    char magic[LUKS_MAGIC_BYTES];
    uint16_t version;
    uint64_t copy_bytes;
    uint64_t sequence;
    char label[LUKS_MAX_LABEL_BYTES + 1];
    char checksum_hash[32];
    uint8_t salt[64];
    char uuid[LUKS_UUID_BYTES];
    char subsystem[LUKS_MAX_LABEL_BYTES + 1];
    uint64_t offset;
    uint8_t padding[184];
    uint8_t checksum[EVP_MAX_MD_SIZE];
    uint8_t tail[7 * 512];
};
_Static_assert(sizeof(struct binary) == LUKS2_BINARY_BYTES, "the specification's size");

static const char *const magics[2] = { LUKS_MAGIC, "SKUL\xba\xbe" };
static const char *const ordinals[2] = { "first", "second" };

/* Replace a copy's checksum with the right one. */
static int set_checksum(uint8_t *copy, size_t bytes, struct error *error)
{
    struct binary *binary = (struct binary *)copy;
    char name[LUKS_NAME_BYTES];
    luks_copy_text(name, binary->checksum_hash, sizeof binary->checksum_hash);
    auto_release(EVP_MD_free) EVP_MD *hash = NULL;
    if (hash_fetch(&hash, name, error) < 0)
        return damaged(error, "its checksum uses the unknown hash '%s'", name);
    memset(binary->checksum, 0, sizeof binary->checksum);
    if (!EVP_Digest(copy, bytes, binary->checksum, NULL, hash, NULL))
        return error_no_memory(error);
    return EVP_MD_get_size(hash);
}

/* Fill in the rest of luks from its copy. */
static int parse_copy(struct luks *luks, struct error *error)
{
    const struct binary *binary = (const struct binary *)luks->copy;
    int result = json_parse_area(&luks->json, (const char *)(binary + 1),
                                 luks->copy_bytes - sizeof *binary, error);
    if (result < 0 ||
        (result = luks2_parse_metadata(&luks->content, luks->json, luks->copy_bytes, error)) < 0)
        return result;
    luks->sequence = be64toh(binary->sequence);
    luks_copy_text(luks->uuid, binary->uuid, sizeof binary->uuid);
    luks_copy_text(luks->label, binary->label, sizeof binary->label);
    luks_copy_text(luks->content.summary.subsystem, binary->subsystem, sizeof binary->subsystem);
    return 0;
}

static struct luks *allocate(size_t copy_bytes, int copy_index)
{
    auto_release(luks_free) struct luks *luks = calloc(1, sizeof *luks);
    if (!luks || !(luks->copy = calloc(1, copy_bytes)))
        return NULL;
    luks->copy_bytes = copy_bytes;
    luks->copy_index = copy_index;
    return TAKE(luks);
}

/* Returns the size of the copy. */
static int check_binary(const struct binary *binary, uint64_t offset, struct error *error)
{
    uint64_t bytes = be64toh(binary->copy_bytes);
    if (memcmp(binary->magic, magics[offset > 0], LUKS_MAGIC_BYTES) != 0)
        return error_set(error, EMEDIUMTYPE, "it is missing");
    if (be16toh(binary->version) != 2)
        return error_set(error, ENOTSUP, "LUKS version %u is not supported",
                         be16toh(binary->version));
    if (bytes < LUKS2_MIN_COPY_BYTES || bytes > LUKS2_MAX_COPY_BYTES || (bytes & (bytes - 1)))
        return damaged(error, "its size, %s, is not a power of two within the limits of %s to %s",
                       size_text(bytes).text, size_text(LUKS2_MIN_COPY_BYTES).text,
                       size_text(LUKS2_MAX_COPY_BYTES).text);
    if (be64toh(binary->offset) != offset || (offset > 0 && offset != bytes))
        return damaged(error, "it belongs at another offset");
    return (int)bytes;
}

static int read_copy(struct luks **made, struct store *store, uint64_t store_bytes, uint64_t offset,
                     struct error *error)
{
    struct binary binary = { 0 };
    int result = 0;
    if (offset < store_bytes)
        result = store_read(store, &binary, MIN(store_bytes - offset, sizeof binary), offset);
    if (result < 0)
        return error_system(error, result, "it cannot be read");
    if ((result = check_binary(&binary, offset, error)) <= 0)
        return result;
    size_t bytes = result;
    if (offset + bytes > store_bytes)
        return damaged(error, "it is cut short");

    auto_release(luks_free) struct luks *luks = allocate(bytes, offset > 0);
    if (!luks)
        return error_no_memory(error);
    memcpy(luks->copy, &binary, sizeof binary);
    result = store_read(store, luks->copy + sizeof binary, bytes - sizeof binary,
                        offset + sizeof binary);
    if (result < 0)
        return error_system(error, result, "it cannot be read");
    if ((result = set_checksum(luks->copy, bytes, error)) < 0)
        return result;
    if (memcmp(binary.checksum, luks->copy + offsetof(struct binary, checksum), result) != 0)
        return damaged(error, "its checksum is wrong");
    if ((result = parse_copy(luks, error)) < 0)
        return result;
    *made = TAKE(luks);
    return 0;
}

struct attempt {
    struct luks *luks;
    struct error error;
};

/* Without a first copy to say where the second is, try each legal place. */
static void search_second(struct attempt *second, struct store *store, uint64_t store_bytes)
{
    for (uint64_t offset = LUKS2_MIN_COPY_BYTES; offset <= LUKS2_MAX_COPY_BYTES; offset *= 2) {
        struct attempt here = { 0 };
        read_copy(&here.luks, store, store_bytes, offset, &here.error);
        if (here.luks || offset == LUKS2_MIN_COPY_BYTES || second->error.result == -EMEDIUMTYPE)
            *second = here;
        if (here.luks)
            return;
    }
}

static int report_both(const struct attempt copies[2], struct error *error)
{
    int first = copies[0].error.result, second = copies[1].error.result;
    if (first == -EMEDIUMTYPE && second == -EMEDIUMTYPE)
        return error_set(error, EMEDIUMTYPE, "not a LUKS volume");
    if (first == -ENOTSUP && second != -EUCLEAN)
        return error_set(error, ENOTSUP, "%s", copies[0].error.message);
    if (first != -EMEDIUMTYPE && first != -EUCLEAN && first != -ENOTSUP)
        return error_set(error, -first, "no usable header: %s", copies[0].error.message);
    if (strcmp(copies[0].error.message, copies[1].error.message) == 0)
        return damaged(error, "the header is damaged in both copies: %s", copies[0].error.message);
    return damaged(error, "the header is damaged (first copy: %s; second copy: %s)",
                   copies[0].error.message, copies[1].error.message);
}

static bool copies_agree(const struct luks *first, const struct luks *second)
{
    return first->sequence == second->sequence && json_object_equal(first->json, second->json);
}

int luks2_read(struct luks **made, struct store *store, uint64_t store_bytes, struct error *error)
{
    struct attempt copies[2] = { 0 };
    read_copy(&copies[0].luks, store, store_bytes, 0, &copies[0].error);
    if (copies[0].luks)
        read_copy(&copies[1].luks, store, store_bytes, copies[0].luks->copy_bytes,
                  &copies[1].error);
    else
        search_second(&copies[1], store, store_bytes);
    auto_release(luks_free) struct luks *first = copies[0].luks;
    auto_release(luks_free) struct luks *second = copies[1].luks;

    /* The copy that we had no memory for may be the newer. */
    if (copies[0].error.result == -ENOMEM || copies[1].error.result == -ENOMEM)
        return error_no_memory(error);
    if (!first && !second)
        return report_both(copies, error);

    int other = !first || (second && second->sequence > first->sequence) ? 0 : 1;
    struct luks *luks = copies[!other].luks;
    if (!first || !second)
        snprintf(luks->damage, sizeof luks->damage, "the %s copy of the header is damaged: %.256s",
                 ordinals[other], copies[other].error.message);
    else if (!copies_agree(first, second))
        snprintf(luks->damage, sizeof luks->damage, "the %s copy of the header is out of date",
                 ordinals[other]);
    *made = other ? TAKE(first) : TAKE(second);
    return 0;
}

/* A random UUID, as RFC 4122 writes it. */
static void new_uuid(char text[LUKS_UUID_BYTES])
{
    uint16_t part[8];
    randombytes_buf(part, sizeof part);
    snprintf(text, LUKS_UUID_BYTES, "%04x%04x-%04x-4%03x-%04x-%04x%04x%04x", part[0], part[1],
             part[2], part[3] & 0xfffU, (part[4] & 0x3fffU) | 0x8000U, part[5], part[6], part[7]);
}

struct luks *luks2_new(const char *label)
{
    struct luks *luks = sodium_init() < 0 ? NULL : allocate(LUKS2_MIN_COPY_BYTES, 0);
    if (!luks)
        return NULL;
    struct binary *binary = (struct binary *)luks->copy;
    *binary = (struct binary){
        .version = htobe16(2),
        .copy_bytes = htobe64(luks->copy_bytes),
        .checksum_hash = "sha256",
    };
    TEXT_COPY(binary->label, label ? label : "");
    new_uuid(binary->uuid);
    return luks;
}

int luks2_successor(struct luks **made, const struct luks *luks, struct json_object *json,
                    struct error *error)
{
    size_t length, room = luks->copy_bytes - LUKS2_BINARY_BYTES;
    const char *text = json_object_to_json_string_length(
        json, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE, &length);
    auto_release(luks_free) struct luks *next = allocate(luks->copy_bytes, 0);
    if (!text || !next)
        return error_no_memory(error);
    if (length >= room)
        return error_set(error, ENOSPC,
                         "the header's %s for metadata are full" HINT
                         "remove a key or a token first",
                         size_text(room).text);
    if (luks->sequence == UINT64_MAX)
        return damaged(error, "the header's sequence number cannot grow");

    next->words = luks->words;
    memcpy(next->copy, luks->copy, LUKS2_BINARY_BYTES);
    memcpy(next->copy + LUKS2_BINARY_BYTES, text, length);
    ((struct binary *)next->copy)->sequence = htobe64(luks->sequence + 1);
    int result = parse_copy(next, error);
    if (result < 0)
        return error_prefix(error, "the changed header would not be valid");
    /* json-c may drop part of the text when memory runs out, and not say so. */
    if (!json_object_equal(json, next->json))
        return error_no_memory(error);
    *made = TAKE(next);
    return 0;
}

int luks2_write_copy(const struct luks *luks, struct store *store, int index, struct error *error)
{
    auto_free uint8_t *copy = malloc(luks->copy_bytes);
    if (!copy || sodium_init() < 0)
        return error_no_memory(error);
    memcpy(copy, luks->copy, luks->copy_bytes);
    struct binary *binary = (struct binary *)copy;
    uint64_t offset = (uint64_t)index * luks->copy_bytes;
    memcpy(binary->magic, magics[index], LUKS_MAGIC_BYTES);
    binary->offset = htobe64(offset);
    randombytes_buf(binary->salt, sizeof binary->salt);
    int result;
    if ((result = set_checksum(copy, luks->copy_bytes, error)) < 0 ||
        (result = key_area_write(store, copy, luks->copy_bytes, offset, error)) < 0)
        return result;
    return key_area_flush(store, error);
}

int luks2_write(const struct luks *luks, struct store *store, int last_index, struct error *error)
{
    return key_area_flush(store, error) ?: luks2_write_copy(luks, store, !last_index, error)
               ?: luks2_write_copy(luks, store, last_index, error);
}

int luks2_commit(struct luks *luks, struct luks *next, struct store *store, struct error *error)
{
    int result = luks2_write(next, store, luks->copy_index, error);
    if (result < 0)
        return result;
    json_object_put(luks->json);
    free(luks->copy);
    *luks = *next;
    next->json = NULL;
    next->copy = NULL;
    return 0;
}
