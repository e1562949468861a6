"""AES, Serpent and Twofish against the real dm-crypt: every mode, key size, IV and spelling."""

import itertools
import shlex
from dataclasses import dataclass

import pytest
from frozen.volumes import NARROW_SKIP, NARROW_VOLUMES, plaintext, raw_key, thaw
from luks.narrow import REFUSED_BY_BOTH, SPELLINGS, encrypted, plain_volume
from luks.oracle import key_file, noise
from stack.helpers import FILTER, nbdkit
from support import KIB, MIB, PASSPHRASE, QUICK_KDF, Volume, connect, nbdcrypt
from vm.machine import boot

DATA = noise(16 * KIB)
KEY_BYTES = {"aes": (16, 24, 32), "serpent": (16, 24, 32), "twofish": (16, 24, 32)}
IVS = ("plain", "plain64", "benbi", "essiv:sha256")
# Debian's kernel has no sm3.
HASHES = ("md4", "md5", "sha3-256", "blake2b-256", "streebog256", "wp256")
SERPENT_HASHES = ("sha1", "rmd160", "blake2b-160", "sha224", "sha3-224")
LUKS = [
    "--type luks1 -c aes -s 192 --hash ripemd160",
    "--type luks1 -c serpent-cbc-essiv:wp256 -s 256 --hash whirlpool",
    "--type luks1 -c twofish-xts-benbi -s 512 --hash sha1",
    "--type luks1 -c aes-xts-plain64:sha256 -s 512",
    "-c aes-xts-plain64 -s 384 --sector-size 4096",
    "-c serpent-xts-essiv:sha256 -s 512 --sector-size 2048",
    "-c twofish-cbc-benbi -s 128 --sector-size 1024",
    "-c 'capi:cbc(serpent)-plain64' -s 192 --sector-size 512",
]


@dataclass
class Mapping:
    cipher: str
    key: bytes
    sector_bytes: int = 512
    large_ivs: bool = False
    skip: int = 2**32 - 8
    data: bytes = DATA

    def table_line(self, place=0):
        options = [f"sector_size:{self.sector_bytes}", *["iv_large_sectors"] * self.large_ivs]
        start, disk = place // 512, "/dev/loop0"
        target = (self.cipher, self.key.hex(), self.skip, disk, start, len(options), *options)
        return " ".join(map(str, (start, len(self.data) // 512, "crypt", *target)))

    def agrees(self, folder, stored):
        options = ("--skip", self.skip, *["--iv-large-sectors"] * self.large_ivs)
        size = {"sector_bytes": self.sector_bytes}
        volume = plain_volume(folder / "theirs", self.cipher, self.key, *options, **size)
        volume.path.write_bytes(stored)
        ours = encrypted(folder, self.cipher, self.key, self.data, *options, **size)
        return ours == stored and volume.read() == self.data


def mappings():
    """The seven ways to count sectors take turns, and so each IV meets them all."""
    ways = itertools.cycle([(512, False), *itertools.product((1024, 2048, 4096), (False, True))])
    for cipher, sizes in KEY_BYTES.items():
        for (mode, keys), size, iv in itertools.product((("xts", 2), ("cbc", 1)), sizes, IVS):
            sector_bytes, large = next(ways)
            skip = 2**32 * (sector_bytes // 512 if large else 1) - 8
            yield Mapping(f"{cipher}-{mode}-{iv}", noise(keys * size), sector_bytes, large, skip)
    for cipher, name in zip(itertools.cycle(KEY_BYTES), HASHES):
        yield Mapping(f"{cipher}-xts-essiv:{name}", noise(64))
    for name, size in zip(SERPENT_HASHES, (1, 5, 20, 29, 31), strict=True):
        yield Mapping(f"serpent-cbc-essiv:{name}", noise(size))
    yield Mapping("serpent-xts-plain64", noise(42))
    yield Mapping("aes-xts-benbi", noise(32), skip=2**53 - 8)
    for iv in ("plain", "benbi"):
        yield Mapping(f"capi:essiv(cbc(twofish),sha256)-{iv}", noise(32))
    for name in SPELLINGS:
        yield Mapping(name, noise(32))


def stored_by_dm_crypt(vm, parts):
    """One device has them all, since every process takes the guest long. They are of one size."""
    size = len(parts[0].data)
    table = "\n".join(part.table_line(number * size) for number, part in enumerate(parts))
    (vm.share / "table").write_text(table + "\n")
    script = f"""
        dmsetup create x table
        dd of=/dev/mapper/x bs={size} oflag=direct
        dmsetup remove x
        dd if=/dev/loop0 bs={size} count={len(parts)} iflag=direct
    """
    stored = vm.run(script, input=b"".join(part.data for part in parts)).stdout
    return [stored[at : at + size] for at in range(0, len(stored), size)]


def made_by_cryptsetup(vm, number):
    volume = Volume(vm.share / f"{number}.img", key_file(vm.share / "key", PASSPHRASE))
    script = f"""
        set -- /run/image --key-file key
        truncate -s {2 * MIB + len(DATA)} /run/image
        cryptsetup luksFormat -q "$@" --offset 4096 {shlex.join(QUICK_KDF)} {LUKS[number]}
        cryptsetup open "$@" x
        dd of=/dev/mapper/x bs={len(DATA)} oflag=direct
        cryptsetup close x
        mv /run/image {volume.path.name}
    """
    vm.run(script, input=DATA)
    return volume


@pytest.mark.vm
@pytest.mark.full
@pytest.mark.xdist_group("guests")
def test_against_dm_crypt(tmp):
    all_mappings, frozen, frozen_bytes = list(mappings()), [], []
    for name, (cipher, _) in NARROW_VOLUMES.items():
        frozen.append(Mapping(cipher, raw_key(name), skip=NARROW_SKIP, data=plaintext(name)))
        frozen_bytes.append(thaw(tmp, name).path.read_bytes())
    with boot(tmp) as vm:
        vm.run("modprobe -a loop dm-crypt; truncate -s 4M /run/disk; losetup /dev/loop0 /run/disk")
        stored = zip(all_mappings, stored_by_dm_crypt(vm, all_mappings), strict=True)
        assert stored_by_dm_crypt(vm, frozen) == frozen_bytes
        for name in REFUSED_BY_BOTH:
            table = Mapping(name, noise(32)).table_line().encode()
            assert "reload ioctl" in vm.run("dmsetup create x", input=table, status=1).err
        volumes = [made_by_cryptsetup(vm, number) for number in range(len(LUKS))]

    assert [ours.table_line() for ours, theirs in stored if not ours.agrees(tmp, theirs)] == []
    for volume, options in zip(volumes, LUKS, strict=True):
        assert volume.read() == DATA, options
        stack = (f"--filter={FILTER}", "file", volume.path, f"key-file={volume.key_file}")
        with nbdkit(tmp, *stack) as uri, connect(uri) as client:
            assert client.pread(len(DATA), 0) == DATA, options
        if "luks1" not in options:
            nbdcrypt("reencrypt", *volume.arguments, "--force", *QUICK_KDF)
            exported = volume.path.with_suffix(".header")
            nbdcrypt("decrypt", *volume.arguments, "--force", "--header", exported)
            assert volume.path.read_bytes()[: len(DATA)] == DATA, options
