/* Giving back the memory of large requests.
 *
 * Each of nbdkit's workers has one buffer for all its reads and writes, which only ever grows. Use
 * this only where no filter is above ours: that one might pass a buffer which it still needs. */
#pragma once

#include <stddef.h>

/* Until this is called, the rest does nothing. */
void request_buffer_start(void);

/* Call at the end of a read or write of that many bytes. The first needed_bytes are kept: nbdkit
 * has yet to send a read's data, and does not tell when it has. They go at the thread's next call.
 */
void request_buffer_trim(const void *buffer, size_t bytes, size_t needed_bytes);
