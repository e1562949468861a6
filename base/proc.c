#include "base/proc.h"

#include "base/fd.h"
#include "base/size.h"

#include <stdio.h>
#include <string.h>

DIR *proc_list(pid_t pid, const char *name)
{
    char path[48] = "/proc";
    if (pid)
        snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return opendir(path);
}

int proc_next(DIR *list)
{
    uint64_t number;
    for (const struct dirent *entry; list && (entry = readdir(list));)
        if (number_parse(entry->d_name, INT_MAX, &number) == 0)
            return (int)number;
    return -1;
}

char proc_state(pid_t thread, pid_t *parent)
{
    char text[256], state;
    const char *end = NULL;
    if (file_read_text(text, sizeof text, "/proc/%d/stat", thread) > 0)
        end = strrchr(text, ')');
    return end && sscanf(end, ") %c %d", &state, parent) == 2 ? state : '\0';
}
