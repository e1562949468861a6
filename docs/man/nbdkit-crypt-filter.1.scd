nbdkit-crypt-filter(1)

# NAME

nbdkit-crypt-filter - serve the plaintext of a LUKS volume

# SYNOPSIS

*nbdkit -f -U* _SOCKET_ *--filter=crypt* _PLUGIN_ [_PARAMETER_]... *key-file=*_FILE_

# DESCRIPTION

The filter unlocks the volume that the plugin holds, and serves its data. It
opens every LUKS volume that *nbdcrypt*(1) does, over any plugin. Clients may
use any byte range and up to 64 connections, and never reach the header.

*nbdcrypt serve* runs nbdkit with this filter, and is the simpler way: it
unlocks before it starts, makes the socket private, and stops without waiting
for idle clients. On its own, the filter needs this care:

- Run nbdkit with *-f*. The key is tried after nbdkit has gone into the
  background, so a wrong one would not show in the exit status; and with
  *--run*, the command would wait for ever.
- Whoever can reach the socket can read the plaintext. Put it in a private
  directory. Clients on TCP are refused unless they use TLS, and TLS admits
  anyone unless nbdkit has *--tls-verify-peer* or *--tls-psk*.
- Over a plugin that limits the size or alignment of requests, add
  *--filter=blocksize* after this filter.
- Of nbdkit's plugins only *nbdkit-uring-plugin*(1) locks its file against a
  second writer.
- Until a connection ends, each of its threads (*--threads*, 16 by default)
  keeps a buffer as large as its largest request, which may be 64 MiB.

# EXAMPLES

```
nbdkit -f -U ~/private.sock --filter=crypt uring disk.img key-file=key
nbdkit -f -U ~/private.sock --filter=crypt file disk.img passphrase=-
```

# PARAMETERS

*key-file=*_FILE_
	The key, byte for byte, up to 8 MiB. *-* is standard input.

*passphrase=-*, *passphrase=+*_FILE_, *passphrase=-*_FD_
	A passphrase from the terminal, or the first line of a file or a
	descriptor. A passphrase given as the value itself is refused, because every
	user can see a program's arguments.

*key-slot=*_NUMBER_
	Try only this keyslot.

*header=*_FILE_
	A detached LUKS header. If writing would ruin a volume whose header the
	plugin holds, clients are refused unless nbdkit has *-r*.

*allow-discards=true*
	Offer trim, and pass it on to the plugin. The header's flag does the same.

*supervised=true*
	For *nbdcrypt*(1) alone, which hands over the key on a descriptor.

# FILES

_LIBDIR/nbdkit/filters/nbdkit-crypt-filter.so_
	nbdkit finds it by the name *crypt* if both have the same prefix; otherwise
	give *--filter* the whole path. It loads only into the exact version of
	nbdkit that it was built for.

# SEE ALSO

*nbdcrypt*(1), *nbdkit*(1), *nbdkit-uring-plugin*(1)
