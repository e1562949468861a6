subdir('attach')
subdir('completion')
subdir('service')
subdir('verbs')

daemon_sources = attach_sources + service_sources + verb_sources + files(
    'address.c', 'arguments.c', 'cipher_speed.c', 'copy.c',
    'import_check.c', 'interrupt.c', 'new_file.c', 'preview.c',
    'format_plan.c', 'header_lock.c', 'listener.c', 'main.c',
    'nbdkit.c', 'options.c', 'output.c', 'passphrase.c', 'probe.c', 'process.c', 'progress.c', 'remote_store.c',
    'report.c', 'server.c', 'target.c', 'target_unlock.c', 'terminal.c', 'verbs.c')
daemon_deps = attach_deps + service_deps + [
    io_dep, volume_dep, dependency('blkid'), dependency('libnbd')]

module_path = get_option('prefix') / module_dir
modules_from_bin = run_command(
    'realpath', '--canonicalize-missing', '--no-symlinks',
    '--relative-to=' + get_option('prefix') / get_option('bindir'), module_path, check: true)
daemon_args = hardening + [
    '-DMODULES="@0@"'.format(module_path),
    '-DMODULES_FROM_BIN="@0@"'.format(modules_from_bin.stdout().strip())]
