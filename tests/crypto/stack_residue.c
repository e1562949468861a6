/* For each SIMD kernel and cipher, count the words of the expanded key that the sector calls leave
 * on the stack. */
#include "crypto/aead.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum {
    SECTORS = 3,
    STATE_WORDS = 32 * 1024
};

static _Alignas(CIPHER_STATE_ALIGNMENT) uint32_t states[2][STATE_WORDS], stack[8 * 1024];
static uint8_t data[SECTORS * 4096];
static const struct cipher *cipher;
static const struct aead *aead;

static void use_key(void)
{
    for (size_t count = 1; count <= SECTORS; count += 2) {
        struct aead_entry entries[SECTORS] = { 0 };
        bool intact[SECTORS];
        if (cipher) {
            struct sector_run run = { 1, 1, UINT64_MAX, 4096, count };
            cipher_encrypt_sectors(states[0], data, data, &run);
            cipher_decrypt_sectors(states[0], data, data, &run);
        } else {
            struct aead_run run = { 1, 4096, count };
            aead_seal_sectors(states[0], data, data, entries, &run);
            aead_open_sectors(states[0], data, data, entries, &run, intact);
        }
    }
}

/* A word is secret if it changes with the key. Small ones, and halves of pointers, would match by
 * chance. */
static size_t secret_words_on_stack(size_t state_bytes)
{
    size_t found = 0;
    for (size_t i = 0; i < state_bytes / 4; i++)
        if (states[0][i] != states[1][i] && states[0][i] >> 20)
            found += memmem(stack, sizeof stack, &states[0][i], 4) != NULL;
    return found;
}

static void check(const struct simd_kernel *simd)
{
    for (int i = 1; i >= 0; i--) {
        uint8_t key[CIPHER_KEY_BYTES];
        for (size_t at = 0; at < sizeof key; at++)
            key[at] = (uint8_t)random();
        memset(states[0], 0, sizeof states[0]);
        if (cipher ? cipher_set_key(cipher, simd, states[0], key, sizeof key)
                   : aead_set_key(aead, simd, states[0], key, aead->key_bytes))
            abort();
        memmove(states[i], states[0], sizeof states[0]);
    }
    ucontext_t caller, callee;
    memset(stack, 0, sizeof stack);
    getcontext(&callee);
    callee.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof stack };
    callee.uc_link = &caller;
    makecontext(&callee, use_key, 0);
    swapcontext(&caller, &callee);
    printf("%s %s %zu\n", simd->name, cipher ? cipher->name : aead->name,
           secret_words_on_stack(cipher ? cipher->state_bytes : aead->state_bytes));
}

int main(void)
{
    for (size_t k = 0; simd_kernel_at(k + 1); k++) {
        for (size_t i = 0; (cipher = cipher_at(i)); i++)
            check(simd_kernel_at(k));
        for (size_t i = 0; (aead = aead_at(i)); i++)
            check(simd_kernel_at(k));
    }
    return EXIT_SUCCESS;
}
