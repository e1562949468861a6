unit_dir = get_option('prefix') / 'lib/systemd/system'
generator_dir = get_option('prefix') / 'lib/systemd/system-generators'
udev_dir = get_option('prefix') / 'lib/udev'

service_sources = files('compose.c', 'generator.c', 'key_program.c', 'scope.c', 'settings.c',
                        'systemctl.c', 'unit_name.c', 'unlock.c')
service_deps = [config_dep, dependency('blkid'), dependency('mount'), dependency('libsystemd'),
                declare_dependency(compile_args: '-DUNIT_DIRECTORY="@0@"'.format(unit_dir))]
