/* Run each HBSH operation of the armv6 kernel under two keys, and count the words on the stack that
 * differ afterwards. Unlike a search for the key, this also finds what was derived from it. */
#include "crypto/adiantum/hbsh.h"
#include "crypto/adiantum/poly1305.h"
#include "crypto/bytes.h"

#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

enum {
    MESSAGES = 2,
    MESSAGE_BYTES = 2096, /* ends within an NH chunk, and within a ChaCha block */
    STACK_WORDS = 2048
};

static const struct hbsh_ops *ops;
static struct xchacha_key stream_key;
static struct nhpoly1305_key hash_key;
static struct spans messages;
static uint8_t digests[MESSAGES][16];
static uint32_t stack[STACK_WORDS];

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

static void change_keys(void)
{
    for (size_t i = 0; i < ARRAY_COUNT(stream_key.words); i++)
        stream_key.words[i] = random();
    stream_key.rounds = 12;
    for (size_t i = 0; i < NH_KEY_WORDS; i++)
        hash_key.nh[i] = random();
    poly1305_set_key(&hash_key.poly1305, (const uint8_t *)hash_key.nh);
    ops->prepare_poly1305(&hash_key.poly1305);
}

/* Both runs start from the same registers, which the operation may save on the stack. */
static void run_on_stack(const ucontext_t *start, void (*operation)(void))
{
    static ucontext_t caller, callee;
    change_keys();
    memset(stack, 0, sizeof stack);
    callee = *start;
    callee.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof stack };
    callee.uc_link = &caller;
    makecontext(&callee, operation, 0);
    swapcontext(&caller, &callee);
}

static void check(const char *name, void (*operation)(void))
{
    static alignas(4) uint8_t data[MESSAGES * MESSAGE_BYTES + 1];
    static uint32_t first[STACK_WORDS];
    ucontext_t start;
    getcontext(&start);

    for (size_t skew = 0; skew < 2; skew++) {
        messages =
            (struct spans){ data + skew, data + skew, MESSAGE_BYTES, MESSAGE_BYTES, MESSAGES };
        run_on_stack(&start, operation);
        memcpy(first, stack, sizeof stack);
        run_on_stack(&start, operation);
        /* A word of the output may pass from memcpy's registers to the stack. It is not key. */
        size_t differing = 0;
        for (size_t i = 0; i < STACK_WORDS; i++)
            differing += first[i] != stack[i] && !memmem(data, sizeof data, &stack[i], 4);
        printf("%s %s %zu\n", name, skew ? "unaligned" : "aligned", differing);
    }
}

int main(void)
{
    const struct simd_kernel *simd = simd_kernel_find("armv6");
    if (!simd)
        return EXIT_FAILURE;
    ops = simd->hbsh;
    check("poly1305", run_poly1305);
    check("nhpoly1305", run_nhpoly1305);
    check("xchacha", run_xchacha);
    check("both", run_both);
    return EXIT_SUCCESS;
}
