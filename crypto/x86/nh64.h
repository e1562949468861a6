/* NH on 64-bit words, and VHASH's polynomial. x86 multiplies such words only in its integer unit.
 * In C, gcc shares the loads between the passes, runs out of registers, and spills. */
#pragma once

#include "crypto/x86/carry.h"

enum {
    VHASH_UNITS = VHASH_BLOCK_BYTES / 16
};

typedef uint64_t unaligned_word __attribute__((aligned(1)));

/* The same key, for use inside a loop. Otherwise gcc works out the address of every word before the
 * loop, and keeps them on the stack. */
INLINE const struct vhash_key *unhoisted(const struct vhash_key *key)
{
    __asm__ volatile("" : "+r"(key));
    return key;
}

INLINE void nh64_add_block(struct u128 *sum, const uint64_t key[2], const uint8_t block[16])
{
    const unaligned_word *words = (const unaligned_word *)block;
    __asm__ volatile("mov %2, %%rax; add %4, %%rax; mov %3, %%rdx; add %5, %%rdx; mul %%rdx;"
                     "add %%rax, %0; adc %%rdx, %1"
                     : "+r"(sum->low), "+r"(sum->high)
                     : "m"(words[0]), "m"(words[1]), "m"(key[0]), "m"(key[1])
                     : "rax", "rdx", "cc");
}

/* As vhash_step in crypto/modes/vhash.h. Since 2^127 is congruent to 1, the product of the high
 * words and the upper word of the middle products come back doubled. */
INLINE void vhash_absorb(struct u128 *sum, const struct u128 *key, struct u128 nh)
{
    struct u128 middle;
    nh.high &= UINT64_MAX >> 2;
    __asm__("mov %[key_high], %%rax; mulq %[low]; mov %%rax, %2; mov %%rdx, %3;"
            "mov %[key_low], %%rax; mulq %[low]; add %%rax, %0; adc %%rdx, %1;"
            "mov %[key_low], %%rax; mulq %[high]; add %%rax, %2; adc %%rdx, %3;"
            "mov %[key_high], %%rax; add %%rax, %%rax; mulq %[high]; add %%rax, %0; adc %%rdx, %1;"
            "add %2, %1; adc $0, %3; btr $63, %1; lea (%3,%3), %3; adc %3, %0; adc $0, %1"
            : "+&r"(nh.low), "+&r"(nh.high), "=&r"(middle.low), "=&r"(middle.high)
            : [low] "rm"(sum->low), [high] "rm"(sum->high), [key_low] "m"(key->low),
              [key_high] "m"(key->high)
            : "rax", "rdx", "cc");
    *sum = nh;
}
