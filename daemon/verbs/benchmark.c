/* Timing ciphers on one core, through the calls that a served volume makes. */
#include "base/clock.h"
#include "base/size.h"
#include "daemon/system/report.h"
#include "daemon/verbs/verb.h"
#include "volume/cipher_spec.h"
#include "volume/layout.h"
#include "volume/sector_cipher.h"

#include <stdio.h>
#include <string.h>

#define MAX_CIPHERS 32
#define PEER "aes-xts"
/* Adiantum hides more about a changed sector than XTS does, so XTS must win clearly. */
#define WORTH_SWITCHING 1.2
#define TURN_S 0.01
#define LEAST_ROUNDS 12
#define LEAST_TURNS 50 /* few ciphers get more rounds */
#define MAX_SECTORS (LAYOUT_PIECE_BYTES / 512)

struct cipher_speed {
    struct cipher_spec cipher;
    const char *simd_kernel;
    double encrypt_mb_s;
    double decrypt_mb_s;
};

struct runner {
    struct sector_cipher *cipher;
    struct secret *aead_state;
    double bytes[2], seconds[2]; /* encrypting, decrypting */
};

struct bench {
    alignas(STORE_ALIGNMENT) uint8_t plaintext[LAYOUT_PIECE_BYTES];
    uint8_t ciphertext[LAYOUT_PIECE_BYTES];
    struct aead_entry entries[MAX_SECTORS];
    bool intact[MAX_SECTORS];
    struct aead_run run;
};

static int runner_start(struct runner *runner, struct cipher_speed *speed, uint32_t sector_bytes,
                        struct error *error)
{
    const struct aead *aead = speed->cipher.aead;
    auto_release(secret_free) struct secret *key = secret_random(speed->cipher.key_bytes);
    if (!key || (aead && !(runner->aead_state = secret_new(aead->state_bytes))))
        return error_no_memory(error);
    if (aead) {
        speed->simd_kernel = simd_kernel_best()->name;
        if (aead_set_key(aead, simd_kernel_best(), runner->aead_state->data, key->data,
                         aead->key_bytes))
            return error_set(error, EIO, "%s refuses its key", aead->name);
        return 0;
    }
    struct volume_spec spec = { .sector_bytes = sector_bytes };
    memcpy(spec.cipher, speed->cipher.luks_name, sizeof spec.cipher);
    int result = sector_cipher_new(&runner->cipher, &spec, key, error);
    if (result == 0)
        speed->simd_kernel = sector_cipher_simd_kernel(runner->cipher);
    return result;
}

static void run_request(const struct runner *runner, struct bench *bench, bool decrypting)
{
    size_t count = bench->run.sector_count;
    if (runner->cipher && decrypting)
        sector_cipher_decrypt(runner->cipher, bench->plaintext, bench->ciphertext, 0, count);
    else if (runner->cipher)
        sector_cipher_encrypt(runner->cipher, bench->ciphertext, bench->plaintext, 0, count);
    else if (decrypting)
        aead_open_sectors(runner->aead_state->data, bench->plaintext, bench->ciphertext,
                          bench->entries, &bench->run, bench->intact);
    else
        aead_seal_sectors(runner->aead_state->data, bench->ciphertext, bench->plaintext,
                          bench->entries, &bench->run);
}

static void take_turn(struct runner *runner, struct bench *bench, bool decrypting)
{
    double start = clock_ms(CLOCK_THREAD_CPUTIME_ID) / 1e3, elapsed = 0;
    /* Reading this clock is a system call, so it is read ever more rarely. */
    for (unsigned batch = 1; elapsed < TURN_S; batch += batch / 2 + 1) {
        for (unsigned i = 0; i < batch; i++)
            run_request(runner, bench, decrypting);
        runner->bytes[decrypting] += (double)batch * LAYOUT_PIECE_BYTES;
        elapsed = clock_ms(CLOCK_THREAD_CPUTIME_ID) / 1e3 - start;
    }
    runner->seconds[decrypting] += elapsed;
}

/* The ciphers take turns, so that a slow spell of the machine hits them alike. Each rate is all
 * the bytes over all the time. */
static int measure(struct cipher_speed *speeds, size_t count, uint32_t sector_bytes,
                   struct error *error)
{
    auto_free struct runner *runners = calloc(count, sizeof *runners);
    auto_free struct bench *bench = aligned_alloc(STORE_ALIGNMENT, sizeof *bench);
    if (!runners || !bench)
        return error_no_memory(error);
    memset(bench, 0, sizeof *bench);
    bench->run = (struct aead_run){ 0, sector_bytes, LAYOUT_PIECE_BYTES / sector_bytes };

    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++)
        result = runner_start(&runners[i], &speeds[i], sector_bytes, error);
    for (size_t turn = 0; result == 0 && turn < MAX(LEAST_ROUNDS * count, LEAST_TURNS); turn++) {
        take_turn(&runners[turn % count], bench, false);
        take_turn(&runners[turn % count], bench, true);
    }
    for (size_t i = 0; i < count; i++) {
        if (result == 0) {
            speeds[i].encrypt_mb_s = runners[i].bytes[0] / runners[i].seconds[0] / 1e6;
            speeds[i].decrypt_mb_s = runners[i].bytes[1] / runners[i].seconds[1] / 1e6;
        }
        sector_cipher_free(runners[i].cipher);
        secret_free(runners[i].aead_state);
    }
    return result;
}

