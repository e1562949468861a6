/* More threads than a library's contexts share one cipher: each must get what one thread alone
 * gets, and no call may allocate. */
#include "tests/auth/dice.h"
#include "tests/auth/rig.h"
#include "volume/sector_cipher.h"

#include <gcrypt.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#define THREAD_COUNT 80
#define ROUNDS 20
#define SECTOR_BYTES 512
#define SECTOR_COUNT 128
#define BYTES (SECTOR_COUNT * SECTOR_BYTES)

static struct sector_cipher *cipher;
static uint8_t plaintext[BYTES], ciphertext[BYTES];
static atomic_ulong allocations;
static pthread_barrier_t start;

static void *counted_malloc(size_t bytes, __attribute__((unused)) const char *file,
                            __attribute__((unused)) int line)
{
    allocations++;
    return malloc(bytes);
}

static void *counted_gcrypt_malloc(size_t bytes)
{
    return counted_malloc(bytes, NULL, 0);
}

static void *work(void *argument)
{
    uint8_t buffer[BYTES + 1], *odd = buffer + 1;
    pthread_barrier_wait(&start);
    for (int round = 0; round < ROUNDS; round++) {
        size_t first = dice_below(argument, SECTOR_COUNT), count = SECTOR_COUNT - first;
        size_t offset = first * SECTOR_BYTES;
        REQUIRE(sector_cipher_encrypt(cipher, odd, plaintext + offset, first, count) == 0 &&
                    memcmp(odd, ciphertext + offset, BYTES - offset) == 0,
                "wrong ciphertext");
        REQUIRE(sector_cipher_decrypt(cipher, odd, odd, first, count) == 0 &&
                    memcmp(odd, plaintext + offset, BYTES - offset) == 0,
                "wrong plaintext");
    }
    return NULL;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2 && CRYPTO_set_mem_functions(counted_malloc, NULL, NULL),
            "usage: sector-cipher-threads CIPHER");
    struct volume_spec spec = { .sector_bytes = SECTOR_BYTES };
    struct error error;
    snprintf(spec.cipher, sizeof spec.cipher, "%s", argv[1]);
    auto_release(secret_free) struct secret *key = secret_random(32);
    REQUIRE(sector_cipher_new(&cipher, &spec, key, &error) == 0, "%s", error.message);
    gcry_set_allocation_handler(counted_gcrypt_malloc, counted_gcrypt_malloc, NULL, NULL, NULL);
    if (strcmp(sector_cipher_simd_kernel(cipher), "libgcrypt") == 0)
        gcry_free(gcry_malloc(1));
    REQUIRE(allocations > 0, "allocations are not being counted");
    allocations = 0;
    dice_fill(&(struct dice){ 0 }, plaintext, sizeof plaintext);
    REQUIRE(sector_cipher_encrypt(cipher, ciphertext, plaintext, 0, SECTOR_COUNT) == 0, "failed");

    pthread_t threads[THREAD_COUNT];
    struct dice dice[THREAD_COUNT];
    pthread_barrier_init(&start, NULL, THREAD_COUNT);
    for (size_t i = 0; i < THREAD_COUNT; i++) {
        dice[i].state = i;
        REQUIRE(pthread_create(&threads[i], NULL, work, &dice[i]) == 0, "cannot start a thread");
    }
    for (size_t i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], NULL);
    REQUIRE(allocations == 0, "the library allocated %lu times", (unsigned long)allocations);
    sector_cipher_free(cipher);
    return 0;
}
