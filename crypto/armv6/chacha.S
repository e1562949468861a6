/* ChaCha for ARMv6, one block at a time.
 *
 * No rotation is ever an instruction: rows 1 and 3 stay unrotated in their registers, and whatever
 * reads them rotates its operand. Two quarter rounds alternate, because an ARM11 wants a rotated
 * operand a cycle early. They need only two words of row 2; the other two wait on the stack.
 *
 *     row 0: r0-r3     row 1: r4-r7     half of row 2: r8, r9     row 3: r10-r12, lr
 *
 * In the first round only column 0 sees the counter, so the others are computed once a call. */
#include "crypto/armv6/asm.inc"

/* The rotations to the right that rows 1 and 3 are owed after a round. */
#define ROW_1_OWED 25
#define ROW_3_OWED 24

#define STATE_COUNTER 48

/* The frame. It starts with the head start: every register, with columns 1 to 3 a round ahead. */
#define HEAD_COUNTER 40
#define HEAD_10_11 56
#define WORDS_8_9 64
#define WORDS_10_11 72
#define END 80
#define STATE 84
#define ROUNDS 88
#define OUT 92
#define IN 96
#define FRAME_BYTES 100
#define SET_ASIDE_BYTES 24 /* below the frame, while the first half of a block is written */
#define WIPED_BYTES ((END + SET_ASIDE_BYTES + 15) & ~15) /* all that is below END */

.macro rotated operation, to, first, second, bits
    .ifnb \second
    .if \bits
    \operation \to, \first, \second, ror #\bits
    .else
    \operation \to, \first, \second
    .endif
    .endif
.endm

/* x += y; z ^= x, for one quarter round or two. */
.macro line y_owed, z_owed, x0, y0, z0, x1, y1, z1
    rotated add, \x0, \x0, \y0, \y_owed
    rotated add, \x1, \x1, \y1, \y_owed
    rotated eor, \z0, \x0, \z0, \z_owed
    rotated eor, \z1, \x1, \z1, \z_owed
.endm

.macro quarter_rounds_owing b_owed, d_owed, a0, b0, c0, d0, a1, b1, c1, d1
    line \b_owed, \d_owed, \a0, \b0, \d0, \a1, \b1, \d1
    line 16, \b_owed, \c0, \d0, \b0, \c1, \d1, \b1
    line 20, 16, \a0, \b0, \d0, \a1, \b1, \d1
    line ROW_3_OWED, 20, \c0, \d0, \b0, \c1, \d1, \b1
.endm

.macro quarter_rounds a0, b0, d0, a1, b1, d1
    quarter_rounds_owing ROW_1_OWED, ROW_3_OWED, \a0, \b0, r8, \d0, \a1, \b1, r9, \d1
.endm

.macro exchange park, wake
    strd r8, r9, [sp, #\park]
    ldrd r8, r9, [sp, #\wake]
.endm

.macro diagonal_round
    quarter_rounds r0, r5, lr, r1, r6, r10
    exchange WORDS_10_11, WORDS_8_9
    quarter_rounds r2, r7, r11, r3, r4, r12
.endm

.macro double_rounds count
    .rept \count
    quarter_rounds r0, r4, r10, r1, r5, r11
    exchange WORDS_8_9, WORDS_10_11
    quarter_rounds r2, r6, r12, r3, r7, lr
    diagonal_round
    .endr
.endm

/* Combine a row with the next four words at `from`. */
.macro combine operation, from, owed, w0, w1, w2, w3
    ldm \from!, {r8-r11}
    rotated \operation, \w0, r8, \w0, \owed
    rotated \operation, \w1, r9, \w1, \owed
    rotated \operation, \w2, r10, \w2, \owed
    rotated \operation, \w3, r11, \w3, \owed
.endm

/* Two rows in r0-r7, with the state at lr and the input at r12. The frame is `above` sp. */
.macro write_half owed, above
    combine add, lr, 0, r0, r1, r2, r3
    combine add, lr, \owed, r4, r5, r6, r7
    combine eor, r12, 0, r0, r1, r2, r3
    combine eor, r12, 0, r4, r5, r6, r7
    ldr r8, [sp, #OUT + \above]
    stm r8!, {r0-r7}
    str r8, [sp, #OUT + \above]
.endm

function chacha_xor_armv6
    enter
    ldr r4, [sp, #SAVED_BYTES]
    add r4, r3, r4, lsl #6
    push {r0-r3}
    push {r4}
    sub sp, sp, #END

    mov lr, r0
    ldrd r8, r9, [lr, #40]
    ldm lr!, {r0-r7}
    add lr, lr, #16
    ldm lr, {r10-r12, lr}
    quarter_rounds_owing 0, 0, r2, r6, r8, r12, r3, r7, r9, lr
    strd r8, r9, [sp, #HEAD_10_11]
    ldr r8, [sp, #STATE]
    ldrd r8, r9, [r8, #32]
    quarter_rounds_owing 0, 0, r1, r5, r9, r11
    stm sp, {r0-r12, lr}

    /* No register is left to count rounds, but they leave the flags alone. */
1:  ldr r0, [sp, #ROUNDS]
    cmp r0, #12
    ldm sp, {r0-r12, lr}
    quarter_rounds_owing 0, 0, r0, r4, r8, r10
    exchange WORDS_8_9, HEAD_10_11
    diagonal_round
    double_rounds 3
    blo 2f
    double_rounds 2
    beq 2f
    double_rounds 4

2:  push {r8-r12, lr}
    ldr lr, [sp, #STATE + SET_ASIDE_BYTES]
    ldr r12, [sp, #IN + SET_ASIDE_BYTES]
    write_half ROW_1_OWED, SET_ASIDE_BYTES
    pop {r0, r1, r4-r7}
    ldrd r2, r3, [sp, #WORDS_10_11]
    write_half ROW_3_OWED, 0

    ldr r0, [sp, #HEAD_COUNTER]
    ldr r1, [sp, #END]
    str r12, [sp, #IN]
    add r0, r0, #1
    str r0, [sp, #HEAD_COUNTER]
    str r0, [lr, #STATE_COUNTER - 64]
    cmp r12, r1
    bne 1b

    clear_scratch
    add sp, sp, #END
    .rept WIPED_BYTES / 16
    push {r0-r3}
    .endr
    add sp, sp, #WIPED_BYTES + FRAME_BYTES - END
    leave
end_function chacha_xor_armv6
