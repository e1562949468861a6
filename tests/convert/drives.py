"""Images with known plaintext, on their way from one state to another."""

import contextlib
import itertools
import os
import signal
from dataclasses import dataclass
from pathlib import Path

from luks.oracle import cryptsetup, info, key_file, noise
from stack.mishaps import meddled
from support import MIB, NBDCRYPT, PASSPHRASE, QUICK_KDF, Volume, nbdcrypt, run, tool

TAG = b"<plaintext here>"
XTS = ("--cipher", "aes-xts-plain64")
OFFLINE = ("reencrypt", "--force-offline-reencrypt")


def plaintext(size, seed=0):
    """Noise with a tag in every 512 bytes, which no ciphertext has."""
    data = bytearray(noise(size, seed))
    for at, byte in enumerate(TAG):
        data[at::512] = bytes([byte]) * len(range(at, size, 512))
    return bytes(data)


@dataclass
class Drive:
    path: Path
    key: Path
    data: bytes
    header: Path | None = None

    @classmethod
    def plain(cls, tmp, size, detached=False):
        drive = cls(tmp / "drive.img", key_file(tmp / "key", PASSPHRASE), plaintext(size))
        drive.path.write_bytes(drive.data)
        drive.header = tmp / "header" if detached else None
        return drive

    @classmethod
    def encrypted(cls, tmp, size, *options, detached=False):
        """cryptsetup makes it, with a header of 2 MiB: that is quick, and makes the steps short."""
        drive = cls.plain(tmp, size, detached)
        os.truncate(drive.path, size + (0 if detached else 2 * MIB))
        small = ("--luks2-keyslots-size", 2 * MIB - 32768)
        placed = () if detached else ("--offset", 4096)
        cryptsetup("luksFormat", *drive.arguments, *XTS, *QUICK_KDF, *small, *placed, *options)
        drive.volume.write(drive.data)
        return drive

    @property
    def place(self):
        return ("--header", self.header) if self.header else ()

    @property
    def volume(self):
        return Volume(self.path, self.key, self.place)

    @property
    def arguments(self):
        return self.volume.arguments

    def command(self, verb, *options):
        kdf = QUICK_KDF if verb == "encrypt" else ()
        return (verb, *self.arguments, "--force", *kdf, *options)

    def convert(self, verb, *options, **expectations):
        return nbdcrypt(*self.command(verb, *options), **expectations)

    def conversion(self):
        """What info says of it; None also where there is no header to ask."""
        if nbdcrypt("info", self.path, *self.place, "--json", status=None).stdout:
            return info(self.path, *self.place, status=None)["conversion"]

    def stop(self, command, moment, number):
        """Send a signal at a system call. Returns whether the command got that far."""
        prefix = meddled(self.path.parent, f"{moment}:signal={int(number)}")
        done = run(*prefix, *command, status=None)
        trace = (self.path.parent / "trace").read_text()
        was_stopped = done.returncode == -number or "--- SIG" in trace
        assert was_stopped or done.returncode == 0, done.err
        return was_stopped

    def stop_ours(self, command, flush, number=signal.SIGKILL):
        return self.stop((NBDCRYPT, *command), f"fdatasync:when={flush}", number)

    def stop_cryptsetup(self, flush, number, *options):
        command = (tool("cryptsetup"), "-q", *OFFLINE, "--resume-only", *self.arguments, *options)
        return self.stop(command, f"fsync:when={flush}", number)

    def assert_holds_its_data(self, verb):
        if verb == "decrypt":
            assert self.path.read_bytes()[: len(self.data)] == self.data
            return
        assert self.conversion() is None
        assert self.volume.read()[: len(self.data)] == self.data
        assert all(TAG not in path.read_bytes() for path in (self.path, self.header) if path)

    @contextlib.contextmanager
    def restored(self):
        """Afterwards its files are as they were before."""
        files = [path for path in (self.path, self.header) if path]
        saved = {path: path.read_bytes() for path in files if path.exists()}
        yield
        for path in files:
            if path in saved:
                path.write_bytes(saved[path])
            else:
                path.unlink(missing_ok=True)


def moments(full, *few):
    """The numbers of the flushes to stop at: in a full run every one, until the test breaks off."""
    return itertools.count(1) if full else few
