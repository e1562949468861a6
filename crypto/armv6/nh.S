/* NH for ARMv6. Two passes at a time fill the registers. Pass p of unit i takes key unit i + p, so
 * the key that the second pass loads serves the first pass of the next unit. */
#include "crypto/armv6/asm.inc"

key .req r12
message .req lr

#define UNITS_A_STEP 8
#define UNIT_CODE_BYTES (14 * 4)

/* The sums are in r0-r3, the message in r4-r7 and the key in r8-r11. */
.macro unit
    ldm message!, {r4-r7}
    add r8, r8, r4
    add r10, r10, r6
    add r9, r9, r5
    add r11, r11, r7
    umlal r0, r1, r8, r10
    umlal r0, r1, r9, r11
    ldm key!, {r8-r11}
    add r4, r4, r8
    add r6, r6, r10
    add r5, r5, r9
    add r7, r7, r11
    umlal r2, r3, r4, r6
    umlal r2, r3, r5, r7
.endm

function nh_two_passes_armv6
    add r12, r1, r2, lsl #4
    enter
    push {r3, r12}
    mov key, r0
    mov message, r1
    ldm key!, {r8-r11}

    /* The first step is entered late, so that whole steps remain. */
    rsb r4, r2, #0
    and r4, r4, #UNITS_A_STEP - 1
    mov r5, #UNIT_CODE_BYTES
    adr r6, 1f
    mla r6, r4, r5, r6
    .irp sum, r0, r1, r2, r3
    mov \sum, #0
    .endr
    bx r6

1:  .rept UNITS_A_STEP
    unit
    .endr
    .if . - 1b != UNITS_A_STEP * UNIT_CODE_BYTES
    .error "UNIT_CODE_BYTES is wrong"
    .endif
    ldr r4, [sp, #4]
    cmp message, r4
    bne 1b

    pop {r4, r5}
    stm r4, {r0-r3}
    clear_scratch
    leave
end_function nh_two_passes_armv6
