/* Checking and repairing the filesystem in a volume, with its own fsck. */
#pragma once

#include "daemon/verbs/filesystem.h"

enum verdict {
    VERDICT_NOT_CHECKED,
    VERDICT_SOUND,
    VERDICT_REPAIRED, /* and then found sound */
    VERDICT_UNCLEAN,  /* not closed properly, which is no damage */
    VERDICT_DAMAGED,
};

/* What is known of one part of a volume. about.message has the details, and may be empty.
 * about.result is negative if the part is damaged, or should have been checked and was not. */
struct finding {
    enum verdict verdict;
    struct error about;
};

struct fsck_report {
    struct finding finding;
    char type[32];                 /* empty if nothing is recognised */
    const struct filesystem *kind; /* null unless it is a type that we know */
    struct helper_output output;   /* of its fsck */
};

/* For a job of filesystem_attach: fill in type and kind, or say why there is no kind. */
int fsck_identify(const struct record *record, struct fsck_report *report, struct error *error);

/* For the same job, once there is a kind: fill in the rest, or say why not. Never writes. */
int fsck_examine_device(const struct record *record, struct fsck_report *report,
                        struct error *error);

/* Both of those. Never writes. A failure is a finding too. */
void fsck_examine(const struct image *image, struct fsck_report *report);

/* Whether fsck_repair has anything to do, and a tool to do it with. */
bool fsck_can_repair(const struct fsck_report *report);

/* Run the repairing fsck once. Only fsck_examine tells what it has achieved. */
int fsck_repair(const struct image *image, const struct filesystem *kind,
                struct helper_output *output, struct error *error);
