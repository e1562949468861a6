executable('convert-power-cut', 'power_cut.c', 'scenes.c', '../auth/rig.c', '../auth/sim_store.c',
           dependencies: [volume_dep, io_dep])
