io_sources = files('aligned_store.c', 'call_store.c', 'file_store.c', 'holder.c', 'lock.c',
                   'overlap_store.c', 'read_ahead.c', 'ring.c', 'window_store.c', 'write_order.c')
io_deps = [base_dep, uring, threads]
io_lib = static_library('io', io_sources, c_args: hardening, dependencies: io_deps)
io_dep = declare_dependency(link_with: io_lib, dependencies: io_deps)
