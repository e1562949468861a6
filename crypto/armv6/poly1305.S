/* Poly1305 for ARMv6, in limbs of 32 bits. Clamping keeps every factor below 2^29, so a column of
 * products and the carry into it fit in 64 bits. The factors come in their order of use. */
#include "crypto/armv6/asm.inc"

factors .req r12
blocks .req lr

/* The sum is in r0-r4, where r4 is at most 4 between blocks. The product grows in r5-r9. */
#define END 4
#define TOP_BIT 8

/* low and high += each limb times the next factor. */
.macro column low, high, limbs:vararg
    mov \high, #0
    .irp limb, \limbs
    .if .Lused % 2 == 0
    ldrd r10, r11, [factors, #4 * .Lused]
    umlal \low, \high, \limb, r10
    .else
    umlal \low, \high, \limb, r11
    .endif
    .set .Lused, .Lused + 1
    .endr
.endm

function poly1305_blocks_armv6
    enter
    ldr r4, [sp, #SAVED_BYTES]
    add r3, r2, r3, lsl #4
    push {r1, r3, r4}
    mov factors, r0
    mov blocks, r2
    ldm r1, {r0-r4}

    /* Unlike ldm, ldr takes any alignment. */
1:  .irp word, r5, r6, r7, r8
    ldr \word, [blocks], #4
    .endr
    ldr r9, [sp, #TOP_BIT]
    adds r0, r0, r5
    adcs r1, r1, r6
    adcs r2, r2, r7
    adcs r3, r3, r8
    adc r4, r4, r9

    .set .Lused, 0
    mov r5, #0
    column r5, r6, r0, r1, r2, r3
    column r6, r7, r0, r1, r2, r3, r4
    column r7, r8, r0, r1, r2, r3, r4
    column r8, r9, r0, r1, r2, r3, r4
    mla r9, r4, r11, r9

    /* What lies above 2^130 comes back five times. */
    ldr r11, [sp, #END]
    bic r10, r9, #3
    and r4, r9, #3
    add r10, r10, r9, lsr #2
    adds r0, r5, r10
    adcs r1, r6, #0
    adcs r2, r7, #0
    adcs r3, r8, #0
    adc r4, r4, #0
    cmp blocks, r11
    bne 1b

    pop {r5-r7}
    stm r5, {r0-r4}
    clear_scratch
    leave
end_function poly1305_blocks_armv6

/* The sum is below twice the prime. It reaches the prime if adding 5 carries into 2^130, and modulo
 * 2^128 subtracting the prime is adding 5. */
function poly1305_finish_armv6
    enter
    ldm r0, {r4-r8}
    adds r9, r4, #5
    .irp limb, r5, r6, r7
    adcs r9, \limb, #0
    .endr
    adc r8, r8, #0
    lsr r8, r8, #2
    add r8, r8, r8, lsl #2
    adds r4, r4, r8
    .irp limb, r5, r6, r7
    adcs \limb, \limb, #0
    .endr
    .irp limb, r4, r5, r6, r7
    str \limb, [r1], #4
    .endr
    leave
end_function poly1305_finish_armv6
