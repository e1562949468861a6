/* Beginning to encrypt, where the header is to take the place of the data's start.
 *
 * The store needs room at its end for twice the header, whose size H is also the data's offset:
 *
 *   0        H               P         P + H/2     P + H       P + 2H
 *   | first  | the rest of   |         | staged    | copy of the |
 *   | piece  | the plaintext |         | header    | first piece |
 *
 * The header is staged there, complete, before the start is touched. So there is no moment at which
 * nothing records where the first piece has gone. */
#pragma once

#include "volume/convert/convert.h"

#define STAGE_MARK_BYTES 4096

/* A file is lengthened by writing this after the room, so that its first length stays known. */
void stage_fill_mark(uint8_t mark[STAGE_MARK_BYTES]);
bool stage_has_mark(struct store *store);

/* P for this store; 0 if it is too small. */
uint64_t stage_plain_bytes(struct store *store, uint64_t header_bytes);

/* Takes the new key, and a request whose offset is H. Makes *luks, which the job borrows. Writes
 * only in the room. */
int stage_prepare(struct convert_job *job, struct luks **luks,
                  const struct luks_format_request *request, const struct secret *passphrase,
                  struct error *error);

/* Set *luks to a staged header whose installing was interrupted, if there is one. Without it the
 * store has its header, or is as it was before. Never writes. */
int stage_find(struct luks **luks, struct store *store, uint64_t header_bytes, struct error *error);

/* convert_unlock, for such a header. */
int stage_unlock(struct convert_job *job, const struct secret *passphrase, uint32_t keyslots,
                 struct error *error);

/* Put the job's staged header at the start. The conversion is then ready to run. */
int stage_install(struct convert_job *job, struct error *error);
