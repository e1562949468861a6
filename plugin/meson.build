nbdkit = dependency('nbdkit')
# With the prefix /usr, these are nbdkit's own directories.
module_dir = get_option('libdir') / 'nbdkit'
# nbdkit unloads a module while its workers are still ending, and each frees its ring as it ends.
stay_loaded = ['-Wl,-z,nodelete']

modules = [
    shared_module('nbdkit-uring-plugin', files('uring_plugin.c'), name_prefix: '',
                  c_args: hardening, link_args: stay_loaded, dependencies: [nbdkit, io_dep],
                  install: true, install_dir: module_dir / 'plugins'),
    shared_module('nbdkit-crypt-filter',
                  files('backend_store.c', 'crypt_filter.c', 'request_buffer.c', 'standalone.c',
                        'supervised.c', 'watched_store.c'),
                  name_prefix: '', c_args: hardening, link_args: stay_loaded,
                  dependencies: [nbdkit, io_dep, volume_dep],
                  install: true, install_dir: module_dir / 'filters'),
]
