daemon_sources = files(
    'arguments.c', 'main.c',
    'attach/background.c', 'attach/closing.c', 'attach/control.c', 'attach/idle.c', 'attach/loop.c',
    'attach/record.c', 'attach/registry.c', 'attach/supervisor.c', 'attach/vacancy.c',
    'files/channel.c', 'files/destination.c', 'files/inode.c', 'files/leaf.c', 'files/seen.c',
    'files/source.c', 'files/staging.c', 'files/unpack.c', 'files/walk.c',
    'image/address.c', 'image/around.c', 'image/content.c', 'image/content_sample.c',
    'image/copy.c', 'image/image.c', 'image/place.c', 'image/probe.c', 'image/remote_store.c',
    'image/space.c', 'image/steps.c', 'image/wrapping.c',
    'key/program.c', 'key/recovery.c', 'key/sources.c', 'key/token.c', 'key/unlock.c',
    'mount/footprint.c', 'mount/fuse2fs.c', 'mount/holders.c', 'mount/inside.c', 'mount/mount.c',
    'mount/unmount.c', 'mount/utab.c',
    'options/fstab.c', 'options/habits.c', 'options/options.c', 'options/settings.c',
    'route/device.c', 'route/disk.c', 'route/fuse.c', 'route/kernel.c', 'route/partitions.c',
    'route/restart.c', 'route/route.c',
    'server/listener.c', 'server/server.c',
    'service/generator.c', 'service/scope.c', 'service/sleep.c', 'service/systemd.c',
    'service/udev.c',
    'system/foreground.c', 'system/interrupt.c', 'system/launcher.c', 'system/mounts.c',
    'system/new_file.c', 'system/parts.c', 'system/process.c', 'system/report.c',
    'system/terminal.c',
    'verbs/attach.c', 'verbs/benchmark.c', 'verbs/check.c', 'verbs/close.c', 'verbs/convert.c',
    'verbs/decrypt.c', 'verbs/enable.c', 'verbs/encrypt.c', 'verbs/export.c', 'verbs/ext.c',
    'verbs/extract.c', 'verbs/filesystem.c', 'verbs/format.c', 'verbs/fsck.c', 'verbs/grow.c',
    'verbs/header.c', 'verbs/import.c', 'verbs/import_check.c', 'verbs/info.c', 'verbs/key.c',
    'verbs/ls.c', 'verbs/mkfs.c', 'verbs/mount.c', 'verbs/mount_helper.c', 'verbs/open.c',
    'verbs/pairing.c', 'verbs/reencrypt.c', 'verbs/resize.c', 'verbs/serve.c', 'verbs/service.c',
    'verbs/shrink.c', 'verbs/status.c', 'verbs/verify.c')
daemon_deps = [config_dep, io_dep, volume_dep, ext2fs, dependency('blkid'), dependency('libnbd'),
               dependency('libnl-genl-3.0'), dependency('libsystemd'), dependency('mount')]

unit_dir = get_option('prefix') / 'lib/systemd/system'
library_path = get_option('prefix') / get_option('libdir')
libraries_from_bin = run_command(
    'realpath', '--canonicalize-missing', '--no-symlinks',
    '--relative-to=' + get_option('prefix') / get_option('bindir'), library_path, check: true)
daemon_args = hardening + [
    '-DUNIT_DIRECTORY="@0@"'.format(unit_dir),
    '-DLIBRARIES="@0@"'.format(library_path),
    '-DLIBRARIES_FROM_BIN="@0@"'.format(libraries_from_bin.stdout().strip())]

install_data('completion.bash', rename: 'nbdcrypt',
             install_dir: get_option('datadir') / 'bash-completion/completions')
