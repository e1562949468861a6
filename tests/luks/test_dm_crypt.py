"""Against the real dm-crypt and cryptsetup on Debian's kernel, all in one boot."""

import os
import shlex
import traceback

import pytest
from frozen.volumes import CIPHERS, SHARED_CIPHERS
from luks import header
from luks.oracle import QUICK_ARGON2, key_add, key_file, noise, refused
from support import KIB, MIB, PASSPHRASE, QUICK_KDF, TIB, Volume
from vm.machine import boot

PIECE = 16 * KIB
# The second piece straddles the sector whose IV is the first to need more than 32 bits.
PLACES = (0, 2 * TIB - PIECE // 2)
SIZE = 2 * TIB + MIB
ADIANTUM, ADIANTUM20 = (f"xchacha{rounds},aes-adiantum" for rounds in (12, 20))
QUICK = shlex.join(QUICK_KDF)

MADE_BY_US = [
    "--cipher adiantum",
    "--cipher adiantum20 --sector-size 512",
    "--cipher aes-xts --sector-size 2048",
    "--cipher aes-cbc-essiv",
    f"--cipher {ADIANTUM}-plain --sector-size 1024",
]
MADE_BY_THEM = [
    f"-c {ADIANTUM}-plain64 -s 256 --sector-size 4096 {shlex.join(QUICK_ARGON2)}",
    f"-c {ADIANTUM20}-plain -s 256 --sector-size 2048 {QUICK}",
    f"-c {ADIANTUM}-plain64 -s 256 --type luks1 {QUICK}",
    f"-c aes-xts-plain -s 256 --sector-size 4096 {QUICK}",
    f"-c 'capi:adiantum(xchacha20,aes)-plain64' -s 256 {QUICK}",
]
PLAIN = [
    f"--cipher {ADIANTUM}-plain64 --sector-size 4096 --offset 24 --skip 40",
    f"--cipher {ADIANTUM20}-plain64 --sector-size 4096 --skip 80 --iv-large-sectors",
    "--cipher aes-cbc-essiv:sha256 --sector-size 1024 --skip 6 --iv-large-sectors",
    "--cipher 'capi:xts(aes)-plain64' --sector-size 512 --offset 3 --skip 5",
]
OTHER_SPELLINGS = [
    "capi:cbc(aes)-essiv:sha256",
    "capi:essiv(cbc(aes),sha256)-plain64",
    "capi:adiantum(xchacha12,aes)-plain64",
]


def blank(folder, name, key=PASSPHRASE, size=SIZE):
    (folder / name).write_bytes(b"")
    os.truncate(folder / name, size)
    return Volume(folder / name, key_file(folder / f"{name}.key", key))


def words(*arguments):
    return shlex.join(map(str, arguments))


def on_disk(vm, volume, script, **expectations):
    """Run a script with the volume plugged in as a disk; "$@" are its arguments."""
    device = vm.plug(volume.path)
    try:
        return vm.run(f"set -- {words(device, *volume.arguments[1:])}\n{script}", **expectations)
    finally:
        vm.unplug(volume.path)


def exchange(vm, volume):
    """dm-crypt reads what nbdcrypt wrote and writes over it; then nbdcrypt reads that."""
    ours, theirs = noise(2 * PIECE, 1), noise(2 * PIECE, 2)
    with volume.connect() as disk:
        for at, place in zip((0, PIECE), PLACES, strict=True):
            disk.pwrite(ours[at : at + PIECE], place)
        size = disk.get_size()
    dd = f"dd bs={PIECE} count=1 status=none"
    reads = (f"{dd} if=/dev/mapper/x skip={place}B iflag=direct" for place in PLACES)
    writes = (f"{dd} of=/dev/mapper/x seek={place}B oflag=direct" for place in PLACES)
    script = [
        'cryptsetup open "$@" x',
        "trap 'cryptsetup close x' EXIT",
        *reads,
        *writes,
        "blockdev --getsize64 /dev/mapper/x",
    ]
    assert on_disk(vm, volume, "\n".join(script), input=theirs).stdout == ours + b"%d\n" % size
    with volume.connect() as disk:
        assert b"".join(disk.pread(PIECE, place) for place in PLACES) == theirs


def made_by_us(vm, options):
    (vm.share / "ours").unlink(missing_ok=True)
    exchange(vm, Volume.format(vm.share / "ours", *shlex.split(options), size=SIZE))


def made_by_them(vm, options):
    volume = blank(vm.share, "theirs", size=2 * MIB + SIZE)
    on_disk(vm, volume, f'cryptsetup luksFormat -q "$@" --offset 4096 {options}')
    exchange(vm, volume)


def plain(vm, options):
    volume = blank(vm.share, "plain", noise(32))
    volume.options = ("--type", "plain", "--key-size", 256, *shlex.split(options))
    exchange(vm, volume)


def spelling(vm, name):
    plain(vm, words("--cipher", name, "--sector-size", 512))


def keys_survive_either_tool(vm, _):
    """With the kernel's help, cryptsetup encrypts its keyslots with Adiantum."""
    volume = Volume.format(vm.share / "keys", size=SIZE)
    theirs = key_file(vm.share / "their-key", b"theirs")
    on_disk(vm, volume, f'cryptsetup luksAddKey "$@" {words(theirs)} {QUICK}')
    assert "adiantum" in header.metadata(volume.path)["keyslots"]["1"]["area"]["encryption"]
    volume.key_file = key_add(Volume(volume.path, theirs), "our-key")
    exchange(vm, volume)


def dm_crypt_refuses(vm, cipher):
    volume = Volume.format(vm.share / cipher, "--cipher", cipher, size=MIB)
    done = on_disk(vm, volume, 'cryptsetup open "$@" x || exit; cryptsetup close x', status=None)
    assert done.returncode != 0 and "reload ioctl" in done.err, done.err


def we_refuse(vm, case):
    options, saying = case
    volume = blank(vm.share, "foreign", size=16 * MIB)
    on_disk(vm, volume, f'cryptsetup luksFormat -q "$@" --offset 4096 {QUICK} {options}')
    refused(volume, "export", "--to", "-", status=4, saying=saying)


def control_group_limit_gives_exit_3(vm, _):
    volume = Volume.format(vm.share / "large", size=MIB)
    with header.editing(volume.path) as metadata:
        metadata["keyslots"]["0"]["kdf"] |= {"type": "argon2id", "time": 4, "cpus": 1}
        metadata["keyslots"]["0"]["kdf"]["memory"] = 128 * KIB
    script = f"""
        grep -q cgroup2 /proc/mounts || mount -t cgroup2 none /sys/fs/cgroup
        cd /sys/fs/cgroup
        echo +memory > cgroup.subtree_control
        mkdir -p small/inner
        echo 96M > small/memory.max
        echo $$ > small/inner/cgroup.procs
        exec nbdcrypt key test {words(*volume.arguments)}
    """
    assert "control group's memory limit" in vm.run(script, status=3).err


@pytest.mark.vm
@pytest.mark.xdist_group("guests")
def test_against_dm_crypt(tmp, full):
    ours_alone = [cipher for cipher in CIPHERS if cipher not in SHARED_CIPHERS]
    checks = {
        made_by_us: MADE_BY_US,
        made_by_them: MADE_BY_THEM,
        plain: PLAIN,
        spelling: OTHER_SPELLINGS,
        keys_survive_either_tool: [None],
        dm_crypt_refuses: ours_alone if full else ["adiantum8", "adiantum-ae"],
        we_refuse: [
            ("--integrity hmac-sha256 --integrity-no-wipe", "dm-integrity"),
            ("--cipher cipher_null", "cipher_null"),
        ],
        control_group_limit_gives_exit_3: [None],
    }
    failures = []
    with boot(tmp) as vm:
        for check, cases in checks.items():
            for case in cases:
                try:
                    check(vm, case)
                except AssertionError:
                    failures.append(f"{check.__name__} {case}\n{traceback.format_exc()}")
    assert not failures, "\n".join(failures)
