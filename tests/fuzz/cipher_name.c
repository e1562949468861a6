/* A name that parses means the same after a trip through a header. */
#include "tests/fuzz/fuzz.h"
#include "volume/cipher_spec.h"

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t bytes)
{
    auto_free char *text = fuzz_text(input, bytes);
    struct cipher_spec spec, again;
    struct error error;
    int r = cipher_spec_parse(&spec, text, &error);
    if (r < 0) {
        require(r == -ENOTSUP);
        return 0;
    }
    /* An ignored suffix may say anything, but what is used is never the null cipher. */
    require(!strstr(spec.luks_name, "null") && strlen(text) < VOLUME_CIPHER_NAME_BYTES);
    require(cipher_spec_check_key(&spec, spec.key_bytes, &error) == 0);
    require(cipher_spec_parse(&again, spec.luks_name, &error) == 0);
    require(again.kind == spec.kind && again.iv_mask == spec.iv_mask);
    require(strcmp(again.name, spec.name) == 0 && strcmp(again.luks_name, spec.luks_name) == 0);
    require(again.narrow.mode.cipher == spec.narrow.mode.cipher &&
            again.narrow.mode.chaining == spec.narrow.mode.chaining);
    require(again.narrow.benbi == spec.narrow.benbi && again.narrow.essiv == spec.narrow.essiv);
    require(!spec.narrow.essiv || strstr(text, spec.narrow.essiv->name) ||
            strcmp(text, spec.name) == 0);
    require(cipher_spec_check_key(&spec, 0, &error) < 0);
    require(cipher_spec_check_key(&spec, VOLUME_MAX_KEY_BYTES + 2, &error) < 0);
    if (cipher_spec_parse_new(&again, text, &error) == 0)
        require(again.narrow.mode.cipher == BLOCK_AES && !again.narrow.benbi);
    return 0;
}
