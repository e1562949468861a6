nbdcrypt(1)

# NAME

nbdcrypt - encrypt a file or a disk, and use it as a block device

# SYNOPSIS

*nbdcrypt* _COMMAND_ [_OPERAND_]... [_OPTION_]...

# DESCRIPTION

nbdcrypt keeps data encrypted in a LUKS2 volume, and serves the plaintext over
NBD from user space. Its default cipher, Adiantum, is fast on CPUs without AES
instructions. It needs no cipher and no device-mapper in the kernel, and its
volumes open in *cryptsetup*(8).

_IMAGE_ is a file, a block device, *UUID=*_UUID_, *LABEL=*_LABEL_, *PARTUUID=*
or *PARTLABEL=* of a disk, or one of the *ADDRESSES* below. Options may stand
before or after operands; *--* ends them. Letters can be joined, and a value can
follow at once: *-rd*_FILE_. Long names cannot be shortened. *nbdcrypt* _COMMAND_
*--help* lists the options that a command takes.

A volume has one writer or any number of readers at a time. After one is
killed, the next waits up to 15 minutes for its nbdkit to finish flushing.

# EXAMPLES

```
nbdcrypt format disk.img --size 2G --filesystem ext4
sudo nbdcrypt mount disk.img ~/private
sudo nbdcrypt close ~/private

nbdcrypt check disk.img --repair
nbdcrypt grow disk.img --size +500M --resize-filesystem

nbdcrypt encrypt plain.img
nbdcrypt reencrypt disk.img --cipher aes-xts

nbdcrypt header backup disk.img /media/elsewhere/disk.header
nbdcrypt serve disk.img --readonly --run 'nbdinfo "$uri"'
```

# COMMANDS

*format* _IMAGE_
	Make a volume. A missing file is created and needs *--size* or *--from*; an existing one
	is resized to it, or else rounded up to whole sectors. If _IMAGE_ holds
	anything, or is too large to check for blankness, format says so and asks.
	It never touches a device in use. Old
	data is not erased until it is overwritten, and what was never written
	reads as noise (as zeroes, if the volume is authenticated). If format fails
	or is interrupted, a new file never appears, and an existing file or disk
	that it had begun to write is left without a header. If only *--filesystem*
	fails, the volume stays.

*encrypt* _IMAGE_
	Turn a plain filesystem or disk image into a volume; see *CONVERSIONS*. It
	takes *format*'s options for the key, the cipher and the label, and
	*--allow-discards*. The sector size suits the content unless it is given.
	What is already a volume gives status 4.

	A file is rounded up to whole sectors, and grows by 16 MiB; meanwhile, by
	32 MiB and 4 KiB. A disk needs 32 MiB free at its end, and ext2, ext3 and
	ext4 are checked and shrunk for that. Shrinking is the one step that has no
	journal: a power cut there may need *e2fsck -f*. With *--header*, a new
	file, nothing moves.

*reencrypt* _IMAGE_
	Give a volume a new volume key; see *CONVERSIONS*. The label, UUID and flags
	stay, and so do the cipher, the sector size and each keyslot's derivation
	unless they are given; *--pbkdf* sets all of that afresh. Earlier header backups no longer fit.

	A keyslot stays only if its passphrase is given, or its clevis token works. A
	terminal is asked for each; piped input is one passphrase a line, unless
	there is a *--key-file*. *--key-slot* keeps only that slot. The keyslots and tokens
	that would be lost are named first.

*decrypt* _IMAGE_ *--header* _FILE_
	Turn a volume back into its plaintext; see *CONVERSIONS*. _FILE_ is a new
	file that holds the header meanwhile, or the volume's detached header. Until
	the end the data is lost without it, so it must outlast a restart: not in
	_/tmp_ or a tmpfs. Then it is removed. A file that the volume filled is cut
	to the size of its plaintext.

*mount* _IMAGE_ _DIRECTORY_
	Open the volume and mount its filesystem. What lies on removable media or
	on another machine gets *nosuid,nodev*. Without root, ext2, ext3 and ext4 are
	mounted through *fuse2fs*(1), which keeps no journal, with a warning for each
	feature that it is not known to handle. After *umount*(8) the volume stays
	open, unless *--auto-close* was given; *mount* then closes it and mounts it
	again. It warns if a sparse image could outgrow the free
	space of its disk.

