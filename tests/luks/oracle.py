"""The real cryptsetup, and dm-crypt's sector modes in Python, to hold nbdcrypt against."""

import hashlib
import json
import os
import random
import shlex

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from luks import header
from support import BUILD, KIB, MIB, PASSPHRASE, QUICK_KDF, Volume, nbdcrypt, run, tool

DATA_BYTES = 16 * KIB
QUICK_ARGON2 = ("--pbkdf-memory", "64", "--pbkdf-force-iterations", "4")


def cryptsetup(*arguments, **options):
    return run(tool("cryptsetup"), "-q", *arguments, **options)


def key_file(path, content):
    path.touch(0o600)
    path.write_bytes(content)
    return path


def noise(count, seed=0):
    return random.Random(seed).randbytes(count)


def luks_format(path, *options, offset=2 * MIB, kdf=QUICK_KDF):
    """A volume of DATA_BYTES made by cryptsetup; its header is small, so that this is quick."""
    path.write_bytes(b"")
    os.truncate(path, offset + DATA_BYTES)
    volume = Volume(path, key_file(path.with_suffix(".key"), PASSPHRASE))
    cryptsetup("luksFormat", *volume.arguments, "--offset", offset // 512, *kdf, *options)
    return volume


def luks_add_key(volume, name, *options):
    new = key_file(volume.path.with_name(name), name.encode())
    luks2 = info(volume.path, *volume.options)["type"] == "luks2"
    xts = ("--keyslot-cipher", "aes-xts-plain64", "--keyslot-key-size", 512) * luks2
    cryptsetup("luksAddKey", volume.path, new, *volume.arguments[1:], *xts, *QUICK_KDF, *options)
    return new


def key_add(volume, name, *options, **expectations):
    new = key_file(volume.path.with_name(name), name.encode())
    arguments = (*volume.arguments, "--new-key-file", new, *QUICK_KDF, *options)
    nbdcrypt("key", "add", *arguments, **expectations)
    return new


def volume_key(volume):
    target = volume.path.with_suffix(".volume-key")
    target.unlink(missing_ok=True)
    cryptsetup("luksDump", "--dump-volume-key", "--volume-key-file", target, *volume.arguments)
    return target.read_bytes()


def opens(path, key, *options):
    """Whether the key opens the volume; both tools must agree."""
    arguments = (path, "--key-file", key, *options)
    ours = nbdcrypt("key", "test", *arguments, status=None)
    theirs = cryptsetup("open", "--test-passphrase", *arguments, status=None)
    assert ours.returncode == theirs.returncode and ours.returncode in (0, 2), ours.err + theirs.err
    return ours.returncode == 0


def info(path, *options, **expectations):
    return json.loads(nbdcrypt("info", path, "--json", *options, **expectations).stdout)


def fingerprint(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha1").digest()


def refused(volume, *verb, status, saying):
    """Run a verb that must fail with these words, and change nothing."""
    before = fingerprint(volume.path)
    done = nbdcrypt(*verb, *volume.arguments, status=status)
    assert saying in done.err
    assert status == 2 or "wrong passphrase" not in done.err
    assert fingerprint(volume.path) == before
    return done


def follow(command, **options):
    """Run the command of a hint as its reader would, in a shell."""
    return run("sh", "-c", f"PATH={shlex.quote(str(BUILD))}; {command}", **options)


def erase_keyslot(path, number=0):
    """Blank one sector of it, as a stray write or a discard would."""
    header.write_at(path, header.keyslot_range(path, number)[0] + 100 * KIB, bytes(512))


def aes_sectors(cipher, key, plaintext, sector_bytes, first_iv=0):
    """What dm-crypt would store, for aes-xts-plain64, aes-xts-plain or aes-cbc-essiv:sha256."""

    def encrypt(key, mode, data):
        return Cipher(algorithms.AES(key), mode).encryptor().update(data)

    stored = b""
    for at in range(0, len(plaintext), sector_bytes):
        number = (first_iv + at // 512) % 2 ** (32 if cipher.endswith("plain") else 64)
        iv = number.to_bytes(16, "little")
        if "essiv" in cipher:
            mode = modes.CBC(encrypt(hashlib.sha256(key).digest(), modes.ECB(), iv))
        else:
            mode = modes.XTS(iv)
        stored += encrypt(key, mode, plaintext[at : at + sector_bytes])
    return stored
