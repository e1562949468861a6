nbdcrypt.conf(5)

# NAME

nbdcrypt.conf - a volume that systemd opens at boot or when it is plugged in

# SYNOPSIS

_/etc/nbdcrypt/NAME.conf_

# DESCRIPTION

Each file describes one volume, which *nbdcrypt@*_NAME_*.service* opens as
_/dev/nbdcrypt/NAME_. *nbdcrypt enable* writes the file, and *nbdcrypt disable*
renames it to _NAME.conf.disabled_. A file written by hand works the same;
*systemctl enable* plays no part.

A drive's service starts when the drive appears and stops when it goes. Any
other starts during the boot. The boot waits for neither.

After a change, check the file and apply it:

```
nbdcrypt service NAME --check
systemctl daemon-reload
systemctl restart nbdcrypt@NAME
```

# SYNTAX

The file is UTF-8 text of at most 64 KiB, in lines of at most 8192 bytes. Each
line is _key_ *=* _value_, the optional heading *[volume]*, or a comment that
begins with *#* or *;*.

Letter case, hyphens and underscores in a key do not matter. A key may not have
two values. A switch is *yes* or *no*; *true*, *false*, *on*, *off*, *1* and *0*
also work. Paths are absolute.

A value may stand in single or double quotes; there are no escapes. A comment
may follow it after a space, so a value that holds " #" or " ;" needs the
quotes. *key-command* goes to the shell as it stands, unless one pair of quotes
encloses all of it.

# THE VOLUME

*image* = _path_ | _TAG_*=*_value_ | _URI_
	Where the volume is. Required. Name a drive by *UUID=*, *LABEL=*,
	*PARTUUID=*, *PARTLABEL=* or a link under _/dev/disk_, since _/dev/sda1_ may
	be another drive tomorrow.

*mount* = _directory_
	Mount the volume's filesystem there. To have it checked first, leave this
	out and use an fstab line.

*options* = _list_
	Options for that mount, as in *mount*(8).

*owner* = _uid_*:*_gid_
	Who owns the files of that mount if its filesystem stores no owners: FAT,
	exFAT and NTFS. Give numbers, as *id*(1) prints them. *sudo nbdcrypt enable*
	writes those of the user who ran it. The default is root.

*auto* = *yes* | *no*
	With *no*, only *systemctl start* or an fstab line opens the volume. The
	default is *yes*.

*network* = *yes* | *no*
	Start after the network is up, and stop before it goes down. The default is
	*yes* for a URI. Set it for an iSCSI disk, and for an image, header or key
	file on a network filesystem or in a volume that needs the network.

*readonly*, *allow-discards*, *iv-large-sectors* = *yes* | *no*
	As the options of these names in *nbdcrypt*(1). The default is *no*.

*direct* = *yes* | *no*
	As *--direct* and *--no-direct*. The default is *yes* for a block device.

*engine*, *route*, *header*, *partition*, *key-slot*, *type*, *cipher*, *key-size*, *sector-size*, *offset*, *skip*
	As the options of these names in *nbdcrypt*(1).

# THE KEY

Give at most one of the first three. With none, the header's clevis tokens are
tried. Then systemd's password agents ask for the passphrase, up to three times:
on the console during the boot, in the terminal of *systemctl start*, or in
*systemd-tty-ask-password-agent*(1).

Volumes derive their keys one at a time, so that they do not run out of memory
together. A wrong key fails the service, which is not restarted.

*key-file* = _path_
	The key is this file, byte for byte. A file that every user can read draws
	a warning.

*key-credential* = _name_
	The key is the systemd credential of this name: the file
	_/etc/credstore.encrypted/name_ as *systemd-creds*(1) makes it, or else
	_/etc/credstore/name_.

*key-command* = _command_
	The key is what this command prints, byte for byte, at most 64 KiB. It runs
	in _/bin/sh_, as root within the service's restrictions; these then let it
	reach the network and character devices such as a TPM. If it fails, it is
	tried again after 1, 2, 4, 8 and then every 16 seconds. Each try is logged.

*keyfile-offset*, *keyfile-size* = _bytes_
	The key is only this part of the key file or the credential.

*clevis* = *yes* | *no*
	With *yes*, clevis may reach what a key command may, and is tried again like
	one. *nbdcrypt enable* writes that if the volume has a clevis token. With
	*no*, tokens are passed over. By default each is tried once, for 15 seconds
	in all, with neither the network nor the TPM.

*key-timeout* = _time_
	The limit for all tries of the command or of clevis together, and for each
	answer to the prompt: *90s*, *5min*, *1h*, up to a week. The default is 90
	seconds for a command or with *clevis = yes*, and no limit for the prompt.

# FSTAB

A line of *fstab*(5) whose first field is _/dev/nbdcrypt/NAME_ is mounted each
time the volume opens, unless it has *noauto*, and unmounted before it closes:

```
/dev/nbdcrypt/usb  /mnt/usb  ext4  nofail,nosuid,nodev  0  2
```

Without *nofail*, the boot waits for the volume, and fails if it is absent. Add
*\_netdev* if the volume needs the network.

# UNITS

*nbdcrypt@*_NAME_*.service*
	Active once the device is usable and *mount* is mounted. A service that
	needs the volume says *BindsTo=* and *After=* this unit. Stopping it, and
	unmounting, may each take 15 minutes. If it is killed, the unit unmounts the
	filesystem and removes the device.

*nbdcrypt-*_NAME_*-*_PID_*.scope*
	Holds a volume that root opened with *nbdcrypt mount* or *nbdcrypt open*.
	Stopping it closes the volume, even if it is in use.

*nbdcrypt-open@*_NAME_*.target*
	Active while the volume is open. At shutdown it keeps the volume open until
	ordinary services have stopped.

*nbdcrypt-sleep.service*
	Before the machine sleeps, pauses the programs that use root's open volumes
	and flushes the volumes.

*nbdcrypt-generator*
	Turns these files and the fstab into the units' dependencies, at boot and on
	*systemctl daemon-reload*.

# ENVIRONMENT

*NBDCRYPT_CONFIG_DIR*
	Another directory for *nbdcrypt enable*, *disable* and *service*. They then
	leave systemd alone.

# EXAMPLE

```
[volume]
image = UUID=0b5ad1a4-6f3c-4a52-9d0e-7c1b2e8f4a61
mount = /mnt/backup
key-command = clevis decrypt < /etc/nbdcrypt/backup.jwe
```

# SEE ALSO

*nbdcrypt*(1), *fstab*(5), *systemd-creds*(1), *systemd.generator*(7)
