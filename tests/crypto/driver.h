/* Runs calls into crypto/ on behalf of the tests; machines.py is the other end. */
#pragma once

#include "crypto/aead.h"

struct buffer {
    uint8_t *data;
    size_t bytes;
};

struct request {
    const struct simd_kernel *simd;
    struct buffer arguments[8]; /* numbers are little-endian */
};

struct operation {
    const char *name;
    int (*run)(const struct request *request); /* 0 or a negative errno */
};

/* Each ends in a row without a name. */
extern const struct operation cipher_operations[], primitive_operations[];

uint64_t number(struct buffer buffer);

/* Room for a result, which is sent with the reply. */
uint8_t *result(size_t bytes);

/* The same for the transformation of an argument: that very argument, if the test asks for it. */
uint8_t *result_for(struct buffer input);
