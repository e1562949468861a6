"""Driving the built product the way its users do."""

import contextlib
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import nbd
import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("NBDCRYPT_BUILD", ROOT / "build")).resolve()
NBDCRYPT = BUILD / "nbdcrypt"
SANITIZED = "NBDCRYPT_SANITIZED" in os.environ

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40
PASSPHRASE = b"correct horse battery staple"
QUICK_KDF = ("--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000")


def outside(name):
    """Third-party test data, which is not part of the project; skips the test without it."""
    path = Path(os.environ.get("NBDCRYPT_TEST_DATA", ROOT.parent / "shared")) / name
    if not path.exists():
        pytest.skip(f"third-party test data is absent: put {name} in $NBDCRYPT_TEST_DATA")
    return path


def sampled(cases, *quick):
    """Parameters for a test: only --full runs those that are not named as quick."""
    assert set(quick) <= set(cases)
    return [c if c in quick else pytest.param(c, marks=pytest.mark.full) for c in cases]


def tool(name):
    """The path of a program that may live in an sbin directory."""
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin") or name


def run(*command, status=0, input=b"", timeout=120, **options):
    """Run a command and check its exit status, unless that is None.

    The result has stdout and stderr as bytes, and out and err as text.
    """
    done = subprocess.run(
        [str(word) for word in command],
        input=input,
        capture_output=True,
        timeout=timeout,
        **options,
    )
    done.out, done.err = (s.decode(errors="replace") for s in (done.stdout, done.stderr))
    assert "Sanitizer" not in done.err and "runtime error" not in done.err, done.err
    assert status is None or done.returncode == status, f"exit {done.returncode}: {done.err}"
    return done


def nbdcrypt(*arguments, **options):
    return run(NBDCRYPT, *arguments, **options)


@contextlib.contextmanager
def connect(uri):
    """A libnbd handle that lets any request through to the server."""
    handle = nbd.NBD()
    handle.set_strict_mode(0)
    handle.connect_uri(uri)
    try:
        yield handle
    finally:
        with contextlib.suppress(nbd.Error):
            handle.shutdown()


@contextlib.contextmanager
def serve(*arguments, status=0, prefix=(), **options):
    """Run `nbdcrypt serve`, and yield its process with .uri set. Afterwards it has .err."""
    command = [str(word) for word in (*prefix, NBDCRYPT, "serve", *arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True, **options
    ) as process:
        try:
            process.uri = process.stdout.readline().strip()
            assert process.uri, process.stderr.read()
            yield process
        finally:
            process.terminate()
            try:
                process.err = process.communicate(timeout=60)[1]
            finally:
                process.kill()
    assert "Sanitizer" not in process.err and "runtime error" not in process.err, process.err
    assert status is None or process.returncode == status, process.err


@dataclass
class Volume:
    """An image and the options that open it."""

    path: Path
    key_file: Path
    options: tuple = ()

    @classmethod
    def format(cls, path, *options, size=8 * MIB):
        key_file = path.with_suffix(".key")
        key_file.touch(0o600)
        key_file.write_bytes(PASSPHRASE)
        sizing = ("--size", size) if size else ()
        nbdcrypt("format", path, *sizing, "--key-file", key_file, *QUICK_KDF, *options)
        return cls(path, key_file)

    @property
    def arguments(self):
        return (self.path, "--key-file", self.key_file, *self.options)

    def serve(self, *arguments, **options):
        return serve(*self.arguments, *arguments, **options)

    @contextlib.contextmanager
    def connect(self, *arguments, **options):
        with self.serve(*arguments, **options) as server, connect(server.uri) as handle:
            yield handle

    def read(self):
        return nbdcrypt("export", *self.arguments, "--to", "-").stdout

    def write(self, data):
        nbdcrypt("import", *self.arguments, "--from", "-", "--force", input=data)
