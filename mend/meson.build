# fuse2fs is not built with a sanitizer, so it could not load a library that is.
mend = shared_module('nbdcrypt-mend', files('mend.c'), name_prefix: '', c_args: hardening,
                     include_directories: root_include,
                     dependencies: [ext2fs, dependency('dl')],
                     override_options: ['b_sanitize=none'],
                     install: true, install_dir: private_dir)
