/* The command under the names mount.nbdcrypt and umount.nbdcrypt, as mount(8) and umount(8) run it.
 * Each takes the whole command line, reports its own failure, and returns their exit status. */
#pragma once

int mount_helper_mount(int count, char **words);
int mount_helper_unmount(int count, char **words);
