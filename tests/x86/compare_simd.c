/* Compare every SIMD kernel that this CPU can run with the portable code, on seeded cases. It needs
 * no files, so it runs on a bare emulated machine. Buffers end at an unmapped page. */
#include "crypto/aead.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    PAGE_BYTES = 4096,
    MAX_SECTORS = 36,
    MAX_BYTES = MAX_SECTORS * 4096,
    STATE_BYTES = 128 * 1024,
};

static _Alignas(CIPHER_STATE_ALIGNMENT) uint8_t tested[STATE_BYTES], portable[STATE_BYTES];
static uint8_t expected[MAX_BYTES], *in_end, *out_end;
static unsigned checks, failures;

static void check(bool passed, const char *cipher, const char *what, size_t bytes)
{
    checks++;
    if (!passed && failures++ < 10)
        printf("FAILED %s: %s, %zu bytes\n", cipher, what, bytes);
}

static size_t below(size_t limit)
{
    return (size_t)random() % limit;
}

static void fill(uint8_t *bytes, size_t count)
{
    uint64_t state = (uint64_t)random();
    for (size_t i = 0; i < count; i++) {
        state = state * 6364136223846793005U + 1;
        bytes[i] = (uint8_t)(state >> 56);
    }
}

/* All ones, now and then, to make the hashes carry. */
static uint8_t *make_input(size_t bytes)
{
    if (below(4))
        fill(in_end - bytes, bytes);
    else
        memset(in_end - bytes, 0xff, bytes);
    return in_end - bytes;
}

static uint8_t *guarded_end(void)
{
    uint8_t *start = mmap(NULL, MAX_BYTES + PAGE_BYTES, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + MAX_BYTES, PAGE_BYTES, PROT_NONE) < 0)
        abort();
    return start + MAX_BYTES;
}

static size_t sector_count(void)
{
    return 1 + below(below(3) ? 3 : MAX_SECTORS);
}

static size_t message_bytes(void)
{
    size_t bytes = 32 + below(below(2) ? 4065 : 600);
    return below(2) ? bytes : bytes / 16 * 16;
}

static void compare_cipher(const struct cipher *cipher, const struct simd_kernel *simd)
{
    uint8_t key[CIPHER_KEY_BYTES], tweak[32];
    fill(key, sizeof key);
    size_t key_bytes = below(2) && !cipher_set_key(cipher, simd, tested, key, 16) ? 16 : 32;
    if (cipher->state_bytes > STATE_BYTES || cipher_set_key(cipher, simd, tested, key, key_bytes) ||
        cipher_set_key(cipher, simd_kernel_find("portable"), portable, key, key_bytes))
        abort();

    struct sector_run run = { below(1 << 30), 8, UINT64_MAX, 512U << below(4), sector_count() };
    size_t bytes = run.sector_bytes * run.sector_count;
    uint8_t *in = make_input(bytes), *out = out_end - bytes;
    cipher_encrypt_sectors(portable, expected, in, &run);
    cipher_encrypt_sectors(tested, out, in, &run);
    check(!memcmp(out, expected, bytes), cipher->name, "encrypting sectors", bytes);
    cipher_decrypt_sectors(tested, out, out, &run);
    check(!memcmp(out, in, bytes), cipher->name, "decrypting sectors", bytes);

    for (int i = 0; i < 8; i++) {
        bytes = message_bytes();
        in = make_input(bytes), out = out_end - bytes;
        fill(tweak, sizeof tweak);
        check(!cipher_encrypt(portable, expected, in, bytes, tweak, sizeof tweak) &&
                  !cipher_encrypt(tested, out, in, bytes, tweak, sizeof tweak) &&
                  !memcmp(out, expected, bytes),
              cipher->name, "encrypting", bytes);
        check(!cipher_decrypt(tested, out, out, bytes, tweak, sizeof tweak) &&
                  !memcmp(out, in, bytes),
              cipher->name, "decrypting", bytes);
    }
}

static void compare_aead(const struct aead *aead, const struct simd_kernel *simd)
{
    uint8_t key[CIPHER_KEY_BYTES], header[1100];
    fill(key, sizeof key);
    size_t key_bytes =
        below(2) && !aead_set_key(aead, simd, tested, key, 32) ? 32 : aead->key_bytes;
    if (aead->state_bytes > STATE_BYTES || aead_set_key(aead, simd, tested, key, key_bytes) ||
        aead_set_key(aead, simd_kernel_find("portable"), portable, key, key_bytes))
        abort();

    struct aead_entry entries[MAX_SECTORS] = { 0 }, expected_entries[MAX_SECTORS];
    for (size_t i = 0; i < MAX_SECTORS; i++)
        fill(entries[i].nonce, aead->nonce_bytes);
    memcpy(expected_entries, entries, sizeof entries);
    struct aead_run run = { below(1 << 30), 512U << below(4), sector_count() };
    size_t bytes = run.sector_bytes * run.sector_count;
    uint8_t *in = make_input(bytes), *out = out_end - bytes;
    bool intact[MAX_SECTORS];
    aead_seal_sectors(portable, expected, in, expected_entries, &run);
    aead_seal_sectors(tested, out, in, entries, &run);
    check(!memcmp(out, expected, bytes) && !memcmp(entries, expected_entries, sizeof entries),
          aead->name, "sealing sectors", bytes);
    aead_open_sectors(tested, out, out, entries, &run, intact);
    check(!memcmp(out, in, bytes) && !memchr(intact, false, run.sector_count), aead->name,
          "opening sectors", bytes);

    for (int i = 0; i < 8; i++) {
        bytes = message_bytes();
        in = make_input(bytes), out = out_end - bytes;
        fill(header, sizeof header);
        struct aead_message message = {
            in, expected, bytes, header, below(sizeof header), aead->nonce_bytes, AEAD_TAG_BYTES,
        };
        int refused = aead_seal(portable, &message, expected_entries);
        message.out = out;
        check(!refused && !aead_seal(tested, &message, entries) && !memcmp(out, expected, bytes) &&
                  !memcmp(entries, expected_entries, sizeof entries[0]),
              aead->name, "sealing", bytes);
        message.in = out;
        check(!aead_open(tested, &message, entries) && !memcmp(out, in, bytes), aead->name,
              "opening", bytes);
    }
}

/* compare_simd CASES [KERNEL] */
int main(int argc, char **argv)
{
    long cases = argc > 1 ? strtol(argv[1], NULL, 10) : 1;
    in_end = guarded_end(), out_end = guarded_end();
    for (size_t k = 0; simd_kernel_at(k + 1); k++) {
        const struct simd_kernel *simd = simd_kernel_at(k);
        if (argc > 2 && strcmp(argv[2], simd->name) != 0)
            continue;
        checks = 0;
        for (long round = 0; round < cases; round++) {
            for (size_t i = 0; cipher_at(i); i++)
                compare_cipher(cipher_at(i), simd);
            for (size_t i = 0; aead_at(i); i++)
                compare_aead(aead_at(i), simd);
        }
        printf("SIMD kernel %s: %u checks\n", simd->name, checks);
    }
    printf("finished with %u failures\n", failures);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
