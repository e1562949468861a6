#include "daemon/cipher_speed.h"

#include "base/size.h"
#include "volume/layout.h"
#include "volume/sector_cipher.h"

#include <string.h>
#include <time.h>

#define TURN_S 0.01
#define LEAST_ROUNDS 12
#define LEAST_TURNS 50 /* few ciphers get more rounds */
#define MAX_SECTORS (LAYOUT_PIECE_BYTES / 512)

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

static double cpu_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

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
    double start = cpu_s(), elapsed = 0;
    /* Reading this clock is a system call, so it is read ever more rarely. */
    for (unsigned batch = 1; elapsed < TURN_S; batch += batch / 2 + 1) {
        for (unsigned i = 0; i < batch; i++)
            run_request(runner, bench, decrypting);
        runner->bytes[decrypting] += (double)batch * LAYOUT_PIECE_BYTES;
        elapsed = cpu_s() - start;
    }
    runner->seconds[decrypting] += elapsed;
}

int cipher_speed_measure(struct cipher_speed *speeds, size_t count, uint32_t sector_bytes,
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
