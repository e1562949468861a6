/* A service's configuration file, as the options of the command, and back. */
#pragma once

#include "config/config.h"
#include "daemon/options/options.h"

#include <dirent.h>

#define SETTINGS_SUFFIX ".conf"

struct settings {
    char *name;
    char *path; /* of the file */
    struct config config;
    struct options options; /* borrows from the rest */
};

/* Where the files are: /etc/nbdcrypt, unless $NBDCRYPT_CONFIG_DIR names another place. */
const char *settings_directory(void);
bool settings_directory_is_systemds(void);

/* The next volume's name in a listing of that directory, valid until the next call; or NULL. */
const char *settings_next_name(DIR *files);

/* Make the directory if it is missing, and check that the caller may write in it. */
int settings_check_writable(struct error *error);

/* Check a name, and give the path of its file, to free. */
int settings_path(const char *name, char **path, struct error *error);

/* Whether an IMAGE operand is the name of a configured volume, and of no file. */
bool settings_are_meant(const char *word);

/* From the name's file; or, unless it is null, from text that is meant for that file. */
int settings_load(struct settings **settings, const char *name, const char *text,
                  struct error *error);

/* What no single setting shows. Returns the key to blame, or NULL. */
const char *settings_check_whole(const struct options *options, struct error *error);

/* Put the file's name, and the line of that key, before the error's message. */
int settings_blame(const struct settings *settings, const char *key, struct error *error);

/* The text, to free, of a file that means at every boot what the options mean now: paths made
 * absolute, and the drive named in a way that does not depend on the order of plugging in. The
 * image has been described. */
int settings_compose(const struct image *image, const struct options *options, char **text,
                     struct error *error);

void settings_free(struct settings *settings);
DEFINE_RELEASE(struct settings *, settings_free);
