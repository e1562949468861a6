/* The working keys of an authenticated volume, and the MACs made with them. */
#pragma once

#include "base/secret.h"
#include "crypto/aead.h"

#define AUTH_VERSION 1
#define AUTH_MAC_BYTES 32

struct auth_keys {
    uint8_t data[32]; /* a cipher with a shorter key takes the start of it */
    uint8_t empty[32];
    uint8_t journal[32];
    uint8_t size[32];
};

/* volume_key bears the mark. keys belongs in a secret. */
void auth_keys_derive(struct auth_keys *keys, const struct secret *volume_key,
                      const char *cipher_name, uint32_t sector_bytes);

void auth_mac(uint8_t mac[AUTH_MAC_BYTES], const uint8_t key[32], const void *message,
              size_t bytes);
bool auth_mac_matches(const uint8_t mac[AUTH_MAC_BYTES], const uint8_t key[32], const void *message,
                      size_t bytes);

/* The entries that say of these sectors that they hold nothing. */
void auth_empty_entries(const struct auth_keys *keys, struct aead_entry *entries,
                        uint64_t first_sector, size_t sector_count);
