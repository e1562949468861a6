/* After Hamburg, "Accelerating AES with Vector Permute Instructions".
 *
 * A byte is k + i*t, with the nibbles k and i in the subfield GF(16), and t^2 + a*t + a = 0. With
 * j = i + k and the norm N = k^2 + a*i*k + a*i^2,
 *
 *     1 / (1/i + a/k) + j = N / (k + a*i) =: 1/u,
 *     1 / (1/j + a/k) + i = N / (k + a*j) =: 1/v,
 *
 * and the byte's inverse is u * (1 + t/a + t/a^2) + v * t/a^2. The tables are worked out from these
 * formulas, in AES's own field. */
#include "crypto/x86/aes_permute_tables.h"

#include <stdbool.h>

_Static_assert(sizeof(struct permute_tables) <= sizeof((struct aes_key *)0)->tables,
               "the tables fit");

enum {
    SUBFIELD_GENERATOR = 0xe1, /* of order 15 */
    AFFINE_CONSTANT = 0x63,
    NIBBLE_INFINITY = 0x80,
};

/* Constant-time, since round keys pass through it. */
static uint8_t multiply(uint8_t x, uint8_t y)
{
    uint8_t product = 0;
    for (unsigned bit = 0; bit < 8; bit++) {
        product ^= x & -(y >> bit & 1);
        x = x << 1 ^ (0x1b & -(x >> 7));
    }
    return product;
}

static uint8_t invert(uint8_t x)
{
    uint8_t power = 1;
    for (unsigned bit = 1; bit < 8; bit++) {
        x = multiply(x, x);
        power = multiply(power, x);
    }
    return power;
}

/* The linear part of the S-box's affine map, or of its inverse. */
static uint8_t diffuse(uint8_t x, bool inverse)
{
    unsigned twice = x * 0x101U;
    return inverse ? twice >> 7 ^ twice >> 5 ^ twice >> 2
                   : twice ^ twice >> 7 ^ twice >> 6 ^ twice >> 5 ^ twice >> 4;
}

static uint8_t combine(const uint8_t images[8], uint8_t bits)
{
    uint8_t sum = 0;
    for (unsigned bit = 0; bit < 8; bit++)
        sum ^= images[bit] & -(bits >> bit & 1);
    return sum;
}

struct basis {
    uint8_t a, t;
    uint8_t to_field[8], from_field[8]; /* the images of each bit */
};

static struct basis find_basis(void)
{
    struct basis basis = { .to_field = { 1 } };
    for (unsigned bit = 1; bit < 4; bit++)
        basis.to_field[bit] = multiply(basis.to_field[bit - 1], SUBFIELD_GENERATOR);
    /* Any t outside the subfield will do whose trace equals its norm. */
    for (basis.t = 2; !basis.a; basis.t += !basis.a) {
        uint8_t conjugate = basis.t;
        for (unsigned i = 0; i < 4; i++)
            conjugate = multiply(conjugate, conjugate);
        if ((basis.t ^ conjugate) == multiply(basis.t, conjugate))
            basis.a = basis.t ^ conjugate;
    }
    for (unsigned bit = 0; bit < 4; bit++)
        basis.to_field[4 + bit] = multiply(basis.to_field[bit], basis.t);
    for (unsigned byte = 1; byte < 256; byte++) {
        uint8_t element = combine(basis.to_field, byte);
        if ((element & (element - 1)) == 0)
            basis.from_field[__builtin_ctz(element)] = byte;
    }
    return basis;
}

/* Decryption undoes the affine map on the way in, encryption applies it on the way out. */
static uint8_t enter(const struct basis *basis, uint8_t byte, bool inverse)
{
    return combine(basis->from_field, inverse ? diffuse(byte, true) : byte);
}

static const uint8_t mix_rows[2][4] = { { 2, 3, 1, 1 }, { 14, 11, 13, 9 } };

static void fill_maps(struct permute_direction *tables, const struct basis *basis, bool inverse)
{
    uint8_t t_over_a = multiply(basis->t, invert(basis->a));
    uint8_t v_weight = multiply(t_over_a, invert(basis->a)), u_weight = 1 ^ t_over_a ^ v_weight;
    for (uint8_t n = 0; n < 16; n++) {
        uint8_t reciprocal = invert(combine(basis->to_field, n));
        uint8_t u = multiply(reciprocal, u_weight), v = multiply(reciprocal, v_weight);
        tables->enter.low[n] = enter(basis, n, inverse);
        tables->enter.high[n] = enter(basis, n << 4, inverse);
        tables->leave.low[n] = u = inverse ? u : diffuse(u, false);
        tables->leave.high[n] = v = inverse ? v : diffuse(v, false);
        for (unsigned i = 0; i < 4; i++) {
            tables->mix[i].low[n] = enter(basis, multiply(u, mix_rows[inverse][i]), inverse);
            tables->mix[i].high[n] = enter(basis, multiply(v, mix_rows[inverse][i]), inverse);
        }
    }
}

/* MixColumns leaves a constant column as it is, so the S-box's constant can join the round keys. */
static void fill_round_keys(struct permute_direction *tables, const struct basis *basis,
                            const struct aes_key *key, bool inverse)
{
    for (unsigned round = 0; round <= key->rounds; round++) {
        unsigned source = inverse ? key->rounds - round : round;
        const uint8_t *bytes = key->round_keys[source];
        for (unsigned i = 0; i < 16; i++) {
            uint8_t byte = bytes[i];
            if (inverse && round % key->rounds) {
                byte = 0;
                for (unsigned row = 0; row < 4; row++)
                    byte ^= multiply(bytes[i / 4 * 4 + (i + row) % 4], mix_rows[true][row]);
            }
            byte ^= source ? AFFINE_CONSTANT : 0;
            tables->round_keys[round][i] = round < key->rounds ? enter(basis, byte, inverse) : byte;
        }
    }
}

void x86_aes_permute_prepare(struct aes_key *key)
{
    struct permute_tables *tables = (struct permute_tables *)key->tables;
    const struct basis basis = find_basis();
    tables->inverse[0] = tables->a_over[0] = NIBBLE_INFINITY;
    for (uint8_t n = 1; n < 16; n++) {
        uint8_t reciprocal = invert(combine(basis.to_field, n));
        tables->inverse[n] = combine(basis.from_field, reciprocal);
        tables->a_over[n] = combine(basis.from_field, multiply(basis.a, reciprocal));
    }
    fill_maps(&tables->encrypt, &basis, false);
    fill_maps(&tables->decrypt, &basis, true);
    fill_round_keys(&tables->encrypt, &basis, key, false);
    fill_round_keys(&tables->decrypt, &basis, key, true);
}
