"""The CPUs that the SIMD kernels are tested on, and the driver that runs on each."""

import fcntl
import functools
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import BUILD, ROOT, run

ENCRYPT, DECRYPT = 0, 1

# What docs/simd-kernels.md says that each SIMD kernel needs, in /proc/cpuinfo's words.
NEEDS = {
    "avx512": "ssse3 avx2 bmi2 aes pclmulqdq avx512f avx512vl avx512bw avx512ifma vaes vpclmulqdq",
    "avx2-vaes": "ssse3 avx2 bmi2 aes pclmulqdq vaes vpclmulqdq",
    "avx2": "ssse3 avx2 bmi2 aes pclmulqdq",
    "avx2-noaes": "ssse3 avx2 bmi2",
    "aesni": "ssse3 aes pclmulqdq",
    "ssse3": "ssse3",
    "neon-aes": "neon aes pmull",
    "neon": "neon",
    "armv6": "half",  # which Linux lists for every 32-bit ARM, and for nothing else
    "portable": "",
}

COMPILERS = {
    "": "cc",
    "aarch64": "aarch64-linux-gnu-gcc",
    "armv7": "arm-linux-gnueabihf-gcc",
    "armv6": "arm-linux-gnueabi-gcc",
}


def native_simd_kernels():
    """Those that this CPU can run according to Linux, fastest first."""
    listed = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)
    flags = set(listed[1].split() if listed else ())
    if "asimd" in flags:  # AArch64's name for it
        flags.add("neon")
    return tuple(name for name, needs in NEEDS.items() if flags.issuperset(needs.split()))


@functools.cache
def cross_build(architecture):
    tree = BUILD / f"crypto-{architecture}"
    with open(BUILD / f"crypto-{architecture}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (tree / "build.ninja").exists():
            cross_file = ROOT / "scripts" / "cross" / f"{architecture}.ini"
            run(
                "meson",
                "setup",
                "--werror",
                "-Ddebug=false",
                "--cross-file",
                cross_file,
                tree,
                ROOT,
            )
        targets = (f"tests/crypto/crypto-{name}" for name in ("driver", "secrets"))
        built = run("ninja", "-C", tree, *targets, status=None, timeout=900)
        assert built.returncode == 0, built.out
    return tree


@dataclass(frozen=True)
class Machine:
    name: str
    architecture: str = ""
    emulator: tuple = ()
    offered: tuple = ()  # the SIMD kernels that it must offer, fastest first
    tested: tuple = ()  # those that no earlier machine runs from the same build

    @property
    def tree(self):
        return cross_build(self.architecture) if self.emulator else BUILD

    def program(self, name):
        return self.tree / "tests" / "crypto" / f"crypto-{name}"

    def link(self, source, folder):
        """A static program, from one file under tests/ and the ciphers."""
        program = folder / Path(source).stem
        library = self.tree / "crypto/libnbdcrypt-crypto.a"
        flags = ("-O1", "-static", "-Wall", "-Werror", "-D_GNU_SOURCE", f"-I{ROOT}")
        run(COMPILERS[self.architecture], *flags, ROOT / "tests" / source, library, "-o", program)
        return program

    def rows(self, program, *arguments):
        """The words on each line that the program prints."""
        return [line.split() for line in run(*self.emulator, program, *arguments).out.splitlines()]


def arm(name, architecture, cpu, offered, tested):
    emulator = ("qemu-aarch64" if architecture == "aarch64" else "qemu-arm", "-cpu", cpu)
    return Machine(name, architecture, emulator, offered, tested)


ALL_ARM = ("neon-aes", "neon", "portable")
NO_NEON = ("armv6", "portable")
NATIVE = Machine("native", offered=native_simd_kernels())
ARM_MACHINES = [
    arm("cortex-a53", "aarch64", "cortex-a53", ALL_ARM, ALL_ARM),
    arm("armv8-32bit", "armv7", "max", ("neon-aes", "neon", *NO_NEON), ("neon-aes",)),
    arm("cortex-a7", "armv7", "cortex-a7", ("neon", *NO_NEON), ("neon",)),
    arm("arm1176", "armv6", "arm1176", NO_NEON, NO_NEON),
]
# The same SIMD kernels again, from the other 32-bit build.
FULL_ARM_MACHINES = [
    arm("no-neon", "armv7", "cortex-a9,neon=off", NO_NEON, NO_NEON),
    arm("armv6-on-cortex-a7", "armv6", "cortex-a7", ("neon", *NO_NEON), ("neon",)),
    arm("armv6-on-armv8", "armv6", "max", ("neon-aes", "neon", *NO_NEON), ("neon-aes",)),
]
ARM_PARAMETERS = [pytest.param(m, id=m.name, marks=pytest.mark.arm) for m in ARM_MACHINES] + [
    pytest.param(m, id=m.name, marks=[pytest.mark.arm, pytest.mark.full]) for m in FULL_ARM_MACHINES
]


def encode(argument):
    if isinstance(argument, int):
        argument = argument.to_bytes(8, "little")
    return (argument.encode() if isinstance(argument, str) else argument).hex()


class Driver:
    """tests/crypto/driver.c, running on a machine."""

    def __init__(self, machine, prefix=()):
        self.machine = machine
        command = [*prefix, *machine.emulator, machine.program("driver")]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        self.offered = tuple(self.process.stdout.readline().split())
        self.luks_names = dict(word.split("=") for word in self.process.stdout.readline().split())
        self.simd_kernels = machine.tested or self.offered
        assert self.offered, "the driver did not start"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0

    def call(self, simd, operation, *arguments, in_place=False, gap=0):
        """Returns the status, then the results."""
        fields = [simd, operation, str(int(in_place)), str(gap), *map(encode, arguments)]
        print(",".join(fields), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        assert reply.endswith("\n"), f"{operation} ended the driver on {simd}, with gap {gap}"
        status, *results = reply.strip().split(",")
        return int(status), *map(bytes.fromhex, results)

    def expect(self, results, operation, *arguments, status=0, **placement):
        """Every SIMD kernel must give these results: one, a tuple, or None for any."""
        for simd in self.simd_kernels:
            got, *given = self.call(simd, operation, *arguments, **placement)
            shapes = [f"{len(a)} bytes" if isinstance(a, bytes) else a for a in arguments]
            where = f"{operation}{shapes} on {simd}, {placement}"
            assert got == status, where
            if results is not None:
                same = given == (list(results) if isinstance(results, tuple) else [results])
                assert same, where


def placement(random):
    """Half of all buffers touch the unmapped page; the others have any alignment."""
    return {"in_place": random.random() < 0.5, "gap": random.choice([0, random.randrange(64)])}
