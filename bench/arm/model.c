/* Encrypts and decrypts one run of sectors, for bench/arm-cycles to trace. */
#include "crypto/aead.h"
#include "crypto/cipher.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SECTORS 256
#define MAX_SECTOR_BYTES 4096

/* Too large for the stack. One of cipher and aead is set. */
static struct job {
    const struct cipher *cipher;
    const struct aead *aead;
    void *state;
    struct sector_run run;
    struct aead_run aead_run;
    struct aead_entry entries[MAX_SECTORS];
    bool intact[MAX_SECTORS];
    _Alignas(64) uint8_t plaintext[MAX_SECTORS * MAX_SECTOR_BYTES];
    _Alignas(64) uint8_t data[MAX_SECTORS * MAX_SECTOR_BYTES];
} job;

void model_encrypt(void);
void model_decrypt(void);

__attribute__((noinline)) void model_encrypt(void)
{
    if (job.cipher)
        cipher_encrypt_sectors(job.state, job.data, job.plaintext, &job.run);
    else
        aead_seal_sectors(job.state, job.data, job.plaintext, job.entries, &job.aead_run);
}

__attribute__((noinline)) void model_decrypt(void)
{
    if (job.cipher)
        cipher_decrypt_sectors(job.state, job.data, job.data, &job.run);
    else
        aead_open_sectors(job.state, job.data, job.data, job.entries, &job.aead_run, job.intact);
}

/* The number, or 0 if it is none or out of range. */
static size_t parse(const char *text, size_t limit)
{
    char *end;
    const unsigned long value = strtoul(text, &end, 10);
    return *end || value > limit ? 0 : value;
}

static int fail(const char *message)
{
    fprintf(stderr, "%s\n", message);
    return 1;
}

static int set_key(const struct simd_kernel *simd)
{
    static const uint8_t key[CIPHER_KEY_BYTES] = "a key for the pipeline model";
    const size_t bytes = job.cipher ? job.cipher->state_bytes : job.aead->state_bytes;
    if (posix_memalign(&job.state, CIPHER_STATE_ALIGNMENT, bytes))
        return -1;
    return job.cipher ? cipher_set_key(job.cipher, simd, job.state, key, sizeof key)
                      : aead_set_key(job.aead, simd, job.state, key, job.aead->key_bytes);
}

int main(int argc, char **argv)
{
    if (argc < 3 || argc > 5)
        return fail("usage: SECTOR_BYTES COUNT [CIPHER [KERNEL]]   (by default adiantum, on neon)");

    const size_t bytes = parse(argv[1], MAX_SECTOR_BYTES), count = parse(argv[2], MAX_SECTORS);
    if (bytes < 512 || bytes & (bytes - 1))
        return fail("SECTOR_BYTES must be 512, 1024, 2048 or 4096");
    if (!count)
        return fail("COUNT must be from 1 to 256");
    job.run = (struct sector_run){ 0, bytes / 512, UINT64_MAX, bytes, count };
    job.aead_run = (struct aead_run){ 0, bytes, count };

    const char *name = argc > 3 ? argv[3] : "adiantum";
    job.cipher = cipher_find(name);
    job.aead = aead_find(name);
    if (!job.cipher && !job.aead)
        return fail("no such CIPHER: docs/ciphers.md lists them");
    const struct simd_kernel *simd = simd_kernel_find(argc > 4 ? argv[4] : "neon");
    if (!simd)
        return fail(
            "this CPU runs no such KERNEL: the choices are neon-aes, neon, armv6 and portable");
    if (set_key(simd) < 0)
        return fail("cannot set the key");

    memset(job.plaintext, 0x5a, bytes * count);
    model_encrypt();
    if (memcmp(job.data, job.plaintext, bytes * count) == 0)
        return fail("encrypting changed nothing");
    model_decrypt();
    if (memcmp(job.data, job.plaintext, bytes * count) != 0)
        return fail("decrypting did not restore the plaintext");
    return 0;
}
