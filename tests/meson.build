subdir('crypto')
if not get_option('crypto_only')
    subdir('luks')
    subdir('auth')
    subdir('convert')
    subdir('stack')
    subdir('service')
endif
