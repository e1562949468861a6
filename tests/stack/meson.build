executable('deny-uring', files('deny_uring.c'), override_options: ['b_sanitize=none'])
shared_module('faults', files('faults.c'), name_prefix: '', override_options: ['b_sanitize=none'],
              dependencies: [uring.partial_dependency(compile_args: true), dependency('dl')])
shared_module('start-early', files('start_early.c'), name_prefix: '', link_args: '-Wl,-z,initfirst',
              override_options: ['b_sanitize=none'])
executable('overlap', files('overlap.c'), dependencies: io_dep)
