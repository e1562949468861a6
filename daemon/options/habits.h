/* The words of cryptsetup, crypttab, mount and udisksctl that we spell differently, or do without.
 * They are never accepted, only answered. */
#pragma once

struct habit {
    const char *word;
    const char *ours;   /* the verb to suggest, for near misses too; or null */
    const char *advice; /* where that does not say enough; or null */
};

/* Each ends in an empty row. A flag has its dashes. */
extern const struct habit habits_of_verbs[], habits_of_flags[], habits_of_crypttab[];

/* For a verb of ours with an operand too many, or with a flag that it does not take. */
extern const struct habit habits_of_usage[];

/* NULL if there is none. Letter case counts only in a flag. */
const char *habit_advice(const struct habit *habits, const char *word);
