neon_sources = files(
    'aes_lookup.c', 'aes_sliced.c', 'hbsh.c', 'modes_neon.c', 'nh64.c', 'poly1305.c', 'xchacha.c',
)
armv8_sources = files('aes_armv8.c', 'modes_armv8.c')

if host_machine.cpu_family() == 'aarch64'
    neon_sources += files('chacha_aarch64.S', 'nh_aarch64.S')
    neon_args = []
    armv8_args = ['-march=armv8-a+crypto']
else
    # Debian's armhf has no NEON in its baseline, and Raspberry Pi OS's is ARMv6.
    neon_sources += files('chacha_armv7.S', 'nh_armv7.S')
    neon_args = ['-march=armv7-a', '-mfpu=neon']
    armv8_args = ['-march=armv8-a', '-mfpu=crypto-neon-fp-armv8']
    if cc.get_define('__SOFTFP__') != ''
        neon_args += '-mfloat-abi=softfp'
        armv8_args += '-mfloat-abi=softfp'
    endif
endif

foreach name, part : {
    'arm-simd': [files('simd_kernels.c'), []],
    'neon': [neon_sources, neon_args],
    'armv8': [armv8_sources, armv8_args],
}
    simd_libs += static_library(name, part[0], c_args: crypto_args + part[1],
                                include_directories: root_include)
endforeach
