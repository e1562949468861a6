"""nbdcrypt and its peers, each serving a fresh image, and fio against them."""

import json
import operator
import os
import re
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NBDCRYPT = Path(os.environ.get("NBDCRYPT_BUILD", ROOT / "build")) / "nbdcrypt"
MIB = 2**20
WORKERS = 8  # for each connection, as nbdcrypt has
Word = str | int | Path


@dataclass(frozen=True)
class Server:
    uri: str
    pid: int
    image: Path

    def pids(self) -> list[int]:
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text()
        return [self.pid, *map(int, children.split())]

    def peak_mib(self) -> tuple[float, float]:
        """Its processes' peaks of resident memory added up; and with shared libraries once."""
        total_kib = 0
        files: list[Counter[str]] = []
        for pid in self.pids():
            status, maps = (Path(f"/proc/{pid}/{name}").read_text() for name in ("status", "smaps"))
            total_kib += int(status.partition("VmHWM:")[2].split()[0])
            files.append(Counter())
            pattern = r" (/\S+)\n.*?^Rss: +(\d+).*?^Anonymous: +(\d+)"
            for path, resident, private in re.findall(pattern, maps, re.M | re.S):
                files[-1][path] += int(resident) - int(private)
        shared_kib = reduce(operator.and_, files).total()
        return total_kib / 1024, (total_kib - shared_kib) / 1024


def run(*command: Word) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{words[0]} failed: {done.stderr}")
    return done.stdout


def key_file(directory: Path) -> Path:
    key = directory / "key"
    key.touch(0o600)
    key.write_text("benchmark")
    return key


@contextmanager
def listening(image: Path, *command: Word) -> Iterator[Server]:
    """Run a command that serves the image on image.sock, and remove both afterwards."""
    socket = image.with_suffix(".sock")
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL) as process:
        try:
            while not socket.exists() and process.poll() is None:
                time.sleep(0.01)
            yield Server(f"nbd+unix:///?socket={socket}", process.pid, image)
        finally:
            process.terminate()
    socket.unlink(missing_ok=True)
    image.unlink()


def format_volume(image: Path, size: int, *options: Word) -> tuple[Word, ...]:
    """Returns the arguments that open it."""
    volume = (image, "--key-file", key_file(image.parent))
    quick = ("--pbkdf", "pbkdf2", "--pbkdf-force-iterations", 1000)
    sizing = "--force" if image.is_block_device() else f"--size={size}"
    run(NBDCRYPT, "format", *volume, sizing, *quick, *options)
    return volume


@contextmanager
def paced_disk(link: Path, size: int, mb_s: int) -> Iterator[None]:
    """Point link at a loop device of that speed. Needs root."""
    file = link.with_suffix(".paced")
    file.touch()
    command = (NBDCRYPT.parent / "bench/paced/paced-disk", file, str(size), str(mb_s))
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process, ExitStack() as stack:
        stack.callback(process.terminate)
        if not process.stdout or not process.stdout.readline():
            raise SystemExit("the paced disk needs root and FUSE")
        device = run("/sbin/losetup", "--find", "--show", "--direct-io=on", file).strip()
        stack.callback(run, "/sbin/losetup", "--detach", device)
        link.symlink_to(device)
        yield


@contextmanager
def serve(image: Path, size: int, kind: str) -> Iterator[Server]:
    """kind is a peer's name, or "nbdcrypt" and options of format and serve."""
    socket, key = image.with_suffix(".sock"), key_file(image.parent)
    name, *options = kind.split()
    nbdkit: tuple[Word, ...] = ("nbdkit", "-f", "-U", socket, f"--threads={WORKERS}")
    secret = ("--object", f"secret,id=key,file={key}")
    command: tuple[Word, ...]
    if name == "nbdcrypt":
        making = [option for option in options if option == "--authenticated"]
        serving = [option for option in options if option not in making]
        volume = format_volume(image, size, *making)
        command = (NBDCRYPT, "serve", *volume, "--socket", socket, *serving)
    elif name == "null":
        image.touch()
        command = (*nbdkit, "null", size)
    elif name in ("file", "uring"):
        run("truncate", "--size", size, image)
        plugin: Word = name if name == "file" else NBDCRYPT.parent / "plugin/nbdkit-uring-plugin.so"
        command = (*nbdkit, plugin, image, *options)
    else:
        # Both peers read only LUKS1, and use AES-256-XTS.
        run("truncate", "--size", size + 2 * MIB, image)
        quick = ("--type", "luks1", "--pbkdf-force-iterations", 1000)
        run("/sbin/cryptsetup", "luksFormat", "-q", *quick, image, key)
        command = (*nbdkit, "--filter=luks", "file", image, f"passphrase=+{key}")
        if name == "qemu-nbd":
            disk = f"driver=luks,key-secret=key,file.filename={image}"
            command = ("qemu-nbd", "-t", "-e", 8, "-k", socket, *secret, "--image-opts", disk)
    with listening(image, *command) as server:
        yield server


def fio(server: Server, *options: str, bypass: bool = False) -> float:
    """Bytes a second. With bypass, of the very blocks that the server would use, without it."""
    way: tuple[str, ...] = ("--ioengine=nbd", f"--uri={server.uri}")
    if bypass:
        way = ("--ioengine=libaio", "--direct=1", f"--filename={server.image}", "--offset=16m")
    text = run("fio", "--name=job", *way, "--group_reporting", "--output-format=json", *options)
    (job,) = json.loads(text[text.index("{") :])["jobs"]
    return float(job["read"]["bw_bytes"] + job["write"]["bw_bytes"])


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    print("|---" * len(cells) + "|")


def verdict(is_met: bool, target: float) -> str:
    return f"{target:.2f}" if is_met else f"{target:.2f}, missed"
