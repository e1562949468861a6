base_lib = static_library('base', files('error.c', 'size.c', 'text.c', 'fd.c', 'file_id.c', 'pool.c'),
                          c_args: hardening, include_directories: root_include)
base_dep = declare_dependency(link_with: base_lib, include_directories: root_include)
