#include "crypto/simd_kernel.h"

#include <stdlib.h>
#include <string.h>

#if !defined(__x86_64__) && !defined(__aarch64__) && !defined(__arm__)
const struct simd_kernel simd_kernels[] = { { 0 } };
#endif

static const struct simd_kernel portable = { .name = "portable" };

const struct simd_kernel *simd_kernel_at(size_t index)
{
    for (const struct simd_kernel *simd = simd_kernels; simd->name; simd++)
        if (simd->usable() && index-- == 0)
            return simd;
    return index == 0 ? &portable : NULL;
}

const struct simd_kernel *simd_kernel_find(const char *name)
{
    const struct simd_kernel *simd;
    for (size_t i = 0; (simd = simd_kernel_at(i)); i++)
        if (strcmp(simd->name, name) == 0)
            break;
    return simd;
}

const struct simd_kernel *simd_kernel_best(void)
{
    const char *name = secure_getenv("NBDCRYPT_KERNEL");
    const struct simd_kernel *forced = name ? simd_kernel_find(name) : NULL;
    return forced ? forced : simd_kernel_at(0);
}
