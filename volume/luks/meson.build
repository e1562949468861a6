luks_sources = files(
    '../cipher_spec.c', '../sector_cipher.c', '../sector_cipher_aes.c',
    'backup.c', 'change.c', 'copies.c', 'format.c', 'hash.c', 'json_fields.c', 'kdf.c',
    'kdf_cost.c', 'key_area.c', 'keys.c', 'keyslot.c', 'luks.c', 'luks1.c', 'memory.c',
    'metadata.c', 'metadata_write.c', 'protect.c', 'unlock.c')
