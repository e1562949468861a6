"""Debian's stock kernel and an initramfs for it, made once and kept in the build directory."""

import fcntl
import hashlib
import lzma
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support import BUILD, run, tool

CACHE = BUILD / "vm"
INIT = Path(__file__).with_name("init")
XZ_MAGIC = b"\xfd7zXZ\x00"

# Loaded before the host's files are in reach, or because nearly every test wants them. The guest
# loads any other module on demand.
BOOT_MODULES = (
    "virtio_pci virtio_console virtio_scsi 9pnet_virtio 9p overlay crc32c_generic sd_mod ext4"
)


@dataclass
class Kernel:
    image: Path
    initramfs: Path
    modules: Path


def bare_kernel(image):
    """An emulated CPU needs seconds to decompress an x86 kernel, and QEMU boots the ELF file."""
    start = image.find(XZ_MAGIC)
    return lzma.LZMADecompressor().decompress(image[start:]) if start > 0 else image


def unpack(destination):
    """Download and unpack the kernel's package; it is never installed."""
    depends = run("apt-cache", "depends", "linux-image-amd64").out
    package = re.search(r"Depends: (linux-image-\S+)", depends)[1]
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        work = Path(name)
        tree = work / "tree"
        run("apt-get", "download", package, cwd=work, timeout=600)
        run("dpkg-deb", "-x", *work.glob("*.deb"), tree, timeout=600)
        if not (tree / "lib").exists():
            (tree / "lib").symlink_to("usr/lib")
        (modules,) = (tree / "lib/modules").iterdir()
        run(tool("depmod"), "-b", tree, modules.name)

        (compressed,) = tree.glob("boot/vmlinuz-*")
        (tree / "vmlinux").write_bytes(bare_kernel(compressed.read_bytes()))
        tree.rename(destination)


def pack_initramfs(tree, version, destination, busybox=None):
    modprobe = (tool("modprobe"), "-d", tree, "-S", version, "--show-depends", "-a")
    listing = run(*modprobe, *BOOT_MODULES.split()).out
    modules = dict.fromkeys(re.findall(r"^insmod (\S+)", listing, re.MULTILINE))
    with tempfile.TemporaryDirectory(dir=destination.parent) as name:
        root = Path(name)
        (root / "modules").mkdir()
        for number, module in enumerate(map(Path, modules)):
            shutil.copy(module, root / f"modules/{number:02}-{module.name}")
        shutil.copy(busybox or tool("busybox"), root / "busybox")
        shutil.copy(INIT, root / "init")
        names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
        archive = run("cpio", "-o", "-H", "newc", input=names.encode(), cwd=root).stdout
        (root / "archive").write_bytes(archive)
        (root / "archive").rename(destination)


def stock_kernel():
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        tree = CACHE / "kernel"
        if not tree.exists():
            unpack(tree)
        (modules,) = (tree / "lib/modules").iterdir()
        recipe = hashlib.sha256(INIT.read_bytes() + BOOT_MODULES.encode()).hexdigest()[:12]
        initramfs = CACHE / f"initramfs-{recipe}"
        if not initramfs.exists():
            pack_initramfs(tree, modules.name, initramfs)
    return Kernel(tree / "vmlinux", initramfs, modules.parent)