static struct json_object *json_rate(double mb_s)
{
    char text[32];
    snprintf(text, sizeof text, "%.1f", mb_s);
    return json_object_new_double_s(mb_s, text);
}

static int print_json(const struct cipher_speed *speeds, size_t count, uint32_t sector_bytes,
                      struct error *error)
{
    auto_release(json_object_put) struct json_object *report = json_object_new_object();
    struct json_object *rows = json_add_array(report, "ciphers");
    for (const struct cipher_speed *speed = speeds; speed < speeds + count; speed++) {
        struct json_object *row = json_add_object(rows, NULL);
        json_add_text(row, "name", speed->cipher.name);
        json_add_text(row, "kernel", speed->simd_kernel);
        json_add_number(row, "sector_size", sector_bytes);
        json_add(row, "encrypt_mb_s", json_rate(speed->encrypt_mb_s));
        json_add(row, "decrypt_mb_s", json_rate(speed->decrypt_mb_s));
    }
    return report_json(report, error);
}

/* The slower direction of the named cipher, or 0. */
static double rate_of(const struct cipher_speed *speeds, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(speeds[i].cipher.name, name) == 0)
            return MIN(speeds[i].encrypt_mb_s, speeds[i].decrypt_mb_s);
    return 0;
}

static void print_table(const struct cipher_speed *speeds, size_t count, uint32_t sector_bytes)
{
    double peer = rate_of(speeds, count, PEER);
    report_line("One core, %u-byte sectors, in MB/s. " PEER " is OpenSSL's AES-256-XTS.",
                sector_bytes);
    report_line("%-14s %-11s %8s %8s %10s  %s", "Cipher", "SIMD kernel", "Encrypt", "Decrypt",
                "vs " PEER, "Notes");
    for (const struct cipher_speed *speed = speeds; speed < speeds + count; speed++) {
        const struct cipher_spec *cipher = &speed->cipher;
        report_line("%-14s %-11s %8.0f %8.0f %10.2f%s", cipher->name, speed->simd_kernel,
                    speed->encrypt_mb_s, speed->decrypt_mb_s,
                    rate_of(speed, 1, cipher->name) / peer,
                    cipher->in_dm_crypt ? "  opens in cryptsetup"
                    : cipher->aead      ? "  authenticated"
                                        : "");
    }
    double usual = rate_of(speeds, count, cipher_spec_name_at(0));
    putchar('\n');
    if (peer > usual * WORTH_SWITCHING)
        report_line("Recommended: --cipher " PEER
                    " if the volume stays on this machine, where it is "
                    "%.1f times as fast; adiantum if it may move to one without AES instructions.",
                    peer / usual);
    else
        report_line("Recommended: adiantum, the default. Here it has %.1f times the speed of " PEER
                    ".",
                    usual / peer);
}

static int benchmark(const struct options *options, struct error *error)
{
    struct cipher_speed speeds[MAX_CIPHERS] = { 0 };
    const char *wanted = options->image.encryption.cipher;
    size_t count = 0;
    if (wanted && cipher_spec_parse(&speeds[count++].cipher, wanted, error) < 0)
        return error_as(error, EINVAL);
    const char *name;
    for (size_t i = 0; (name = cipher_spec_name_at(i)) && count < MAX_CIPHERS; i++) {
        /* The table compares any one cipher with the two usual choices. */
        bool is_usual = i == 0 || strcmp(name, PEER) == 0;
        if (!wanted || (is_usual && !options->json && strcmp(name, speeds[0].cipher.name) != 0))
            cipher_spec_parse(&speeds[count++].cipher, name, error);
    }
    uint32_t sector_bytes = options->image.encryption.sector_bytes ?: VOLUME_MAX_SECTOR_BYTES;
    int result = measure(speeds, count, sector_bytes, error);
    if (result == 0 && options->json)
        return print_json(speeds, count, sector_bytes, error);
    if (result == 0)
        print_table(speeds, count, sector_bytes);
    return result;
}

const struct verb verb_benchmark = {
    .name = "benchmark",
    .operands = "",
    .summary = "measure the ciphers on this machine",
    .run = benchmark,
};
