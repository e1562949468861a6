/* The one file here that is built for the baseline CPU, which may lack NEON. */
#include "crypto/neon/tables.h"
#include "crypto/simd_kernel.h"

#include <asm/hwcap.h>
#include <sys/auxv.h>

/* The SIMD kernels load little-endian words as they lie. */
static bool has_all(unsigned long type, unsigned long capabilities)
{
    return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ &&
           (getauxval(type) & capabilities) == capabilities;
}

#ifdef __aarch64__
static bool has_neon(void)
{
    return has_all(AT_HWCAP, HWCAP_ASIMD);
}

static bool has_aes(void)
{
    return has_all(AT_HWCAP, HWCAP_ASIMD | HWCAP_AES | HWCAP_PMULL);
}
#else
static bool has_neon(void)
{
    return has_all(AT_HWCAP, HWCAP_NEON);
}

static bool has_aes(void)
{
    return has_neon() && has_all(AT_HWCAP2, HWCAP2_AES | HWCAP2_PMULL);
}

/* A build for ARMv5 can meet a CPU that loads no unaligned words. Linux calls that one "v5l". */
static bool has_armv6(void)
{
    const char *platform =
        (const char *)getauxval(AT_PLATFORM); // NOLINT(performance-no-int-to-ptr)
    return platform && platform[0] == 'v' && platform[1] >= '6' && platform[2] == 'l';
}
#endif

const struct simd_kernel simd_kernels[] = {
    {
        .name = "neon-aes",
        .usable = has_aes,
        .hardware_aes = true,
        .hbsh = &hbsh_ops_neon,
        .aes = &aes_ops_armv8,
        .modes = &mode_ops_armv8,
    },
    {
        .name = "neon",
        .usable = has_neon,
        .hbsh = &hbsh_ops_neon,
        .aes = &aes_ops_neon,
        .modes = &mode_ops_neon,
    },
#ifdef __arm__
    { .name = "armv6", .usable = has_armv6, .hbsh = &hbsh_ops_armv6 },
#endif
    { 0 },
};
