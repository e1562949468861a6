"""Debian file trees for the long tests: made once with mmdebstrap, and kept in the user's cache."""

import fcntl
import hashlib
import os
import shutil
from pathlib import Path

import pytest
from support import ROOT, run, tool

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "nbdcrypt"
SUITES = ("bookworm", "trixie")
ARM_KERNELS = {"arm64": "linux-image-arm64", "armhf": "linux-image-armmp-lpae"}
HOUR = 3600

RUNTIME = "nbdkit libnbd0 liburing2 libsodium23 libargon2-1 libjson-c5 libnl-genl-3-200 libinih1"
RUNTIME += " libgcrypt20"
LIBFUSE = {"bookworm": "libfuse3-3", "trixie": "libfuse3-4"}
NO_DOCUMENTS = [
    f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "info")
] + ["--dpkgopt=force-unsafe-io"]

# A new mount namespace would keep alive the mounts of whichever test runs beside it.
LET_GO = "findmnt -rno TARGET | grep -E '/nbdcrypt(-test-|/.*/(fuse|mount)$)' | xargs -r umount -lc"


def build_packages():
    lines = (ROOT / "scripts/packages.txt").read_text().splitlines()
    return sorted(name for line in lines if line.startswith("build:") for name in line.split()[1:])


def mirror():
    """Where this machine gets Debian from."""
    query = ("Created-By: Packages", "Label: Debian", "--format", "$(REPO_URI)")
    found = run("apt-get", "indextargets", *query).out.split()
    if not found:
        pytest.skip("apt knows no Debian mirror: run apt-get update on a Debian system")
    return found[0]


def bootstrap(name, suite, packages, *options, finish=None):
    """A tree with these packages, after finish has worked on it."""
    if os.geteuid() != 0 or not shutil.which("mmdebstrap"):
        pytest.skip("making a Debian root needs root and mmdebstrap")
    recipe = hashlib.sha256(repr((packages, options)).encode()).hexdigest()[:8]
    place = CACHE / f"{name}-{suite}-{recipe}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}-{suite}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (place / "complete").exists():
            for old in CACHE.glob(f"{name}-{suite}-*"):
                run("rm", "-rf", "--one-file-system", old, timeout=HOUR)
            place.mkdir()
            # In a mount namespace, so that an interrupted run leaves nothing mounted in the cache.
            isolate = ("unshare", "--mount", "sh", "-c", f'{LET_GO}; exec "$@"', "sh")
            command = (*isolate, "mmdebstrap", "--include", ",".join(packages))
            run(*command, *options, suite, place / "root", mirror(), timeout=HOUR)
            if finish:
                finish(place / "root")
            (place / "complete").touch()
    return place / "root"


def builder(suite):
    """A tree that can build and check the package."""
    packages = [*build_packages(), "debhelper", "lintian", "bash-completion"]
    return bootstrap("builder", suite, packages, "--variant=buildd", *NO_DOCUMENTS)


def system(suite):
    """A tree that boots: systemd, udev, a kernel and logins, and what the package depends on."""
    base = "systemd systemd-sysv udev dbus kmod procps e2fsprogs fdisk fio fuse3 libnbd-bin"
    desktop = "login libpam-systemd sudo bash-completion dosfstools exfatprogs fuse2fs"
    work = "git rsync sqlite3 attr clevis-luks tang"
    kernel = "tiny-initramfs linux-image-amd64"
    packages = f"{RUNTIME} {LIBFUSE[suite]} {base} {desktop} {work} {kernel}".split()
    drivers = "--include-modules=virtio_pci,virtio_blk,crc32c_generic,ext4"
    initramfs = f"""--customize-hook=chroot "$1" sh -c '
        mktirfs -o /boot/initramfs -m no -M no {drivers} $(ls /lib/modules)'"""
    return bootstrap("system", suite, packages, "--variant=apt", initramfs, *NO_DOCUMENTS)


def newcomer():
    """Debian 12 as it is after installation: no compiler, and a user who may use sudo."""
    user = """--customize-hook=chroot "$1" sh -c '
        useradd -m -s /bin/bash newcomer
        echo "newcomer ALL=(ALL) NOPASSWD: ALL" > /etc/sudoers.d/newcomer'"""
    return bootstrap("newcomer", "bookworm", ["sudo"], "--variant=minbase", user)


def finish_unpacked(root):
    """Do what the packages' scripts would have, had they run."""
    for name in ("bin", "sbin", "lib"):
        run("cp", "-al", "--remove-destination", f"{root / name}/.", root / "usr" / name)
        shutil.rmtree(root / name)
        (root / name).symlink_to(f"usr/{name}")
    for name in ("proc", "sys", "run", "mnt", "root"):
        (root / name).mkdir(exist_ok=True)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/mtab").symlink_to("../proc/self/mounts")
    # The cross linker would follow an absolute link out of the tree.
    for link in [path for path in root.rglob("*") if path.is_symlink()]:
        target = link.readlink()
        if target.is_absolute():
            link.unlink()
            link.symlink_to(os.path.relpath(root / target.relative_to("/"), link.parent.resolve()))
    if (root / "lib/modules").exists():
        run(tool("depmod"), "-b", root, kernel_version(root), timeout=HOUR)


def kernel_version(root):
    (modules,) = (root / "lib/modules").iterdir()
    return modules.name


def arm(architecture):
    """Unpacked ARM packages: the cross compiler's sysroot, and a guest's files."""
    libraries = [name for name in build_packages() if name.endswith("-dev")]
    tools = "nbdkit libnbd-bin fuse3 e2fsprogs busybox-static dash coreutils diffutils mount"
    # QEMU has no ARMv6 board with virtio, so armel's programs run under qemu-user instead.
    kernel = ARM_KERNELS.get(architecture)
    packages = [
        *libraries,
        *tools.split(),
        *(("tiny-initramfs", kernel) if kernel else ["fuse2fs"]),
    ]
    options = ("--variant=extract", f"--architectures={architecture}", "--skip=check/qemu")
    return bootstrap(architecture, "bookworm", packages, *options, finish=finish_unpacked)


def inside(root, script, **options):
    """Run a script in a tree. Its mounts and its processes end with it."""
    isolate = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-ec")
    enter = f"""
        {LET_GO} || :
        mount --bind "$0" "$0"; mount -t proc proc "$0/proc"; mount -t sysfs -o ro sys "$0/sys"
        exec chroot "$0" sh -ec "$1"
    """
    environment = {"PATH": "/usr/sbin:/usr/bin", "HOME": "/root", "LC_ALL": "C.UTF-8"}
    return run(*isolate, enter, root, script, env=environment, timeout=HOUR, **options)