*open* _IMAGE_ [_NAME_]
	Attach the volume as _/dev/nbdcrypt/NAME_, in the background, and print
	that path. Without root the device is a regular file. Messages go to syslog.
	A crash of nbdkit only pauses I/O: on the kernel route, for up to 30 seconds.
	Never put swap on a volume. Partition _N_ inside it is _/dev/nbdcrypt/NAME@N_.
	What it holds in place of a filesystem is named, with the way to the files.

	In place of _IMAGE_, the name of a volume in _/etc/nbdcrypt_ opens that,
	unless there is such a file here. Under systemd this starts its service;
	further options override its settings, and open it by hand.

	As root under systemd, *mount* and *open* run the server in a unit of its
	own, *nbdcrypt-*_NAME_*-*_PID_*.scope*, which outlasts the login session and
	has 15 minutes to flush at shutdown. Without root it stays in the session, so
	close the volume before you log out, suspend or shut down.

*close* _NAME_|_IMAGE_|_DIRECTORY_|*--all*
	Unmount, flush, detach and wipe the key. If the volume is busy, name its
	users. *--force* cuts them off, and gets rid of an unplugged drive; but on a
	filesystem that cannot be shut down, such as vfat or btrfs, the writers must
	end first. So must a mount that covers the volume's, unless the covered mount
	has no other mount inside it, and a shared copy to unmount it through. The
	status is 4 if any write was lost, as on a full disk. *--all* closes your open
	volumes, the latest first, and goes on past one that is busy.

*status* [_NAME_]
	Show the open volumes, whether they work, and their counts of bytes and
	errors; and clear away what a crash left behind. A _NAME_ that is not open gives status 4.

*serve* _IMAGE_
	Serve the plaintext on a Unix socket that only you can reach. The first line
	of output is the NBD URI, printed once a client can connect. SIGINT, SIGTERM
	and SIGHUP flush the volume and stop the server.

*info* _IMAGE_
	Show what a volume is. Needs no key. One that nbdcrypt cannot open is
	described too, with status 4. If the disk's length is an obstacle to
	dm-crypt, it says so; in JSON that is *dm_crypt_obstacle*. It shows how far
	an unfinished conversion has come; in JSON, *conversion* is null, or has
	*mode* (encrypt, reencrypt or decrypt), *done_bytes* and *total_bytes*.

*key add*, *key change*, *key remove*, *key list*, *key test* _IMAGE_
	Manage the keys, even of an open volume. If power fails during a change,
	the old key or the new one works. *key remove* removes the key that you
	give; with *--key-slot* it removes that slot, and you give a key that stays.
	The last key goes only with confirmation. *key change* and *key remove* act
	on one keyslot, and warn of every other that the old key, if you gave it, still
	opens.

	LUKS1 has 8 keyslots, of which *key change* needs a spare one, and only one
	copy of its header: back that up first.

*key erase* _IMAGE_
	Destroy every keyslot, after asking, and read the result back. Needs no key.
	A header backup still opens the volume, and an open one stays open.

*header backup*, *header restore* _IMAGE_ _FILE_
	Save or put back the header and keyslots, in cryptsetup's format. A backup
	opens the volume with the keys of its day for ever. A backup never
	overwrites a file. Restoring needs a closed volume, and onto a different one
	confirmation. A volume that has grown keeps its size. If a keyslot has been
	erased, *header backup* gives status 4, and keeps the file only if another
	key is whole; restoring such a backup needs confirmation. Where a keyslot
	differs from the backup's copy of it, a restore without *--force* first saves
	the present header as _FILE_*.displaced-*_N_, which is as private as a backup.

*import* _IMAGE_ *--from* _FILE_
	Encrypt a plaintext image into the start of the volume, after asking. A
	source of known size that does not fit is refused before the first write.
	It warns of a filesystem whose blocks are smaller than the volume's sector,
	of a partition table made for another sector size, and of a virtual disk or
	compressed file, which is copied as it is. With *--allow-discards*, an
	authenticated volume keeps zeroes as holes, which shows where they are.

