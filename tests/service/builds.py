"""The product as others get it: Debian packages, and builds for ARM."""

import contextlib
import fcntl
import hashlib
import shutil
from dataclasses import dataclass

from service import roots
from support import BUILD, ROOT, run

CACHE = BUILD / "service"


@dataclass(frozen=True)
class Target:
    architecture: str  # Debian's, whose libraries it is linked with
    triplet: str
    cpu_family: str
    cpu: str
    flags: tuple = ()


ARMV6 = ("-march=armv6+fp", "-marm", "-mfpu=vfp")
TARGETS = {
    "arm64": Target("arm64", "aarch64-linux-gnu", "aarch64", "aarch64"),
    "armhf": Target("armhf", "arm-linux-gnueabihf", "arm", "armv7hl"),
    # The defaults of 32-bit Raspberry Pi OS's compiler. Debian's libraries for them need ARMv7.
    "pi-os": Target("armhf", "arm-linux-gnueabihf", "arm", "armv6l", (*ARMV6, "-mfloat-abi=hard")),
    # The same instructions, with calls that suit libraries which an ARMv6 can run.
    "armv6": Target("armel", "arm-linux-gnueabi", "arm", "armv6l", (*ARMV6, "-mfloat-abi=softfp")),
}


def sources():
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).out
    return [name for name in names.split("\0") if (ROOT / name).is_file()]


def copy_sources(destination):
    shutil.rmtree(destination, ignore_errors=True)
    for name in sources():
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, destination / name)


@contextlib.contextmanager
def locked(name):
    place = CACHE / name
    place.mkdir(parents=True, exist_ok=True)
    with (place / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield place


def package(suite):
    """The .deb, built in a clean root with warnings as errors. Lintian's report lies beside it."""
    shipped = [name for name in sources() if not name.startswith(("tests/", "bench/"))]
    recipe = hashlib.sha256(b"".join((ROOT / name).read_bytes() for name in shipped)).hexdigest()
    with locked(suite) as place:
        deb, stamp = place / "nbdcrypt.deb", place / "recipe"
        if stamp.exists() and stamp.read_text() == recipe:
            return deb
        root = roots.builder(suite)
        work = root / "build" / hashlib.sha256(bytes(BUILD)).hexdigest()[:8]
        shutil.rmtree(work, ignore_errors=True)
        copy_sources(work / "nbdcrypt")
        script = f"""
            cd /{work.relative_to(root)}/nbdcrypt
            DEB_CFLAGS_APPEND=-Werror dpkg-buildpackage --no-sign >&2
            lintian --allow-root --display-info --fail-on none ../*.changes > ../lintian.txt
        """
        roots.inside(root, script)
        shutil.copy(next(work.glob("nbdcrypt_*.deb")), deb)
        shutil.copy(work / "lintian.txt", place)
        shutil.rmtree(work)
        stamp.write_text(recipe)
    return deb


def cross_file(target):
    root, triplet = roots.arm(target.architecture), target.triplet
    flags = [f"--sysroot={root}", *target.flags]
    libraries = root / "usr/lib" / triplet
    return f"""
        [binaries]
        c = '{triplet}-gcc'
        ar = '{triplet}-ar'
        strip = '{triplet}-strip'
        pkgconfig = 'pkg-config'
        [properties]
        sys_root = '{root}'
        pkg_config_libdir = ['{libraries}/pkgconfig', '{root}/usr/share/pkgconfig']
        [built-in options]
        c_args = {flags}
        c_link_args = {[*flags, f"-Wl,-rpath-link,{libraries}"]}
        [host_machine]
        system = 'linux'
        cpu_family = '{target.cpu_family}'
        cpu = '{target.cpu}'
        endian = 'little'
    """.replace("\n        ", "\n")


def install_for_arm(name, destination):
    """Cross-build with warnings as errors, and put what belongs in /usr/local under destination.

    Returns the build tree.
    """
    description = cross_file(TARGETS[name])
    with locked(name) as place:
        file, build = place / "cross.ini", place / "build"
        if not (build / "build.ninja").exists() or file.read_text() != description:
            shutil.rmtree(build, ignore_errors=True)
            file.write_text(description)
            options = ("--cross-file", file, "--werror", "-Dtests=false")
            run("meson", "setup", build, ROOT, *options, timeout=roots.HOUR)
        compiled = run("ninja", "-C", build, status=None, timeout=roots.HOUR)
        assert compiled.returncode == 0, compiled.out[-4000:]
        run("meson", "install", "-C", build, "--destdir", destination, timeout=roots.HOUR)
    return build
