"""Kills, and a host that fills up, under work on the routes through the bridge.

With --full and -s, each test prints how many of its crashes needed `check --repair`.
"""

import contextlib
import itertools
import os
import random
import signal
import subprocess
import threading
import time

from attach.driving import children, eventually, has_ended, status
from stack.mishaps import small_filesystem
from support import KIB, MIB, Volume, nbdcrypt, run


def contents(name):
    dice = random.Random(name)
    return dice.randbytes(dice.choice([10, 5000, 40_000, 300_000]))


class Vault:
    """One volume through crash after crash, and the files that it has promised to keep."""

    def __init__(self, place, volume, route):
        self.volume, self.route = volume, route
        self.name, self.mnt, self.tree = volume.path.stem, place / "mnt", place / "tree"
        self.synced = []
        self.numbers = itertools.count()
        self.repairs = 0
        for number in range(300):
            (self.tree / str(number // 20)).mkdir(parents=True, exist_ok=True)
            (self.tree / f"{number // 20}/{number}").write_bytes(contents(number)[:20_000])

    def mount(self, status=0):
        return nbdcrypt(
            "mount", *self.volume.arguments, self.mnt, "--route", self.route, status=status
        )

    def save(self):
        """As a careful program does it. Only a file that got to the end is counted."""
        name = f"saved-{next(self.numbers)}"
        with (self.mnt / "draft").open("wb") as file:
            file.write(contents(name))
            file.flush()
            os.fsync(file.fileno())
        (self.mnt / "draft").rename(self.mnt / name)
        directory = os.open(self.mnt, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
        self.synced.append(name)

    @contextlib.contextmanager
    def copying(self):
        script = 'while rm -rf "$1" && cp -r "$0" "$1"; do :; done'
        command = ["sh", "-c", script, self.tree, self.mnt / "copy"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, process_group=0) as copier:
            try:
                yield copier
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(copier.pid, signal.SIGKILL)

    @contextlib.contextmanager
    def saving(self):
        stop = threading.Event()

        def work():
            with contextlib.suppress(OSError):
                while not stop.wait(0.005):
                    self.save()

        saver = threading.Thread(target=work)
        saver.start()
        try:
            yield saver
        finally:
            stop.set()
            saver.join()

    def is_intact(self):
        """Whether it mounts with every synced file, and is sound afterwards."""
        if self.mount(status=None).returncode != 0:
            return False
        try:
            kept = all((self.mnt / name).read_bytes() == contents(name) for name in self.synced)
            while len(self.synced) > 40:  # the oldest stay, through every crash
                (self.mnt / self.synced.pop(20)).unlink()
        except OSError:
            kept = False
        nbdcrypt("close", self.name, status=None)
        return kept and "sound: ext4" in nbdcrypt("check", *self.volume.arguments, status=None).out

    def recover(self, crash):
        nbdcrypt("close", "--force", self.name, status=None)
        if not self.is_intact():
            self.repairs += 1
            report = nbdcrypt("check", *self.volume.arguments, "--repair", "--force").out
            assert self.is_intact(), f"after {crash}:\n{report}"


def test_every_synced_file_survives_kills(place, name, route, full):
    dice, count = random.Random(1), 200 if full else 4
    vault = Vault(
        place, Volume.format(place / f"{name}.img", "--filesystem", "ext4", size=96 * MIB), route
    )
    for number in range(count):
        vault.mount()
        vault.save()
        supervisor = status(name)["pid"]
        staff = children(supervisor) | {"supervisor": supervisor}
        victims = dice.sample(sorted(staff), dice.choice([1, 1, 2, len(staff)]))
        works = dice.choice([[vault.copying], [vault.saving], [vault.copying, vault.saving]])
        with contextlib.ExitStack() as stack:
            for work in works:
                stack.enter_context(work())
            time.sleep(dice.uniform(0.02, 0.5))
            for victim in victims:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(staff[victim], signal.SIGKILL)
            eventually(lambda: all(has_ended(staff[victim]) for victim in victims))  # noqa: B023
            time.sleep(dice.uniform(0, 0.05))
        vault.recover(f"kill {number}, of {victims}")
    print(f"\n{route}: {vault.repairs} of {count} kills needed a repair")


def test_every_synced_file_survives_a_full_host(place, name, route, full):
    dice, count, repairs = random.Random(2), 30 if full else 1, 0
    with small_filesystem(place, "200M") as host:
        for number in range(count):
            volume = Volume.format(host / f"{name}.img", "--filesystem", "ext4", size=160 * MIB)
            vault = Vault(place, volume, route)
            vault.mount()
            for _ in range(5):
                vault.save()
            free = int(8 * KIB * 1000 ** ((number + dice.random()) / count))  # up to 8 MB
            run("mount", "-o", f"remount,size={volume.path.stat().st_blocks * 512 + free}", host)
            with vault.copying(), vault.saving():
                eventually(lambda: status(name)["state"] == "failed", seconds=120)
            assert "the disk is full" in nbdcrypt("close", "--force", name, status=4).err
            run("mount", "-o", "remount,size=200M", host)
            vault.recover(f"filling {free} bytes")
            repairs += vault.repairs
            volume.path.unlink()
    print(f"\n{route}: {repairs} of {count} full hosts needed a repair")