*export* _IMAGE_ *--to* _FILE_
	Decrypt the whole volume into a private file, which appears only once it is
	whole. Asks before it replaces one, which stays until then; so both need room.
	Zeroes become holes.
	On FAT, NFS and FUSE the draft is called _nbdcrypt-unfinished-XXXXXXXX_, in
	the same directory. A failure or Ctrl-C removes it. After SIGKILL or a power
	cut remove it yourself: it holds plaintext.

*ls* _IMAGE_ [_PATH_]
	List a directory of the volume's ext2, ext3 or ext4 filesystem, without
	mounting it. *--long* (*-l*) adds modes, owners, sizes, times and links'
	targets, and *--recursive* (*-R*) all that lies below.

*extract* _IMAGE_ _PATH_ *--to* _PLACE_
	Copy out a file, or a directory's contents, likewise. It keeps modes, times,
	links, holes, and as root owners; but neither setuid bits nor devices. It asks
	before it overwrites, and never writes through a link below _PLACE_. A damaged
	file is named and skipped, and the status is then 4, or 6. _PLACE_ itself may
	be a link, a pipe or a character device. It ends with a sync.

*grow* _IMAGE_
	Enlarge a closed volume to *--size*, or to fill a file or partition that has
	grown. Never shrinks. If the disk fills up or you interrupt it, the volume has
	its old size or the new one. After SIGKILL or a power cut, *info* may show a
	size that it has not reached: run *grow* again, with that size. An amount
	with + would be added again.

*check* _IMAGE_
	Check a closed volume's header, its sectors if it is authenticated, and its
	filesystem, with that filesystem's own fsck; and say which is at fault.
	Nothing is written without *--repair*. The status is 6 for damaged sectors,
	and 4 for other damage or a filesystem that cannot be checked. One that was
	only not closed properly gives 0, even if its journal keeps it from being
	checked.

*verify* _IMAGE_
	Check every sector of an authenticated volume, and list the damaged byte
	ranges. Other volumes cannot be checked, and give status 4.

*enable* _IMAGE_ _NAME_, *disable* _NAME_
	Start or stop opening a volume as a systemd service. See *nbdcrypt.conf*(5).

*service* [_NAME_]
	What _nbdcrypt@NAME.service_ runs. With *--check* it only prints the
	configuration. *--sleep*, *--clear* and *--generate* are for systemd, and
	*--udev* for udev.

*benchmark*
	Measure each cipher on one core, beside OpenSSL's AES-256-XTS, and recommend
	one.

# CONVERSIONS

*encrypt*, *reencrypt* and *decrypt* ask, and then rewrite every sector in
place. A sparse image becomes fully allocated. They refuse what is in use, an
address, an authenticated volume or cipher, and LUKS1.

Ctrl-C pauses at the end of a step. After that, a kill or a power cut, the same
command carries on. A bad block stops the run: copy the disk with *ddrescue*(1),
and carry on with the copy.

Never mount a drive while its conversion is unfinished, even if it looks
mountable, as in the first step of *encrypt --header* and the last of *decrypt*.
Meanwhile *info* and *key list* work. So does *header backup*, but for a detached
header; a copy of a header is out of date after one step, and is not restored.
*format* and *header restore* lose all that is converted, and *--force* lets
them. Other commands give status 4.

nbdcrypt finishes a run that *cryptsetup*(8) began, but nothing recovers one
with *--resilience none* that was killed, and *checksum* cannot tell a torn
sector. cryptsetup finishes nbdcrypt's, except while *encrypt* puts the header
in place, between *decrypt*'s export of the header and its first record, and
during the final wiping.

# OPTIONS

## Keys

Without *--key-file*, the passphrase is one line of standard input. A terminal
is asked without echo: twice for a new passphrase, up to three times to unlock.
An empty passphrase unlocks, and *reencrypt* carries it over. It is refused as a
new key, as are a blank part of a file and any character device but the
terminal.

