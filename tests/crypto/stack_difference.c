/* stack_difference KERNEL [vhash]
 *
 * Run each HBSH operation, or else VHASH, twice, with other keys and data, and count the words on
 * the stack that differ afterwards. Unlike a search for the key, this also finds what was derived
 * from it. Each line has an operation, the most words that it left, and how many bytes deep the
 * deepest lay. */
#include "crypto/adiantum/hbsh.h"
#include "crypto/adiantum/poly1305.h"
#include "crypto/bytes.h"
#include "crypto/mode_ops.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

enum {
    MESSAGES = 5,
    MAX_MESSAGE_BYTES = 4080,
    STACK_WORDS = 4096
};

/* A tweak alone; two sizes of sector; an end within an NH chunk and a ChaCha block; an odd end. */
static const size_t message_sizes[] = { 0, 496, MAX_MESSAGE_BYTES, 2096, 173 };
static const size_t message_counts[] = { 1, 2, MESSAGES };

static const struct hbsh_ops *ops;
static const struct mode_ops *modes;
static struct vhash_key vhash_key;
static struct u128 vhash_sums[2];
static struct xchacha_key stream_key;
static struct nhpoly1305_key hash_key;
static struct spans messages;
static uint8_t digests[MESSAGES][16];
static alignas(4) uint8_t data[MESSAGES * MAX_MESSAGE_BYTES + 1];
static alignas(64) uint32_t stack[STACK_WORDS];

static void run_poly1305(void)
{
    static const uint8_t prefixes[MESSAGES][48];
    ops->poly1305(&hash_key.poly1305, prefixes, &messages, digests);
}

static void run_nhpoly1305(void)
{
    ops->nhpoly1305(&hash_key, &messages, digests);
}

static void run_xchacha(void)
{
    static const uint8_t nonces[MESSAGES][16];
    ops->xchacha_xor(&stream_key, nonces, &messages);
}

static void run_both(void)
{
    static const uint8_t nonces[MESSAGES][16];
    ops->xchacha_xor_nhpoly1305(&stream_key, nonces, &hash_key, &messages, digests);
}

static void run_vhash(void)
{
    modes->vhash(&vhash_key, messages.in, messages.bytes / VHASH_BLOCK_BYTES, vhash_sums);
}

static void change_secrets(void)
{
    uint32_t state = random();
    for (size_t i = 0; i < messages.count * messages.bytes + 1; i++) {
        state = state * 1664525 + 1;
        data[i] = state >> 24;
    }
    for (size_t i = 0; i < ARRAY_COUNT(stream_key.words); i++)
        stream_key.words[i] = random();
    stream_key.rounds = 12;
    for (size_t i = 0; i < NH_KEY_WORDS; i++)
        hash_key.nh[i] = random();
    memcpy(&vhash_key, hash_key.nh, sizeof vhash_key);
    poly1305_set_key(&hash_key.poly1305, (const uint8_t *)hash_key.nh);
    ops->prepare_poly1305(&hash_key.poly1305);
    if (ops->prepare_nh)
        ops->prepare_nh(&hash_key);
}

/* Both runs start from the same registers, which the operation may save on the stack. */
static void run_on_stack(const ucontext_t *start, void (*operation)(void), size_t top_bytes)
{
    static ucontext_t caller, callee;
    change_secrets();
    memset(stack, 0, sizeof stack);
    callee = *start;
    callee.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = top_bytes };
    callee.uc_link = &caller;
    makecontext(&callee, operation, 0);
    swapcontext(&caller, &callee);
}

struct residue {
    size_t words, depth_bytes;
};

static void compare_runs(void (*operation)(void), size_t top_bytes, struct residue *worst)
{
    static uint32_t first[STACK_WORDS];
    static ucontext_t start;
    getcontext(&start);
    run_on_stack(&start, operation, top_bytes);
    memcpy(first, stack, sizeof stack);
    run_on_stack(&start, operation, top_bytes);

    size_t words = 0;
    for (size_t i = 0; i < STACK_WORDS; i++) {
        if (first[i] == stack[i])
            continue;
        if (++words > worst->words)
            worst->words = words;
        if (top_bytes - 4 * i > worst->depth_bytes)
            worst->depth_bytes = top_bytes - 4 * i;
    }
}

/* The operation takes multiples of unit_bytes. Frames that hold vectors are padded, by an amount
 * that depends on where the stack starts. */
static void check(const char *name, void (*operation)(void), size_t unit_bytes)
{
    struct residue worst = { 0 };
    for (size_t size = 0; size < ARRAY_COUNT(message_sizes); size++) {
        const size_t bytes = message_sizes[size] / unit_bytes * unit_bytes;
        for (size_t count = 0; count < ARRAY_COUNT(message_counts); count++) {
            for (size_t skew = 0; skew < 2; skew++) {
                uint8_t *text = data + skew;
                messages = (struct spans){ text, text, bytes, bytes, message_counts[count] };
                for (size_t lower = 0; lower < 64; lower += 16)
                    compare_runs(operation, sizeof stack - lower, &worst);
            }
        }
    }
    printf("%s %zu %zu\n", name, worst.words, worst.depth_bytes);
}

int main(int argc, char **argv)
{
    const struct simd_kernel *simd = argc >= 2 ? simd_kernel_find(argv[1]) : NULL;
    if (!simd || !simd->hbsh)
        errx(1, "the first argument must be a SIMD kernel of this CPU, other than portable");
    ops = simd->hbsh;
    modes = simd->modes;
    if (argc > 2) {
        check("vhash", run_vhash, VHASH_BLOCK_BYTES);
        return EXIT_SUCCESS;
    }
    check("poly1305", run_poly1305, 1);
    check("nhpoly1305", run_nhpoly1305, 16);
    check("xchacha", run_xchacha, 1);
    if (ops->xchacha_xor_nhpoly1305)
        check("both", run_both, 16);
    return EXIT_SUCCESS;
}
