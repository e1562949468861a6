crypto_args = ['-O3']
simd_libs = []
if host_machine.cpu_family() == 'x86_64'
    subdir('x86')
elif host_machine.cpu_family() in ['aarch64', 'arm']
    subdir('neon')
endif

crypto_sources = files(
    'aead.c', 'aes.c', 'aes_bitsliced.c', 'carryless.c', 'cipher.c', 'ctr.c', 'encode_encipher.c',
    'hbsh.c', 'simd_kernel.c', 'lrw.c', 'modes.c', 'nh.c', 'nh64.c', 'otr.c', 'otr_pairs.c', 'piv.c',
    'poly1305.c', 'riv.c', 'self_test.c', 'tct.c', 'vcv.c', 'vhash.c', 'xchacha.c',
)
crypto_lib = static_library('nbdcrypt-crypto', crypto_sources, c_args: crypto_args,
                            link_whole: simd_libs, include_directories: root_include)
crypto_dep = declare_dependency(link_with: crypto_lib, include_directories: root_include)