If no key is given or piped, the header's clevis tokens are tried first, through
*clevis*(1); other tokens are only named. *key change* and *key remove* never try
them, and *key test* only if standard input is _/dev/null_. *--key-file -* at a
terminal passes them over. *reencrypt* needs a key or a terminal, and always
tries the tokens of the other keyslots that are to stay.

*--key-file* _FILE_, *-d*
	The key, byte for byte, a final newline included. *-* is standard input.

*--new-key-file* _FILE_
	The same, for the key that *key add* and *key change* set.

*--keyfile-offset* _BYTES_, *--keyfile-size* _BYTES_, *-l* (but for *ls*)
	The key is only this part of the key file; a size of 0 is all the rest.
	*--new-keyfile-offset* and *--new-keyfile-size* do the same for the new one.

*--recovery*
	Have *key add* make a key of 64 letters, and print it alone on standard
	output: as a line, or into a file of its own without the newline. Its case,
	spaces and dashes do not matter when it is typed.

*--key-timeout* _SECONDS_
	The limit for all clevis tokens together, or in *reencrypt* for each
	keyslot's; 15 by default.

*--key-command* _COMMAND_, *--key-credential* _NAME_
	For *enable*: take the key from a command's output, or from a systemd
	credential.

*--key-slot* _NUMBER_, *-S*
	Use only this keyslot. For *format*, *encrypt* and *key add*, where the new
	key goes. *reencrypt* drops all others.

*--pbkdf* argon2id|argon2i|pbkdf2, *--hash* _NAME_
	How a new keyslot derives its key; argon2id and sha256 by default.

*--iter-time* _MILLISECONDS_, *-i*
	How long unlocking should take on this machine; 2000 by default.

*--pbkdf-memory* _KIB_, *--pbkdf-parallel* _LANES_
	Argon2's memory and lanes. The default is at most 128 MiB, which a 512 MB
	board can spare.

*--pbkdf-force-iterations* _COUNT_
	A fixed cost, instead of one calibrated by time.

## Volumes

*--size* _SIZE_
	The usable size. K, M, G and T count in powers of 1024, as do KiB and MiB;
	KB and MB count in powers of 1000. The header takes 16 MiB more. For *grow*,
	a size that begins with + is an amount to add.

*--allocate*
	For *format* and *grow*: reserve all of an image's space now, or fail and
	change nothing. Discards give it back. A disk needs none, and an address is
	refused.

*--resize-filesystem*
	Have *grow* enlarge the filesystem too, even if the volume has its size
	already: ext2, ext3 or ext4; as root also btrfs or xfs. Any other, or a
	damaged one, is refused before the volume grows. Once the filesystem has
	begun to grow, Ctrl-C does not stop it.

*--cipher* _NAME_, *-c*
	*adiantum* (the default), *adiantum20* and *aes-xts* open in cryptsetup,
	whose spellings are accepted too. *adiantum8*, *hpolyc*, *hpolyc8*,
	*hpolyc20*, *vcv*, *tct1* and *tct2* do not; nor do the authenticated
	*adiantum-ae*, *riv* and *otr*. Those are published designs with little or
	no deployment, in code that nobody has audited. *riv* and *otr* have 128-bit
	keys, and NEC holds patents on OTR.

	Existing volumes also open with *aes*, *serpent* or *twofish*,
	in *xts* or *cbc*, with the IV *plain*, *plain64*, *benbi* or
	*essiv:*_HASH_, as in *serpent-xts-plain64*. Those are not offered for new ones.

*--authenticated*
	Make changed data an I/O error instead of noise. Picks *adiantum-ae*, and takes
	9 MiB and 0.8% more room. An older copy of a sector is not detected. Writing a
	damaged sector whole heals it. An image that is cut off opens only read-only.

*--filesystem* _TYPE_
	Also make a filesystem: ext2, ext3 or ext4; as root also btrfs, xfs, f2fs,
	exfat or vfat. Through sudo, it belongs to the user who asked. In an
	image of up to 64 GiB, ext's inode tables take their room at once: 1.6% of
	the size, or 6.3% below 512 MiB. Where there is no route, ext is built in
	memory.

