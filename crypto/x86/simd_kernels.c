/* The SIMD kernels for x86-64, and what each needs of the CPU. */
#include "crypto/simd_kernel.h"
#include "crypto/x86/variants.h"

#include <cpuid.h>

/* The compiler's check also asks the operating system whether it saves the wide registers. */
#define HAS(feature) __builtin_cpu_supports(feature)

static bool has_ssse3(void)
{
    return HAS("ssse3");
}

static bool has_aesni(void)
{
    return has_ssse3() && HAS("aes") && HAS("pclmul");
}

static bool has_avx2(void)
{
    return has_ssse3() && HAS("avx2") && HAS("bmi2");
}

static bool has_avx2_aesni(void)
{
    return has_avx2() && has_aesni();
}

/* Zen 3, Alder Lake and later. */
static bool has_avx2_vaes(void)
{
    unsigned eax, ebx, ecx, edx;
    return has_avx2_aesni() && HAS("vpclmulqdq") &&
           __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ecx & bit_VAES;
}

/* Ice Lake, Zen 4 and later. Earlier AVX-512 CPUs, which slow down to run it, get AVX2. */
static bool has_avx512(void)
{
    return has_avx2_vaes() && HAS("avx512f") && HAS("avx512vl") && HAS("avx512bw") &&
           HAS("avx512ifma");
}

#define HBSH_OPS(variant)                                                                          \
    .prepare_poly1305 = x86_prepare_poly1305_##variant, .prepare_nh = x86_prepare_nh_##variant,    \
    .poly1305 = x86_poly1305_##variant, .nhpoly1305 = x86_nhpoly1305_##variant,                    \
    .xchacha_xor = x86_xchacha_xor_##variant

static const struct hbsh_ops hbsh_ssse3 = { HBSH_OPS(ssse3) };
static const struct hbsh_ops hbsh_avx2 = { HBSH_OPS(avx2) };

/* Fusing costs spills, and is known to pay only on cores as wide as those that have VAES. */
static const struct hbsh_ops hbsh_vaes = {
    HBSH_OPS(avx2),
    .xchacha_xor_nhpoly1305 = x86_xchacha_xor_nhpoly1305_avx2,
};
static const struct hbsh_ops hbsh_avx512 = {
    HBSH_OPS(avx512),
    .xchacha_xor_nhpoly1305 = x86_xchacha_xor_nhpoly1305_avx512,
};

#define PLAIN_MODE_OPS(variant) .nh64 = x86_nh64_##variant, .vhash = x86_vhash_##variant

#define AES_MODE_OPS(variant)                                                                      \
    .ctr_add = x86_ctr_add_##variant, .ctr_add_vhash = x86_ctr_add_vhash_##variant,                \
    .ctr_masked = x86_ctr_masked_##variant, .polyhash = x86_polyhash_##variant,                    \
    .clhash = x86_clhash_##variant, .ctr_masked_clhash = x86_ctr_masked_clhash_##variant,          \
    .otr_encrypt = x86_otr_encrypt_##variant, .otr_decrypt = x86_otr_decrypt_##variant

static const struct mode_ops modes_ssse3 = { PLAIN_MODE_OPS(ssse3) };
static const struct mode_ops modes_avx2_noaes = { PLAIN_MODE_OPS(avx2) };
static const struct mode_ops modes_aesni = { PLAIN_MODE_OPS(ssse3), AES_MODE_OPS(ssse3) };
static const struct mode_ops modes_avx2 = { PLAIN_MODE_OPS(avx2), AES_MODE_OPS(avx2) };
static const struct mode_ops modes_vaes = { PLAIN_MODE_OPS(avx2), AES_MODE_OPS(vaes) };
static const struct mode_ops modes_avx512 = {
    .nh64 = x86_nh64_avx512,
    .vhash = x86_vhash_avx512vl,
    AES_MODE_OPS(avx512),
};

const struct simd_kernel simd_kernels[] = {
    { "avx512", has_avx512, true, &hbsh_avx512, &x86_aes_hardware_avx512, &modes_avx512 },
    { "avx2-vaes", has_avx2_vaes, true, &hbsh_vaes, &x86_aes_hardware_vaes, &modes_vaes },
    { "avx2", has_avx2_aesni, true, &hbsh_avx2, &x86_aes_hardware_avx2, &modes_avx2 },
    { "avx2-noaes", has_avx2, false, &hbsh_avx2, &x86_aes_permute_avx2, &modes_avx2_noaes },
    { "aesni", has_aesni, true, &hbsh_ssse3, &x86_aes_hardware_ssse3, &modes_aesni },
    { "ssse3", has_ssse3, false, &hbsh_ssse3, &x86_aes_permute_ssse3, &modes_ssse3 },
    { 0 },
};
