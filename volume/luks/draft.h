/* LUKS2's JSON while it is being changed. A draft starts as a copy of a checked header's, and so
 * keeps all that we do not understand. */
#pragma once

#include "volume/luks/header.h"

/* A change that runs out of memory sets failed, and draft_finish reports it. */
struct draft {
    struct json_object *json;
    bool failed;
};

struct draft draft_from(const struct luks *luks);

/* For one that may not get as far as draft_finish. */
void draft_clear(struct draft *draft);

/* Takes value. Returns it, borrowed, or NULL. */
struct json_object *draft_put(struct draft *draft, struct json_object *object, const char *name,
                              struct json_object *value);
void draft_put_text(struct draft *draft, struct json_object *object, const char *name,
                    const char *text);
void draft_put_u32(struct draft *draft, struct json_object *object, const char *name,
                   uint32_t value);
void draft_put_base64(struct draft *draft, struct json_object *object, const char *name,
                      const uint8_t *data, size_t bytes);
void draft_append(struct draft *draft, struct json_object *array, const char *text);
void draft_remove(struct draft *draft, struct json_object *object, const char *name);

/* The member of that name, or the row of that number, made if it is absent. */
struct json_object *draft_child(struct draft *draft, struct json_object *object, const char *name);
struct json_object *draft_row(struct draft *draft, const char *table, int number);

/* Add a number to a row's list of "keyslots" or "segments". */
void draft_list(struct draft *draft, const char *table, int row, const char *list, int number);

/* Release the draft, and make of it the header that follows luks. */
int draft_finish(struct draft *draft, const struct luks *luks, struct luks **next,
                 struct error *error);

/* draft_finish, then luks2_commit. */
int draft_commit(struct draft *draft, struct luks *luks, struct store *store, struct error *error);