*--from* _DIRECTORY_
	Have *format* fill the new filesystem, ext4 by default, from this directory.
	Without *--size*, an image file grows to fit. It fails if the directory
	changes meanwhile, or holds the image or its header.

*--label* _TEXT_
	Up to 47 bytes to find the volume by.

*--sector-size* _BYTES_
	512, 1024, 2048 or 4096 (*format*'s default). *encrypt* and *reencrypt* refuse
	one that the content could not be mounted with.

*--key-size* _BITS_
	The size of the volume key, where the cipher offers a choice.

*--abandon*
	Have *reencrypt* drop a run that has converted and moved nothing, such as one
	that cryptsetup began and could not go on with. The volume is then as before.

*--header* _FILE_
	The header is in this file, and _IMAGE_ holds only data. Writing is refused
	if the data would lie over a LUKS header, or if _IMAGE_ has a header of its
	own for another volume key.

*--partition* _NUMBER_
	The volume is in this partition of _IMAGE_. A GPT may be made for any sector
	size. An MBR is read with the disk's own, unless only the other size fits
	the disk, or starts the table at 1 MiB and alone leads to a LUKS header. A
	place found that way is never formatted, grown, converted or restored, nor
	written in plain mode or with *--header*. Those also refuse where they could
	ruin a volume that the other size finds.

*--type* luks|plain
	Plain mode has no header, and cannot tell a wrong key. Its *--key-file* is
	the raw key, and *--cipher*, *--sector-size* and the next three options must
	be the same at every use.

*--offset* _SECTORS_, *--skip* _SECTORS_, *--iv-large-sectors*
	As in cryptsetup: where the data starts and the first IV, both in units of
	512 bytes; and whether IVs count whole sectors instead. *format* takes
	*--offset* too.

## Using a volume

*--readonly*, *-r*
	Never write, not even to recover.

*--allow-discards*
	Pass TRIM on to the disk, which then shows what is unused. Given to
	*format* or *encrypt*, it is stored in the header. The FUSE routes never
	discard.

*--direct*, *--no-direct*
	Keep the ciphertext out of the page cache, or let it in. A block device is
	served directly by default. An image file is not, because small files are
	then slower to read. Where direct I/O does not work the cache is used;
	*status* shows which.

*--engine* auto|io_uring|pread
	With *auto*, the default, direct I/O goes through io_uring wherever that keeps
	the disk at work: it reads ahead of a sequential reader, starts a large write
	before all of it is encrypted, and keeps neighbouring writes in order. Lone
	small requests and cached ones use *pread*(2) and *pwrite*(2), which are
	cheaper for those. *io_uring* sends them through a ring too, and *pread* uses
	no ring at all. Where io_uring is denied, as in Docker, or older than Linux
	5.6, every setting means *pread*; *status* shows which is in use.

*--route* kernel|loop|fuse
	Attach through the kernel's NBD driver, or through nbdcrypt's FUSE bridge and
	then a loop device or fuse2fs. The default is the first that works.

*--options* _OPTIONS_, *-o*
	Mount options, separated by commas.

*--mount* _DIRECTORY_
	For *enable*: also mount the filesystem there.

*--socket* _PATH_
	Where *serve* listens. A dead socket there is replaced.

*--run* _COMMAND_
	Run a shell command, close the volume however that ends, and exit with its
	status, or with that of a failure to close. *serve* sets _$uri_ and
	_$unixsocket_, and *mount* sets _$mountpoint_. Whatever still uses the mount
	afterwards is cut off, and the status is 5.

*--name* _NAME_
	What *mount* and *open* call the volume; by default, after its image.

*--auto-close*
	Close the volume once it is no longer mounted. For root, *umount*(8) then
	returns only when the data is on the disk; see *mount.nbdcrypt*(8). Without
	root it returns earlier, so use *close* in its place before you copy or unplug
	the image.

*--from* _FILE_, *--to* _FILE_
	The plaintext of *import*, *export* and *extract*. *-* is standard input or output.

*--salvage*
	Have *export* write zeroes for damaged and unreadable sectors, list them,
	and exit with status 6. If the disk cannot read an authenticated volume's
	journal or size, it and *verify* go on, and say what is in doubt.

*--repair*
	Have *check* ask, then mend a damaged copy of the header and the filesystem,
	and check them again. The fsck removes what it cannot mend. A filesystem is
	not repaired while sectors fail their check, nor if it is btrfs.

## General

*--force*, *-q*
	Go ahead without asking. Without a terminal, every question is a refusal.

*--quiet*
	Print no notes, confirmations or progress; only results, questions, warnings
	and errors.

*--json*
	Print one JSON object. Sizes and offsets are in bytes. Later releases may
	add fields, and keep those that there are.

*--help*, *--version*

# ADDRESSES

A volume on another machine is decrypted on this one, so only ciphertext
crosses the network. Nothing locks it: make sure that it has one writer. A server
that cannot flush gets a warning: if it loses power, saved data may be lost. A
relative path to a file on this machine counts from the working directory;
*status* and *enable* use the absolute form.

*nbd://*_HOST_[:_PORT_][/_EXPORT_], *nbd+unix:///?socket=*_PATH_
	An NBD URI that nbdkit's nbd plugin takes. The server must accept a second connection after the first has
	closed; give qemu-nbd *--persistent*.

*ssh://*[_USER_@]_HOST_[:_PORT_]/_PATH_[?_SETTINGS_]
	Through SFTP, with a key or an agent. A path that starts with /~/ is in the
	home directory. The settings, joined by &, are *identity=*_FILE_,
	*known-hosts=*_FILE_ and *config=*_FILE_.

*https://*_HOST_/_PATH_[#*cainfo=*_FILE_], *http://*...
	Read-only. The server must answer range requests.

# EXIT STATUS

|[ 0
:< Success
|  1
:  Wrong usage, or not confirmed
|  2
:  Wrong key, or no permission
|  3
:  Out of memory
|  4
:  Not a usable volume or device; *check* found damage, or could not check
|  5
:  Busy
|  6
:  Data failed its authentication

A conversion that Ctrl-C has paused dies of the signal, which a shell shows as
130.

# LIMITS

|[ Key file
:< 8 MiB
|  Typed or piped passphrase
:  8192 bytes; a terminal passes on only 4095
|  One header copy; all keyslots
:  4 MiB; 128 MiB
|  A header's JSON
:  32 levels, 32768 values
|  Keyslots; tokens
:  32; 32
|  Argon2
:  What is free, and 4 GiB in a new keyslot; 1 TiB for memory times passes
|  PBKDF2
:  1,000,000,000 iterations
|  Configuration file
:  64 KiB, in lines of 8192 bytes
|  Connections to one volume
:  64
|  One NBD request
:  64 MiB
|  Ranges that verify lists
:  100,000
|  A tree for ls and extract
:  256 levels; 10,000,000 names in a directory

Each of a connection's eight workers keeps a buffer as large as its largest
request. Beyond 8 MiB that is given back after a write, and after a read at the
worker's next request. So a client that goes idle after 64 MiB reads holds up to
512 MiB until it disconnects. A server whose memory is locked gives none back.

# ENVIRONMENT

_NBDCRYPT_KERNEL_
	Run the ciphers on this SIMD kernel, if the CPU can: *portable*; *armv6*,
	*neon* or *neon-aes* on ARM; *ssse3*, *aesni*, *avx2-noaes*, *avx2*,
	*avx2-vaes* or *avx512* on x86.

_XDG_RUNTIME_DIR_
	Where sockets and a user's open volumes are kept.

_NBDCRYPT_RUNTIME_DIR_, _NBDCRYPT_CONFIG_DIR_
	Other places for the record of open volumes, and for _/etc/nbdcrypt_.

_CURL_CA_BUNDLE_, _SSL_CERT_FILE_
	The certificates that an https address is checked against.

# SEE ALSO

*nbdcrypt.conf*(5), *mount.nbdcrypt*(8), *nbdkit-crypt-filter*(1),
*nbdkit-uring-plugin*(1), *cryptsetup*(8), and the manual in the source's _docs_ directory, which the
Debian package puts in _/usr/share/doc/nbdcrypt_
