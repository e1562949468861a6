ssse3 = ['-mssse3']
avx2 = ['-mavx2', '-mbmi2']
avx512 = avx2 + ['-mavx512f', '-mavx512vl', '-mavx512bw', '-mavx512ifma']
aesni = ['-maes', '-mpclmul']
vaes = aesni + ['-mvaes', '-mvpclmulqdq']

plain_sources = files('chacha.c', 'nh.c', 'nh64.c', 'poly1305.c')
fused_sources = files('chacha_nh.c')
permute_sources = files('aes_permute.c')
aes_sources = files('aes_hardware.c', 'carryless.c', 'ctr.c', 'otr.c')

# gcc's own vectorizer packs pairs of words into vectors on their way to memory, which stalls.
x86_args = crypto_args + ['-fno-tree-vectorize']
# Tracking variables through the unrolled loops takes longer than compiling them.
x86_args += get_option('debug') ? ['-g1'] : []
x86_args += get_option('b_sanitize') == 'none' ? [] : ['-O1', '-DSANITIZED']

# The suffix of the exported names, the bytes in a vector, the flags and the files; see vector.h.
x86_builds = [
    ['ssse3', 16, ssse3, plain_sources + permute_sources],
    ['ssse3', 16, ssse3 + aesni, aes_sources],
    ['avx2', 32, avx2, plain_sources + fused_sources + permute_sources],
    ['avx2', 16, avx2 + aesni, aes_sources],
    ['vaes', 32, avx2 + vaes, aes_sources],
    ['avx512', 64, avx512 + vaes, plain_sources + fused_sources + aes_sources],
    ['avx512vl', 32, avx512, files('chacha.c', 'nh64.c')],
]

foreach row : x86_builds
    simd_libs += static_library(
        'x86-@0@-@1@'.format(row[0], simd_libs.length()), row[3],
        c_args: x86_args + row[2] + ['-DVARIANT=' + row[0], '-DVECTOR_BYTES=@0@'.format(row[1])],
        include_directories: root_include)
endforeach

simd_libs += static_library('x86-simd', files('simd_kernels.c', 'aes_permute_tables.c'),
                            c_args: crypto_args, include_directories: root_include)
