project('nbdcrypt', 'c', version: '0.1.0', license: 'MIT', meson_version: '>=1.0',
        default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized',
                          'b_pie=true'])

cc = meson.get_compiler('c')
root_include = include_directories('.')
add_project_arguments(
    '-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64',
    '-DNBDCRYPT_VERSION="@0@"'.format(meson.project_version()),
    '-Wshadow', '-Wvla', '-Wformat=2', '-Wmissing-prototypes', '-Wstrict-prototypes',
    '-fvisibility=hidden', '-fno-strict-aliasing',
    language: 'c')

subdir('crypto')

if not get_option('crypto_only')
    hardening = ['-fstack-protector-strong']
    private_dir = get_option('libdir') / 'nbdcrypt'
    threads = dependency('threads')
    argon2 = dependency('libargon2')
    ext2fs = dependency('ext2fs')
    gcrypt = dependency('libgcrypt')
    json_c = dependency('json-c')
    nettle = dependency('nettle')
    openssl = dependency('libcrypto')
    sodium = dependency('libsodium')
    uring = dependency('liburing')

    subdir('base')
    subdir('io')
    subdir('volume')
    subdir('plugin')
    subdir('bridge')
    subdir('mend')
    subdir('config')
    subdir('daemon')
    command = executable('nbdcrypt', daemon_sources, c_args: daemon_args,
                         dependencies: daemon_deps, install: true)
    # mount(8) looks for its helpers in /sbin alone.
    is_local = get_option('prefix') == '/usr/local'
    foreach name : ['mount.nbdcrypt', 'umount.nbdcrypt']
        install_symlink(name, install_dir: is_local ? '/sbin' : get_option('sbindir'),
                        pointing_to: get_option('prefix') / get_option('bindir') / 'nbdcrypt')
    endforeach
    alias_target('product', command, modules, bridge, mend)
    subdir('systemd')
    subdir('docs/man')
    install_subdir('bench/fio', install_dir: get_option('datadir') / 'nbdcrypt')
endif

if get_option('tests')
    subdir('tests')
    subdir('bench')
endif
