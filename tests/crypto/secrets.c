/* Runs every cipher on secrets from standard input, so that a tool can watch for anything that
 * depends on them:
 *
 *     crypto-secrets run KERNEL     under valgrind, which is told that they are undefined, or under
 *                                   an emulator that logs the instructions
 *     crypto-secrets step KERNEL    for each SECRET_BYTES of the input, single-steps a copy of
 *                                   itself and prints the number of instructions and a checksum of
 *                                   their addresses (x86-64)
 *
 * With a CIPHER after KERNEL, only one 4096-byte sector of that cipher is stepped, both ways, and
 * not the setting of its key, which takes longer.
 *
 * The SIMD kernel "leaky" is a planted fault, to show that the tool would notice. */
#include "crypto/aead.h"
#include "crypto/modes/otr.h"
#include "crypto/wide.h"

#include <err.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#if __has_include(<valgrind/memcheck.h>) && defined(__x86_64__)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_MAKE_MEM_UNDEFINED(address, bytes) 0
#endif

#define MAX_SECTORS 17
#define SECRET_BYTES 16384

/* Tweaks, headers and nonces are public, but nothing depends on them either. */
static struct {
    uint8_t key[CIPHER_KEY_BYTES], tweak[48];
    struct aead_entry entries[MAX_SECTORS];
    uint8_t text[MAX_SECTORS * 512];
} secrets;

static alignas(CIPHER_STATE_ALIGNMENT) uint8_t state[1 << 16];

/* A whole batch and one more; the largest size. */
static const struct aead_run runs[] = { { 0, 512, MAX_SECTORS }, { 0, 4096, 1 } };

/* Short and long, with each kind of last block. Tweaks and headers take turns as well. */
static const size_t message_sizes[] = { 32, 49, 173, 1104 }, tweak_sizes[] = { 32, 0, 17, 48 };

static void exercise_cipher(const struct cipher *cipher, const struct simd_kernel *simd)
{
    uint8_t *text = secrets.text;
    if (cipher_set_key(cipher, simd, state, secrets.key, sizeof secrets.key) < 0)
        errx(1, "%s refuses the key", cipher->name);
    for (size_t i = 0; i < ARRAY_COUNT(runs); i++) {
        struct sector_run run = { 0, 1, UINT64_MAX, runs[i].sector_bytes, runs[i].sector_count };
        cipher_encrypt_sectors(state, text, text, &run);
        cipher_decrypt_sectors(state, text, text, &run);
    }
    for (size_t i = 0; i < ARRAY_COUNT(message_sizes); i++) {
        size_t bytes = message_sizes[i], tweak_bytes = cipher->ops->any_tweak ? tweak_sizes[i] : 32;
        if (cipher_encrypt(state, text, text, bytes, secrets.tweak, tweak_bytes) < 0 ||
            cipher_decrypt(state, text, text, bytes, secrets.tweak, tweak_bytes) < 0)
            errx(1, "%s refuses a message", cipher->name);
    }
}

/* Each text is opened intact. Then its plaintext is, which is a forgery. */
static void exercise_aead(const struct aead *aead, const struct simd_kernel *simd)
{
    uint8_t text[sizeof secrets.text];
    struct aead_entry entries[MAX_SECTORS];
    bool intact[MAX_SECTORS];
    memcpy(entries, secrets.entries, sizeof entries);
    for (size_t i = 0; i < MAX_SECTORS; i++)
        memset(entries[i].nonce + aead->nonce_bytes, 0, AEAD_NONCE_BYTES - aead->nonce_bytes);
    if (aead_set_key(aead, simd, state, secrets.key, aead->key_bytes) < 0)
        errx(1, "%s refuses the key", aead->name);

    for (size_t i = 0; i < ARRAY_COUNT(runs); i++) {
        aead_seal_sectors(state, text, secrets.text, entries, &runs[i]);
        aead_open_sectors(state, text, text, entries, &runs[i], intact);
    }
    aead_open_sectors(state, text, text, entries, &(struct aead_run){ 0, 512, 1 }, intact);

    for (size_t i = 0; i < ARRAY_COUNT(message_sizes); i++) {
        struct aead_message message = { text,          text,           message_sizes[i],
                                        secrets.tweak, tweak_sizes[i], aead->nonce_bytes,
                                        AEAD_TAG_BYTES };
        memcpy(text, secrets.text, message.bytes);
        if (aead_seal(state, &message, entries) < 0)
            errx(1, "%s refuses a message", aead->name);
        aead_open(state, &message, entries);
        aead_open(state, &message, entries);
    }
}

