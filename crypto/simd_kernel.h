/* A SIMD kernel is the code for the ciphers' inner loops on one kind of CPU. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Every SIMD kernel gives the same results in constant time. Its functions take batches, accept any
 * alignment of data, and never allocate, lock or log. Where a table is null, the portable one
 * serves. */
struct simd_kernel {
    const char *name;
    bool (*usable)(void); /* checks the CPU and the operating system */
    bool hardware_aes;
    const struct hbsh_ops *hbsh;
    const struct aes_ops *aes;
    const struct mode_ops *modes;
};

/* This architecture's SIMD kernels, fastest first, ending in a row without a name. */
extern const struct simd_kernel simd_kernels[];

/* The SIMD kernels that this CPU can run, fastest first and "portable" last; then NULL. */
const struct simd_kernel *simd_kernel_at(size_t index);

/* The usable SIMD kernel of that name, or NULL. */
const struct simd_kernel *simd_kernel_find(const char *name);

/* The usable SIMD kernel that NBDCRYPT_KERNEL names, or else the fastest. */
const struct simd_kernel *simd_kernel_best(void);
