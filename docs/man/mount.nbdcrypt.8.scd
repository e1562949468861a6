mount.nbdcrypt(8)

# NAME

mount.nbdcrypt, umount.nbdcrypt - mount and unmount an encrypted volume

# SYNOPSIS

*mount -t nbdcrypt* _IMAGE_ _DIRECTORY_ [*-o* _OPTIONS_]

*umount* _DIRECTORY_

# DESCRIPTION

*mount*(8) and *umount*(8) run these helpers. Mounting is as by
*nbdcrypt mount --auto-close*, and finds the filesystem's type. A volume that is mounted there
already is left so. In _/etc/fstab_:

```
UUID=... /mnt/usb nbdcrypt key-file=/root/usb.key,nofail 0 0
```

Unmounting closes the volume and wipes its key, and returns once the data is on
the disk. While the volume is mounted elsewhere too, it is only written out. It
closes by itself within seconds of its last use. That is also so, and *umount*
does not wait, with *-l*, for a user other than root, and once a copy of the
mount in another namespace has been unmounted. If a write is lost then,
*nbdcrypt status* shows the volume as failed.

Without a key, the terminal is asked for the passphrase; when systemd mounts,
its password agents are. systemd waits for the filesystems that hold the key
file and the header, and allows 15 minutes unless *x-systemd.mount-timeout* is
given. The desktop does not ask for the passphrase of a drive that is mounted at
boot or by *x-systemd.automount*.

# OPTIONS

The settings of *nbdcrypt.conf*(5) are options, except *image*, *mount*,
*options*, *auto*, *network* and *key-credential*. A switch needs no value. Put a value that has a
comma in double quotes. Every user can read fstab and the helper's command
line, so keep secrets out of *key-command*.

*name=*_NAME_
	What to call the volume; by default after _DIRECTORY_, as in _mnt-usb_.

*ro*
	Opens the volume read-only too.

*trusted*
	What lies on removable media or on another machine is mounted *nosuid,nodev*,
	unless this is given. *mount* does not pass *suid* and *dev* on.

*remount*
	Changes only the filesystem's options.

*offset=*_BYTES_
	Is *mount*'s own, and makes a loop device. It never reaches the helper.

All others go to the filesystem. *--namespace* is not supported.

# EXIT STATUS

As *mount*(8) has it: 1 for wrong usage, and 32 for any other failure, a wrong
key or a lost write among them.

# SEE ALSO

*nbdcrypt*(1), *nbdcrypt.conf*(5), *fstab*(5), *systemd.mount*(5)
