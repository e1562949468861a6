/* libext2fs on a volume: it reads through a small cache, and cannot write. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"
#include "volume/volume.h"

#include <ext2fs/ext2fs.h>

DEFINE_RELEASE(ext2_filsys, ext2fs_free); /* which writes nothing of its own accord */

/* Borrows the volume. Returns -EMEDIUMTYPE if it holds no ext filesystem. Not thread-safe. */
int channel_open(ext2_filsys *opened, struct volume *volume, struct error *error);

/* Call before each question to libext2fs. No honest answer takes more reading than the volume
 * holds, so reads fail from there on: blocks that refer to each other cannot keep it busy. */
void channel_allow_reads(ext2_filsys fs);

/* Read past the cache, for the contents of files. It counts against the same allowance. */
errcode_t channel_read(ext2_filsys fs, void *buffer, size_t bytes, uint64_t offset);

/* Describe a failure of libext2fs or of channel_read, as what is wrong with "it". */
int channel_blame(errcode_t failure, struct error *error);
