nbdkit-uring-plugin(1)

# NAME

nbdkit-uring-plugin - serve a file or a disk through io_uring

# SYNOPSIS

*nbdkit uring* [*file=*]_PATH_ [*engine=auto*|*io_uring*|*pread*] [*direct=true*]

# DESCRIPTION

The plugin serves a regular file or a block device, with flush, FUA, trim and
several connections. It is the I/O layer of *nbdcrypt*(1), for use beneath
*nbdkit-crypt-filter*(1) or alone, and encrypts nothing by itself.

From the first connection on, it holds a lock that excludes other writers, qemu
among them; with *-r* it shares the lock with other readers. After a failed
flush no later one succeeds, because Linux may have dropped the data. If the
file is truncated, flushes fail, and so do reads and writes of what was cut off.

# EXAMPLE

```
nbdkit -f -U ~/disk.sock uring /dev/sdb direct=true
```

# PARAMETERS

*file=*_PATH_
	The file or disk. *file=* may be left out.

*fd=*_NUMBER_
	An inherited descriptor to serve instead. Its owner takes care of locking.

*engine=auto*|*io_uring*|*pread*
	As *--engine* in *nbdcrypt*(1), except that writes are neither started early nor
	ordered: a plugin gets their data whole. What was read ahead, or in a request
	of over 128 KiB, is kept for up to a second; until then, a change that another
	program makes to it is not seen.

*direct=true*
	Bypass the page cache. Requests may still have any alignment. Where direct
	I/O does not work, the plugin says so and uses the cache.

# FILES

_LIBDIR/nbdkit/plugins/nbdkit-uring-plugin.so_
	nbdkit finds it by the name *uring* if both have the same prefix; otherwise
	give the whole path.

# SEE ALSO

*nbdcrypt*(1), *nbdkit*(1), *nbdkit-crypt-filter*(1)
