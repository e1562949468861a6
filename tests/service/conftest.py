"""A private stand-in for /etc/nbdcrypt, and a service run as systemd would run it; or a guest."""

import contextlib
import os
import shutil
import socket
import subprocess

import pytest
from service import builds, roots
from service.guests import Computer
from support import MIB, NBDCRYPT, Volume, nbdcrypt, run, tool


class Site:
    def __init__(self, tmp):
        self.tmp = tmp
        self.directory = tmp / "etc"
        self.fstab = tmp / "fstab"
        self.programs = tmp / "bin"
        self.turn = tmp / "turn"
        for directory in (self.directory, self.programs, self.turn):
            directory.mkdir()
        self.fstab.touch()
        # /dev/nbdcrypt is shared by all the tests that run at once.
        self.name = "v" + tmp.name.rsplit("-", 1)[1]
        self.file = self.directory / f"{self.name}.conf"
        self.environment = os.environ | {
            "NBDCRYPT_CONFIG_DIR": str(self.directory),
            "NBDCRYPT_RUNTIME_DIR": str(tmp / "run"),
            "RUNTIME_DIRECTORY": str(self.turn),
            "SYSTEMD_FSTAB": str(self.fstab),
            "PATH": f"{self.programs}:{os.environ['PATH']}",
        }
        self.environment.pop("SUDO_UID", None)

    def nbdcrypt(self, *arguments, **options):
        return nbdcrypt(*arguments, env=self.environment, **options)

    def configure(self, **keys):
        self.file.write_text("".join(f"{key} = {value}\n" for key, value in keys.items()))

    def check(self, text=None, **options):
        """What `service --check` makes of the file; .settings if it accepts it."""
        if text is not None:
            self.file.write_bytes(text if isinstance(text, bytes) else text.encode())
        done = self.nbdcrypt("service", self.name, "--check", **options)
        done.settings = dict(line.split(" = ", 1) for line in done.out.split("\n")[1:-1])
        return done

    def program(self, name, script):
        path = self.programs / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def fail(self, status):
        """What a service that cannot start says."""
        return self.nbdcrypt("service", self.name, status=status).err

    @contextlib.contextmanager
    def service(self, status=0):
        """Yield the process. Its .wait_for(text) awaits a notification; at the end it has .err."""
        address = str(self.tmp / "notify")
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.bind(address)
            manager.settimeout(60)

            def wait_for(text):
                while text not in (message := manager.recv(4096).decode()):
                    assert "ERRNO=" not in message, process.stderr.read()
                    assert "READY=1" not in message, f"ready before {text}"

            process = subprocess.Popen(
                [NBDCRYPT, "service", self.name],
                env=self.environment | {"NOTIFY_SOCKET": address},
                stdin=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
            process.wait_for = wait_for
            try:
                yield process
            finally:
                process.terminate()
                process.err = process.communicate(timeout=60)[1]
                os.unlink(address)
        assert process.returncode == status, process.err

    def start_and_stop(self):
        """The log of a service that became ready."""
        with self.service() as service:
            service.wait_for("READY=1")
        return service.err


@pytest.fixture
def site(tmp):
    return Site(tmp)


@pytest.fixture(params=roots.SUITES)
def computer(request, tmp):
    shutil.copy(builds.package(request.param), tmp)
    return Computer(request.param, tmp)


@pytest.fixture
def drive(tmp):
    """A volume with ext4 and the file "hello", made on the host."""
    volume = Volume.format(tmp / "drive.img", size=64 * MIB)
    (tmp / "files").mkdir()
    (tmp / "files/hello").write_text("hello\n")
    run(tool("mke2fs"), "-qt", "ext4", "-b4096", "-d", tmp / "files", tmp / "plain.img", "64M")
    volume.write((tmp / "plain.img").read_bytes())
    return volume
