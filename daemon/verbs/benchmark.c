#include "base/size.h"
#include "daemon/cipher_speed.h"
#include "daemon/report.h"
#include "daemon/verb.h"

#include <string.h>

#define MAX_CIPHERS 32
#define PEER "aes-xts"
/* Adiantum hides more about a changed sector than XTS does, so XTS must win clearly. */
#define WORTH_SWITCHING 1.2

static struct json_object *json_rate(double mb_s)
{
    char text[32];
    snprintf(text, sizeof text, "%.1f", mb_s);
    return json_object_new_double_s(mb_s, text);
}

static int print_json(const struct cipher_speed *speeds, size_t count, uint32_t sector_bytes,
                      struct error *error)
{
    struct json_object *report = json_object_new_object(), *rows = json_object_new_array();
    for (const struct cipher_speed *speed = speeds; speed < speeds + count; speed++) {
        struct json_object *row = json_object_new_object();
        json_object_object_add(row, "name", report_json_text(speed->cipher.name));
        json_object_object_add(row, "kernel", report_json_text(speed->simd_kernel));
        json_object_object_add(row, "sector_size", json_object_new_int64(sector_bytes));
        json_object_object_add(row, "encrypt_mb_s", json_rate(speed->encrypt_mb_s));
        json_object_object_add(row, "decrypt_mb_s", json_rate(speed->decrypt_mb_s));
        json_object_array_add(rows, row);
    }
    json_object_object_add(report, "ciphers", rows);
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
    report_line("%-14s %-11s %8s %8s %10s  %s", "Cipher", "Kernel", "Encrypt", "Decrypt",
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
    size_t count = 0;
    if (options->cipher && cipher_spec_parse(&speeds[count++].cipher, options->cipher, error) < 0)
        return -EINVAL;
    const char *name;
    for (size_t i = 0; (name = cipher_spec_name_at(i)) && count < MAX_CIPHERS; i++) {
        /* The table compares any one cipher with the two usual choices. */
        bool is_usual = i == 0 || strcmp(name, PEER) == 0;
        if (!options->cipher ||
            (is_usual && !options->json && strcmp(name, speeds[0].cipher.name) != 0))
            cipher_spec_parse(&speeds[count++].cipher, name, error);
    }
    uint32_t sector_bytes = options->sector_bytes ?: VOLUME_MAX_SECTOR_BYTES;
    int result = cipher_speed_measure(speeds, count, sector_bytes, error);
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
    .options = WITH(CIPHER) | WITH(SECTOR_SIZE) | WITH(JSON),
    .run = benchmark,
};
