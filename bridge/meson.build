bridge = executable('nbdcrypt-bridge', files('ahead.c', 'file.c', 'main.c', 'relay.c'),
                    c_args: hardening,
                    dependencies: [base_dep, dependency('fuse3'), dependency('libnbd')],
                    install: true, install_dir: private_dir)
