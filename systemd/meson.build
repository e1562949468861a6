generator_dir = get_option('prefix') / 'lib/systemd/system-generators'
udev_dir = get_option('prefix') / 'lib/udev'

paths = {'bindir': get_option('prefix') / get_option('bindir')}

foreach unit : ['nbdcrypt@.service', 'nbdcrypt-sleep.service']
    configure_file(input: unit + '.in', output: '@BASENAME@', configuration: paths,
                   install_dir: unit_dir)
endforeach
install_data('nbdcrypt-open@.target', install_dir: unit_dir)
install_symlink('nbdcrypt-sleep.service', pointing_to: '../nbdcrypt-sleep.service',
                install_dir: unit_dir / 'sleep.target.wants')

configure_file(input: 'nbdcrypt-generator.in', output: '@BASENAME@', configuration: paths,
               install_dir: generator_dir, install_mode: 'rwxr-xr-x')
configure_file(input: '90-nbdcrypt.rules.in', output: '@BASENAME@', configuration: paths,
               install_dir: udev_dir / 'rules.d')
install_data('fuse-mounts.conf', install_dir: unit_dir / 'run-nbdcrypt-.mount.d')
