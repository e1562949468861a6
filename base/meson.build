base_sources = files('crew.c', 'error.c', 'fd.c', 'file_id.c', 'key_file.c', 'memory.c', 'path.c',
                     'pool.c', 'proc.c', 'progress.c', 'secret.c', 'size.c', 'text.c')
base_lib = static_library('base', base_sources, c_args: hardening, dependencies: sodium,
                          include_directories: root_include)
base_dep = declare_dependency(link_with: base_lib, include_directories: root_include)
