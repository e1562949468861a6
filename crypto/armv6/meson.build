simd_libs += static_library('armv6', files('chacha.S', 'hbsh.c', 'nh.S', 'poly1305.S'),
                            c_args: crypto_args, include_directories: root_include)
