scdoc = find_program('scdoc')
foreach page : ['nbdcrypt.1', 'nbdkit-crypt-filter.1', 'nbdkit-uring-plugin.1', 'nbdcrypt.conf.5',
                'mount.nbdcrypt.8']
    custom_target(page, input: page + '.scd', output: page, command: scdoc, feed: true,
                  capture: true, install: true,
                  install_dir: get_option('mandir') / 'man' + page.split('.')[-1])
endforeach
install_symlink('umount.nbdcrypt.8', pointing_to: 'mount.nbdcrypt.8',
                install_dir: get_option('mandir') / 'man8')
