subdir('arm')
if not get_option('crypto_only')
    subdir('cipher')
    subdir('engine')
    subdir('paced')
endif
