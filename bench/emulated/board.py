"""An emulated Cortex-A72 whose clock counts instructions, with this tree's product installed."""

import functools
import importlib
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from servers import NBDCRYPT, ROOT, run

sys.path.append(str(ROOT / "tests"))
# By name, because the tests' modules have no types to check.
builds, guests, roots, kernel, machine = map(
    importlib.import_module,
    ("service.builds", "service.guests", "service.roots", "vm.kernel", "vm.machine"),
)

# Apart from the tests' own, which a test run may replace. Working trees can share the roots.
CACHE = NBDCRYPT.parent / "dm-crypt"
vars(roots)["CACHE"] = (CACHE / "roots").resolve()
vars(builds)["CACHE"] = (CACHE / "builds").resolve()
# One instruction a nanosecond, whatever the host's load. An idle guest skips to its next timer.
QEMU = "qemu-system-aarch64 -machine virt,highmem=off -cpu cortex-a72 -icount shift=0,sleep=off"
PACKAGES = """
    busybox-static coreutils cryptsetup-bin dash fio grep kmod linux-perf mount sed tiny-initramfs
"""

# Runs a script in the guest, and returns what it prints.
Shell = Callable[[str], str]


def guest_root() -> Path:
    libraries = f"{roots.RUNTIME} {roots.LIBFUSE['bookworm']} libsystemd0"
    packages = f"{libraries} {PACKAGES} {roots.ARM_KERNELS['arm64']}".split()
    options = ("--variant=extract", "--architectures=arm64", "--skip=check/qemu")
    finish = roots.finish_unpacked
    return Path(roots.bootstrap("counting", "bookworm", packages, *options, finish=finish))


@contextmanager
def board() -> Iterator[Shell]:
    """Build the working tree, and boot. Waits while any other guest of the project runs."""
    kernel.CACHE.mkdir(parents=True, exist_ok=True)
    root = guest_root()
    with tempfile.TemporaryDirectory(prefix="nbdcrypt-bench-") as name:
        share = Path(name)
        builds.install_for_arm("arm64", share / "product")
        version = roots.kernel_version(root)
        kernel.pack_initramfs(root, version, share / "initramfs", busybox=root / "bin/busybox")
        mount_point = root / share.relative_to("/")
        mount_point.mkdir(parents=True)
        kind = functools.partial(guests.ArmMachine, root, QEMU.split())
        try:
            with machine.boot(share, memory_mib=1024, machine=kind) as guest:
                guest.run("cp -r product/usr /; ln -s ../local/bin/nbdcrypt /usr/bin/")
                yield lambda script: str(guest.run(script, timeout=900).out)
        finally:
            mount_point.rmdir()


def cipher_functions() -> set[str]:
    """The names of the functions in crypto/, as `board` has built it."""
    objects = (builds.CACHE / "arm64/build/crypto").rglob("*.o")
    return set(run("aarch64-linux-gnu-nm", "--defined-only", "--just-symbols", *objects).split())
