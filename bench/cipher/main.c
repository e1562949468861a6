/* Time ciphers in turn, in short slices, so that all of them meet the same noise. bench/ciphers
 * chooses them and works out the ratios. */
#include "bench/cipher/subject.h"

#include <openssl/crypto.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    MAX_SUBJECTS = 64,
    MAX_ROUNDS = 100000,
    SLICE_NS = 500000
};

static const char usage[] =
    "usage: cipher-bench [ROUNDS SOURCE:CIPHER:KEY_BYTES:SECTOR_BYTES:SECTORS_PER_CALL...]\n"
    "SOURCE is a SIMD kernel, openssl, or openssl-stream. Prints a JSON line for each round,\n"
    "holding [encrypt, decrypt] in MB/s for each subject. Without arguments, lists the SIMD\n"
    "kernels.\n";

static struct subject subjects[MAX_SUBJECTS];
static alignas(4096) uint8_t plaintext[BUFFER_BYTES], ciphertext[BUFFER_BYTES];

static double thread_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static bool run_buffer(struct subject *subject, enum direction direction)
{
    uint8_t *out = direction == ENCRYPT ? ciphertext : plaintext;
    const uint8_t *in = direction == ENCRYPT ? plaintext : ciphertext;
    size_t call_bytes = subject->sector_bytes * subject->sectors_per_call;
    for (size_t at = 0, sector = 0; at < BUFFER_BYTES; at += call_bytes) {
        if (!subject->call(subject, direction, out + at, in + at, sector))
            return false;
        sector += subject->sectors_per_call;
    }
    return true;
}

/* MB/s over one slice, or zero if the cipher failed. The clock is a system call, so it is read
 * only every few buffers. */
static double time_slice(struct subject *subject, enum direction direction)
{
    double start = thread_ns(), elapsed, bytes = 0;
    do {
        for (int i = 0; i < 4; i++, bytes += BUFFER_BYTES)
            if (!run_buffer(subject, direction))
                return 0;
    } while ((elapsed = thread_ns() - start) < SLICE_NS);
    return bytes / elapsed * 1e3;
}

/* Zero for anything but a number from 1 to limit. */
static size_t parse_count(const char *text, size_t limit)
{
    char *end;
    size_t count = text ? strtoul(text, &end, 10) : 0;
    return count && count <= limit && !*end ? count : 0;
}

/* Returns NULL, or what is wrong. */
static const char *start_subject(struct subject *subject, char *text)
{
    static const uint8_t key[64] = "any key will do, if the two halves that XTS takes differ";
    const char *source = strsep(&text, ":");
    subject->cipher = strsep(&text, ":");
    subject->key_bytes = parse_count(strsep(&text, ":"), sizeof key);
    subject->sector_bytes = parse_count(strsep(&text, ":"), MAX_SECTOR_BYTES);
    subject->sectors_per_call = parse_count(text, BUFFER_BYTES);
    if (subject->sector_bytes < MIN_SECTOR_BYTES || !subject->sectors_per_call ||
        BUFFER_BYTES % (subject->sector_bytes * subject->sectors_per_call))
        return "sectors have 512 to 4096 bytes, and a call's bytes must divide 128 KiB";
    const struct simd_kernel *simd = simd_kernel_find(source);
    bool stream = strcmp(source, "openssl-stream") == 0;
    if (!simd && !stream && strcmp(source, "openssl") != 0)
        return "this CPU has no such SIMD kernel";
    if (simd ? !subject_start_ours(subject, simd, key) : !subject_start_peer(subject, stream, key))
        return "no such cipher with that size of key";
    return NULL;
}

static void describe_machine(void)
{
    printf("{\"openssl\": \"%s\", \"kernels\": [", OpenSSL_version(OPENSSL_VERSION_STRING));
    for (size_t i = 0; simd_kernel_at(i); i++)
        printf("%s\"%s\"", i ? ", " : "", simd_kernel_at(i)->name);
    printf("]}\n");
}

static bool run_round(size_t count)
{
    for (size_t i = 0; i < count; i++) {
        double encrypt = time_slice(&subjects[i], ENCRYPT);
        double decrypt = time_slice(&subjects[i], DECRYPT);
        if (encrypt == 0 || decrypt == 0) {
            fprintf(stderr, "cipher-bench: %s failed\n", subjects[i].cipher);
            return false;
        }
        printf("%s[%.1f, %.1f]", i ? ", " : "[", encrypt, decrypt);
    }
    printf("]\n");
    return true;
}

int main(int argc, char **argv)
{
    if (argc == 1) {
        describe_machine();
        return EXIT_SUCCESS;
    }
    size_t rounds = parse_count(argv[1], MAX_ROUNDS), count = (size_t)argc - 2;
    if (!rounds || !count || count > MAX_SUBJECTS) {
        fputs(usage, stderr);
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < count; i++) {
        const char *problem = start_subject(&subjects[i], argv[2 + i]);
        if (problem) {
            fprintf(stderr, "cipher-bench: subject %zu: %s\n%s", i + 1, problem, usage);
            return EXIT_FAILURE;
        }
    }
    for (size_t i = 0; i < BUFFER_BYTES; i++)
        plaintext[i] = (uint8_t)(i * i >> 5);
    while (rounds--)
        if (!run_round(count))
            return EXIT_FAILURE;
    return EXIT_SUCCESS;
}
