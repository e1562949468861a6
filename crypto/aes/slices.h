/* The S-box and MixColumns of AES on bit slices, s[0] being the least significant bit. The includer
 * first defines aes_slice, as any integer or vector type, and aes_rows_up(slice, rows), which
 * brings row r + rows of each column to row r. */
#pragma once

/* The circuit of Boyar and Peralta, "A new combinational logic minimization technique with
 * applications to cryptology", under its names; x0 is the top bit. */
__attribute__((always_inline)) static inline void aes_sub_bytes(aes_slice s[8])
{
    aes_slice x0 = s[7], x1 = s[6], x2 = s[5], x3 = s[4], x4 = s[3], x5 = s[2], x6 = s[1],
              x7 = s[0];

    aes_slice y14 = x3 ^ x5, y13 = x0 ^ x6, y9 = x0 ^ x3, y8 = x0 ^ x5, t0 = x1 ^ x2, y1 = t0 ^ x7;
    aes_slice y4 = y1 ^ x3, y12 = y13 ^ y14, y2 = y1 ^ x0, y5 = y1 ^ x6, y3 = y5 ^ y8,
              t1 = x4 ^ y12;
    aes_slice y15 = t1 ^ x5, y20 = t1 ^ x1, y6 = y15 ^ x7, y10 = y15 ^ t0, y11 = y20 ^ y9;
    aes_slice y7 = x7 ^ y11, y17 = y10 ^ y11, y19 = y10 ^ y8, y16 = t0 ^ y11, y21 = y13 ^ y16;
    aes_slice y18 = x0 ^ y16;

    aes_slice t2 = y12 & y15, t4 = (y3 & y6) ^ t2, t6 = (y4 & x7) ^ t2;
    aes_slice t7 = y13 & y16, t9 = (y5 & y1) ^ t7, t11 = (y2 & y7) ^ t7;
    aes_slice t12 = y9 & y11, t14 = (y14 & y17) ^ t12, t16 = (y8 & y10) ^ t12;
    aes_slice t21 = t4 ^ t14 ^ y20, t22 = t6 ^ t16 ^ y19, t23 = t9 ^ t14 ^ y21,
              t24 = t11 ^ t16 ^ y18;

    aes_slice t25 = t21 ^ t22, t26 = t21 & t23, t27 = t24 ^ t26, t29 = (t25 & t27) ^ t22;
    aes_slice t33 = ((t22 ^ t26) & (t23 ^ t24)) ^ t24, t36 = t24 & (t27 ^ t33);
    aes_slice t37 = t36 ^ t23 ^ t33, t40 = t25 ^ (t29 & (t27 ^ t36));
    aes_slice t41 = t40 ^ t37, t42 = t29 ^ t33, t43 = t29 ^ t40, t44 = t33 ^ t37, t45 = t42 ^ t41;

    aes_slice z0 = t44 & y15, z1 = t37 & y6, z2 = t33 & x7, z3 = t43 & y16, z4 = t40 & y1;
    aes_slice z5 = t29 & y7, z6 = t42 & y11, z7 = t45 & y17, z8 = t41 & y10, z9 = t44 & y12;
    aes_slice z10 = t37 & y3, z11 = t33 & y4, z12 = t43 & y13, z13 = t40 & y5, z14 = t29 & y2;
    aes_slice z15 = t42 & y9, z16 = t45 & y14, z17 = t41 & y8;

    aes_slice t46 = z15 ^ z16, t48 = z5 ^ z13, t49 = z9 ^ z10, t50 = z2 ^ z12, t52 = z7 ^ z8;
    aes_slice t53 = z0 ^ z3, t57 = t50 ^ t53, t58 = z4 ^ t46, t59 = z3 ^ z6 ^ z7, t61 = z14 ^ t57;
    aes_slice t62 = t52 ^ t58, t63 = t49 ^ t58, t64 = z4 ^ t59, t65 = t61 ^ t62, t66 = z1 ^ t63;
    aes_slice t67 = t64 ^ t65;

    s[7] = t59 ^ t63;
    s[4] = t53 ^ t66;
    s[6] = ~(t64 ^ s[4]);
    s[5] = ~(z16 ^ z17 ^ t67);
    s[3] = z2 ^ z5 ^ t66;
    s[2] = z10 ^ z11 ^ t65;
    s[1] = ~(z12 ^ t48 ^ t62);
    s[0] = ~(t48 ^ t46 ^ t57);
}

__attribute__((always_inline)) static inline void aes_undo_affine(aes_slice s[8])
{
    aes_slice old[8];
    for (unsigned k = 0; k < 8; k++)
        old[k] = s[k];
    for (unsigned k = 0; k < 8; k++)
        s[k] = old[(k + 2) % 8] ^ old[(k + 5) % 8] ^ old[(k + 7) % 8];
    s[0] = ~s[0];
    s[2] = ~s[2];
}

/* The S-box is an inversion and then an affine map, and the inversion undoes itself. */
__attribute__((always_inline)) static inline void aes_inverse_sub_bytes(aes_slice s[8])
{
    aes_undo_affine(s);
    aes_sub_bytes(s);
    aes_undo_affine(s);
}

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
