/* The order in which a conversion takes the data, and how far it has come.
 *
 * It starts at one end and works towards the other. A piece that was moved, always the first of the
 * volume, is left for last. */
#pragma once

#include "volume/luks/conversion.h"

struct convert_plan {
    uint64_t total_bytes; /* of plaintext */
    uint64_t done_bytes;
    uint64_t flight_bytes; /* of the next step, if that may have begun to overwrite its source */
};

/* From the header of any conversion, and the size of the data's store. */
int plan_read(struct convert_plan *plan, const struct luks *luks, uint64_t store_bytes,
              struct error *error);

/* For one that is running: check that its steps stay in the store, and off the header if that lies
 * there, and overwrite nothing that is still needed. */
int plan_check(const struct convert_plan *plan, const struct luks *luks, uint64_t store_bytes,
               bool is_attached, struct error *error);

/* Say in the conversion's spans how far it has come. */
void plan_write(const struct convert_plan *plan, struct conversion *conversion);

/* Where the next step begins, if it has that size. */
uint64_t plan_position(const struct convert_plan *plan, const struct conversion *conversion,
                       uint64_t bytes);

/* How far the data at a position moves; 0 if it is converted where it lies. */
uint64_t plan_distance(const struct conversion *conversion, uint64_t position);

/* Rounded down. */
unsigned plan_percent(const struct convert_plan *plan);

/* Every step is a multiple of this. */
uint32_t plan_unit_bytes(const struct conversion *conversion);
