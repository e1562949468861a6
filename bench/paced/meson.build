executable('paced-disk', files('main.c'), dependencies: [dependency('fuse3'), dependency('threads')])
