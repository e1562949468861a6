/* MixColumns on bit slices, s[0] being the least significant bit. The includer first defines
 * aes_slice, and aes_rows_up(slice, rows), which brings row r + rows of each column to row r. */
#pragma once

__attribute__((always_inline)) static inline void aes_times_two(aes_slice s[8])
{
    aes_slice top = s[7];
    for (unsigned k = 7; k > 0; k--)
        s[k] = s[k - 1];
    s[0] = top;
    s[1] ^= top;
    s[3] ^= top;
    s[4] ^= top;
}

__attribute__((always_inline)) static inline void aes_mix_columns(aes_slice s[8])
{
    aes_slice pairs[8];
    for (unsigned k = 0; k < 8; k++) {
        aes_slice next = aes_rows_up(s[k], 1);
        pairs[k] = s[k] ^ next;
        s[k] = next ^ aes_rows_up(pairs[k], 2);
    }
    aes_times_two(pairs);
    for (unsigned k = 0; k < 8; k++)
        s[k] ^= pairs[k];
}

/* The inverse polynomial is the forward one times 4x^2 + 5. */
__attribute__((always_inline)) static inline void aes_inverse_mix_columns(aes_slice s[8])
{
    aes_slice opposite[8];
    for (unsigned k = 0; k < 8; k++)
        opposite[k] = s[k] ^ aes_rows_up(s[k], 2);
    aes_times_two(opposite);
    aes_times_two(opposite);
    for (unsigned k = 0; k < 8; k++)
        s[k] ^= opposite[k];
    aes_mix_columns(s);
}
