"""The ARM kernels' modelled speed. The model counts and replays instructions; nothing is timed."""

import fcntl
import re

import pytest
from crypto.machines import cross_build
from support import ROOT, run

pytestmark = pytest.mark.arm


def model_program(architecture):
    tree = cross_build(architecture)
    with open(f"{tree}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run("ninja", "-C", tree, "bench/arm/model")
    return tree / "bench" / "arm" / "model"


@pytest.mark.parametrize(
    ("architecture", "count", "limits"),
    [
        ("aarch64", 2, {"cortex-a72": 3.1, "cortex-a55": 6.5}),
        pytest.param(
            "aarch64", 1, {"cortex-a72": 3.78, "cortex-a55": 8.36}, marks=pytest.mark.full
        ),
        ("armv7", 8, {"instructions": 5.3}),
        pytest.param("armv7", 1, {"instructions": 5.53}, marks=pytest.mark.full),
    ],
)
def test_adiantum_keeps_its_speed_without_aes_instructions(architecture, count, limits):
    """Two sectors run the same loops as eight, in a quarter of llvm-mca's time."""
    command = model_program(architecture), 4096, count
    report = run(ROOT / "bench" / "arm-cycles", "model_decrypt", 4096 * count, *command).out
    assert "warning" not in report
    figures = dict(re.findall(r"^(\S+) +([\d.]+) ", report, re.M))
    for name, limit in limits.items():
        assert 1 < float(figures[name]) <= limit, report


def test_adiantum_keeps_its_speed_without_neon():
    command = model_program("armv6"), 4096, 2, "adiantum", "armv6"
    arm_cycles = ROOT / "bench" / "arm-cycles", "--cpu", "arm1176"
    report = run(*arm_cycles, "model_decrypt", 2 * 4096, *command).out
    assert 1 < float(report.split()[1]) <= 12.5, report


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "usage"),
        ((4000, 1), "SECTOR_BYTES"),
        ((8192, 1), "SECTOR_BYTES"),
        ((4096, 0), "COUNT"),
        ((4096, 257), "COUNT"),
        ((4096, "1x"), "COUNT"),
        ((4096, 1, "rot13"), "CIPHER"),
        ((4096, 1, "adiantum", "avx2"), "KERNEL"),
    ],
)
def test_the_model_program_names_a_bad_argument(arguments, cause):
    assert cause in run("qemu-aarch64", model_program("aarch64"), *arguments, status=1).err


@pytest.mark.full
def test_every_target_is_met():
    report = run(ROOT / "bench" / "arm-model", "--check", timeout=1800).out
    assert len(re.findall(r" met$", report, re.M)) == 12, report
