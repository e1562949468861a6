/* Entering and leaving a function that uses every register. */
#include "crypto/neon/asm.inc"

#define SAVED_BYTES 36 /* between the frame and the fifth argument */

.macro enter
    push {r4-r11, lr}
.endm

/* The next function may push these, if only to align its stack, so no secret stays in them. */
.macro clear_scratch
    .irp register, r0, r1, r2, r3
    mov \register, #0
    .endr
.endm

.macro leave
    pop {r4-r11, pc}
.endm
