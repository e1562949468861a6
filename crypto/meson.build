crypto_args = ['-O3']
simd_libs = []
if host_machine.cpu_family() == 'x86_64'
    subdir('x86')
elif host_machine.cpu_family() in ['aarch64', 'arm']
    subdir('neon')
endif
if host_machine.cpu_family() == 'arm'
    subdir('armv6')
endif

crypto_sources = files(
    'aead.c', 'cipher.c', 'self_test.c', 'simd_kernel.c',
    'adiantum/encode_encipher.c', 'adiantum/hbsh.c', 'adiantum/nh.c', 'adiantum/poly1305.c',
    'adiantum/xchacha.c',
    'aes/aes.c',
    'modes/carryless.c', 'modes/lrw.c', 'modes/modes.c', 'modes/otr.c', 'modes/piv.c',
    'modes/riv.c', 'modes/tct.c', 'modes/vcv.c', 'modes/vhash.c',
)
crypto_lib = static_library('nbdcrypt-crypto', crypto_sources, c_args: crypto_args,
                            link_whole: simd_libs, include_directories: root_include)
crypto_dep = declare_dependency(link_with: crypto_lib, include_directories: root_include)
