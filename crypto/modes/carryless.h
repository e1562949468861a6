/* Polynomials over GF(2) of degree below 128. Bit i of element 0 is the coefficient of x^i. */
#pragma once

#include "crypto/mode_ops.h"

/* Casts to and from __m128i and uint64x2_t. */
typedef uint64_t poly128 __attribute__((vector_size(16)));

static inline poly128 poly128_load(const uint8_t *from)
{
    poly128 value;
    memcpy(&value, from, sizeof value);
    return (poly128){ le64toh(value[0]), le64toh(value[1]) };
}

static inline poly128 poly128_of_words(const uint64_t words[2])
{
    poly128 value;
    memcpy(&value, words, sizeof value);
    return value;
}

static inline void poly128_store(uint8_t *to, poly128 value)
{
    value = (poly128){ htole64(value[0]), htole64(value[1]) };
    memcpy(to, &value, sizeof value);
}