static void exercise_sector(const char *name, const struct simd_kernel *simd, void (*watch)(void))
{
    const struct cipher *cipher = cipher_find(name);
    const struct aead *aead = aead_find(name);
    uint8_t *text = secrets.text;
    if (cipher && cipher_set_key(cipher, simd, state, secrets.key, sizeof secrets.key) == 0) {
        const struct sector_run run = { 0, 1, UINT64_MAX, 4096, 1 };
        watch();
        cipher_encrypt_sectors(state, text, text, &run);
        cipher_decrypt_sectors(state, text, text, &run);
    } else if (aead && aead_set_key(aead, simd, state, secrets.key, aead->key_bytes) == 0) {
        const struct aead_run run = { 0, 4096, 1 };
        struct aead_entry entry = { 0 };
        bool intact;
        memcpy(entry.nonce, secrets.entries[0].nonce, aead->nonce_bytes);
        watch();
        aead_seal_sectors(state, text, text, &entry, &run);
        aead_open_sectors(state, text, text, &entry, &run, &intact);
    } else {
        errx(1, "cannot start a cipher called %s", name);
    }
}

/* Calls watch once, before the part that is to be traced. */
static void exercise(const char *simd_name, const char *cipher_name, void (*watch)(void))
{
    if (strcmp(simd_name, "leaky") == 0) {
        watch();
        for (volatile unsigned i = 0; i < secrets.key[0]; i++)
            continue;
        return;
    }
    const struct simd_kernel *simd = simd_kernel_find(simd_name);
    if (!simd)
        errx(1, "this CPU has no SIMD kernel called %s", simd_name);

    if (cipher_name) {
        exercise_sector(cipher_name, simd, watch);
        return;
    }
    watch();
    /* Ciphers with the same ops differ only in XChaCha's number of rounds. */
    for (size_t i = 0; cipher_at(i); i++)
        if (i == 0 || cipher_at(i)->ops != cipher_at(i - 1)->ops)
            exercise_cipher(cipher_at(i), simd);
    for (size_t i = 0; aead_at(i); i++)
        exercise_aead(aead_at(i), simd);
    exercise_aead(&aead_otr_serial, simd);
}

static void stay_untraced(void)
{
}

#ifdef __x86_64__
static void stop_for_tracer(void)
{
    if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) < 0 || raise(SIGSTOP))
        err(1, "cannot be traced");
}
#endif

static void single_step(const char *simd_name, const char *cipher_name)
{
#ifdef __x86_64__
    pid_t child = fork();
    if (child < 0)
        err(1, "cannot fork");
    if (child == 0) {
        exercise(simd_name, cipher_name, stop_for_tracer);
        _exit(0);
    }

    uint64_t count = 0, checksum = 0;
    int status = -1;
    while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
        struct user_regs_struct registers;
        if (count++ && WSTOPSIG(status) != SIGTRAP)
            errx(1, "the traced process got signal %d", WSTOPSIG(status));
        if (ptrace(PTRACE_GETREGS, child, NULL, &registers) < 0 ||
            ptrace(PTRACE_SINGLESTEP, child, NULL, NULL) < 0)
            err(1, "cannot trace");
        checksum = (checksum ^ registers.rip) * 0x100000001b3;
    }
    if (status != 0)
        errx(1, "the traced process failed");
    printf("%" PRIu64 " %" PRIx64 "\n", count, checksum);
#else
    (void)cipher_name;
    errx(1, "cannot single-step %s on this architecture", simd_name);
#endif
}

static bool read_secrets(off_t index)
{
    _Static_assert(sizeof secrets <= SECRET_BYTES, "the secrets must not overlap");
    ssize_t bytes = pread(STDIN_FILENO, &secrets, sizeof secrets, index * SECRET_BYTES);
    (void)VALGRIND_MAKE_MEM_UNDEFINED(&secrets, sizeof secrets);
    return bytes == (ssize_t)sizeof secrets;
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 4)
        errx(1, "usage: crypto-secrets run|step KERNEL [CIPHER] < FILE");
    if (!read_secrets(0))
        errx(1, "standard input must be a file of %d bytes or more", SECRET_BYTES);

    if (strcmp(argv[1], "step") != 0) {
        exercise(argv[2], argv[3], stay_untraced);
        return 0;
    }
    /* Copies of one process have the same addresses, on which libc's string functions branch. The
     * plain run binds those functions, so that no copy has to. */
    exercise(argv[2], argv[3], stay_untraced);
    for (off_t index = 0; read_secrets(index); index++)
        single_step(argv[2], argv[3]);
    return 0;
}
