"""The whole product built for ARMv6. test_arm.py runs Raspberry Pi OS's build on an ARMv7."""

import json
import os
import random
import re
from pathlib import Path

import pytest
from service import builds, roots
from support import MIB, QUICK_KDF, Volume, run

pytestmark = [pytest.mark.full, pytest.mark.arm, pytest.mark.unsanitized]

DATA = random.Random(1).randbytes(MIB)


@pytest.fixture
def emulated(tmp):
    """Runs the command under qemu-user, and so the nbdkit, bridge and fuse2fs that it starts."""
    root = roots.arm("armel")
    builds.install_for_arm("armv6", tmp / "product")
    (bridge,) = tmp.glob("product/**/nbdcrypt-bridge")
    (tmp / "bin").mkdir()
    programs = {
        tmp / "bin/nbdcrypt": tmp / "product/usr/local/bin/nbdcrypt",
        tmp / "bin/nbdkit": root / "usr/bin/nbdkit",
        tmp / "bin/fuse2fs": root / "usr/bin/fuse2fs",
        bridge: bridge.rename(tmp / "bridge"),
    }
    for script, program in programs.items():
        script.write_text(f'#!/bin/sh\nexec qemu-arm -L {root} {program} "$@"\n')
        script.chmod(0o755)

    def command(*arguments, cpu="arm1176", environment=(), **options):
        settings = {
            "PATH": f"{tmp}/bin:{os.environ['PATH']}",
            "NBDCRYPT_RUNTIME_DIR": str(tmp / "run"),
            "QEMU_CPU": cpu,
        }
        env = os.environ | settings | dict(environment)
        return run(tmp / "bin/nbdcrypt", *arguments, env=env, timeout=300, **options)

    return command


def test_only_neon_kernels_need_more_than_a_pi_zero_has(tmp):
    """No emulated ARMv6 can run this build, since Debian's libraries for it need ARMv7."""
    build = builds.install_for_arm("pi-os", tmp)
    objects = [path for path in build.rglob("*.o") if "meson-private" not in path.parts]
    baseline = [path for path in objects if path.parent.name not in ("libneon.a.p", "libarmv8.a.p")]
    assert 100 < len(baseline) < len(objects)
    for path in baseline:
        tags = dict(re.findall(r"Tag_(\w+): (.*)", run("readelf", "-A", path).out))
        assert tags["CPU_arch"] == "v6" and tags.get("FP_arch", "VFPv2") == "VFPv2", path
        assert "Advanced_SIMD_arch" not in tags, path


@pytest.mark.parametrize(
    ("cpu", "forced", "kernel"),
    [
        ("arm1176", "", "armv6"),
        ("arm1176", "neon", "armv6"),
        ("arm1176", "portable", "portable"),
        ("cortex-a7", "", "neon"),
        ("cortex-a7", "armv6", "armv6"),
    ],
)
def test_one_build_picks_each_cpus_simd_kernel(emulated, cpu, forced, kernel):
    arguments = "benchmark", "--json", "--cipher", "adiantum"
    report = emulated(*arguments, cpu=cpu, environment={"NBDCRYPT_KERNEL": forced}).out
    assert {row["kernel"] for row in json.loads(report)["ciphers"]} == {kernel}


@pytest.mark.parametrize("options", [(), ("--cipher", "hpolyc"), ("--authenticated",)], ids=str)
def test_an_arm1176_serves_what_the_host_reads(emulated, tmp, options):
    volume = Volume.format(tmp / "disk.img", *options, size=MIB)
    theirs = random.Random(2).randbytes(MIB)
    volume.write(theirs)
    (tmp / "data").write_bytes(DATA)
    script = f'nbdcopy "$uri" - | cat && nbdcopy --flush {tmp}/data "$uri"'
    assert emulated("serve", *volume.arguments, "--run", script).stdout == theirs
    assert volume.read() == DATA


def test_an_arm1176_formats_and_mounts(emulated, tmp):
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("mounting needs /dev/fuse")
    volume, place = Volume(tmp / "disk.img", tmp / "key"), tmp / "mount"
    volume.key_file.touch(0o600)
    volume.key_file.write_text("key")
    emulated("format", *volume.arguments, "--size", "16M", "--filesystem", "ext4", *QUICK_KDF)
    emulated("mount", *volume.arguments, place, "--route", "fuse")
    try:
        (place / "data").write_bytes(DATA)
        (status,) = json.loads(emulated("status", "--json").out)["volumes"]
        assert "armv6" in status["kernel"]
        (mend,) = tmp.glob("product/**/nbdcrypt-mend.so")
        assert run("grep", "-lsF", mend, *Path("/proc").glob("[0-9]*/maps"), status=None).out
    finally:
        emulated("close", place)
    assert DATA[:4096] in volume.read()
