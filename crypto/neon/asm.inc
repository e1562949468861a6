/* Function framing for the assembly files. */

.macro function name
    .text
    .balign 16
    .global \name
    .hidden \name
    .type \name, %function
\name:
#ifdef __ARM_FEATURE_BTI_DEFAULT
    bti c
#endif
.endm

.macro end_function name
    .size \name, . - \name
.endm

    .section .note.GNU-stack, "", %progbits

#ifdef __ARM_FEATURE_BTI_DEFAULT
/* One object without this note would switch branch protection off for the whole program. These
 * functions are leaves that keep the return address in its register, so there is none to sign. */
    .section .note.gnu.property, "a"
    .balign 8
    .long 4, 16, 5 /* sizes of name and data; NT_GNU_PROPERTY_TYPE_0 */
    .asciz "GNU"
    .long 0xc0000000, 4, 3, 0 /* GNU_PROPERTY_AARCH64_FEATURE_1_AND: BTI and PAC */
#endif

#ifdef __arm__
    .syntax unified
#ifdef __ARM_NEON
    .arch armv7-a
    .fpu neon
#else
    .arch armv6
#endif
    .arm
#endif
