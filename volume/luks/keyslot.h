/* A keyslot's content: the volume key, split into stripes and encrypted under a passphrase. */
#pragma once

#include "volume/luks/header.h"

/* Returns 0 if keyslot_open can try it here and now; otherwise -ENOTSUP or -ENOMEM. */
int keyslot_check(const struct luks_keyslot *keyslot, struct error *error);

/* Recover what the keyslot holds. With a wrong passphrase that is noise: only a digest can tell. */
int keyslot_open(const struct luks_keyslot *keyslot, struct store *store,
                 const struct secret *passphrase, struct secret **key, struct error *error);

/* Describe a new keyslot for a key of that size, all but its offset and its key derivation. */
struct luks_keyslot keyslot_new(size_t key_bytes);

/* Choose the keyslot's key derivation, and make its area_bytes of material, to free. Without a
 * request it keeps its derivation and its hash, and gets a new salt. */
int keyslot_seal(struct luks_keyslot *keyslot, const struct kdf_request *request,
                 const struct secret *key, const struct secret *passphrase, uint8_t **material,
                 struct error *error);

/* Write the material of a keyslot that is to replace another way in, and prove that it opens:
 * faulty memory makes Argon2 derive a key that it never derives again. Does not flush. */
int keyslot_write(const struct luks_keyslot *keyslot, const uint8_t *material, struct store *store,
                  const struct secret *passphrase, const struct secret *key, struct error *error);

int digest_new(struct luks_digest *digest, const char *hash, const struct secret *key,
               struct error *error);

/* Returns 0 for the right key, -EKEYREJECTED for another, or some other failure. */
int digest_verify(const struct luks_digest *digest, const struct secret *key, struct error *error);
