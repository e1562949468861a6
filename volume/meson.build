auth_sources = files(
    'auth/area.c', 'auth/batch.c', 'auth/format.c', 'auth/geometry.c', 'auth/journal.c',
    'auth/keys.c', 'auth/layout_auth.c', 'auth/recovery.c', 'auth/slot.c')
volume_sources = auth_sources + files(
    'cipher_spec.c', 'cipher_spec_narrow.c', 'layout_plain.c', 'range_lock.c', 'sector_cipher.c',
    'sector_cipher_gcrypt.c', 'sector_cipher_narrow.c', 'sector_cipher_nettle.c',
    'sector_cipher_openssl.c', 'volume.c',
    'convert/begin.c', 'convert/checksum.c', 'convert/load.c', 'convert/plan.c', 'convert/record.c',
    'convert/run.c', 'convert/stage.c', 'convert/tidy.c', 'convert/torn.c', 'convert/unlock.c',
    'luks/backup.c', 'luks/change.c', 'luks/conversion.c', 'luks/conversion_parse.c',
    'luks/conversion_write.c', 'luks/copies.c', 'luks/draft.c', 'luks/format.c', 'luks/hash.c',
    'luks/header.c', 'luks/json_fields.c', 'luks/kdf.c', 'luks/kdf_cost.c', 'luks/key_area.c',
    'luks/keys.c', 'luks/keyslot.c', 'luks/luks.c', 'luks/luks1.c', 'luks/metadata.c',
    'luks/metadata_write.c', 'luks/protect.c', 'luks/unlock.c')
volume_deps = [base_dep, crypto_dep, argon2, gcrypt, json_c, nettle, openssl, sodium, threads]
volume_lib = static_library('volume', volume_sources, c_args: hardening, dependencies: volume_deps)
volume_dep = declare_dependency(link_with: volume_lib, dependencies: volume_deps)
