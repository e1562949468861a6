"""Each x86 CPU gets the SIMD kernels that it can run, and they agree with the portable code."""

import platform
import re

import pytest
from crypto.machines import NATIVE
from support import BUILD, run
from x86.bochs import UP_TO_AVX, run_bare

pytestmark = [
    pytest.mark.unsanitized,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the build is not for x86-64"),
]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return NATIVE.link("x86/compare_simd.c", tmp_path_factory.mktemp("x86"))


def simd_kernels_that_passed(output):
    assert "finished with 0 failures" in output, output
    return re.findall(r"SIMD kernel (\S+): [1-9]\d* checks", output)


@pytest.mark.parametrize("simd", ["avx512", "avx2-vaes", "avx2", "avx2-noaes", "aesni", "ssse3"])
def test_this_cpu(program, full, simd):
    if simd not in NATIVE.offered:
        when = "only with --full" if simd in ("avx512", "avx2-vaes") else "instead"
        pytest.skip(f"this CPU cannot run {simd}; an emulator checks it {when}")
    output = run(program, 200 if full else 5, simd, timeout=600).out
    assert simd_kernels_that_passed(output) == [simd]


@pytest.mark.parametrize(
    ("cpu", "simd_kernels"),
    [
        ("qemu64", []),
        ("Conroe", ["ssse3"]),
        ("Westmere", ["aesni", "ssse3"]),
        ("Haswell,-xsave", ["aesni", "ssse3"]),  # the system does not save the wide registers
        ("Haswell,-aes,-pclmulqdq", ["avx2-noaes", "ssse3"]),
        ("max,-avx512f,-vpclmulqdq", ["avx2", "avx2-noaes", "aesni", "ssse3"]),  # VAES alone
    ],
)
def test_older_cpus(program, cpu, simd_kernels):
    """QEMU faults on an instruction that the CPU lacks."""
    assert simd_kernels_that_passed(run("qemu-x86_64", "-cpu", cpu, program, 1).out) == simd_kernels


@pytest.mark.full
def test_avx512(program, tmp_path):
    console = run_bare(tmp_path, "tigerlake", program, "10", "avx512")
    assert simd_kernels_that_passed(console) == ["avx512"]


@pytest.mark.full
def test_vaes_comes_first_without_avx512(program, tmp_path):
    console = run_bare(tmp_path, "tigerlake", program, "2", saved_registers=UP_TO_AVX)
    assert simd_kernels_that_passed(console)[:2] == ["avx2-vaes", "avx2"]


def test_only_the_avx512_builds_hold_its_instructions():
    """A CPU that has AVX-512 would run a stray one without complaint."""
    libraries = {}
    for library in (BUILD / "crypto/x86").glob("libx86-*.a"):
        code = run("objdump", "-d", "--insn-width=16", library).out
        evex_or_mask_register = re.search(r":\t(?:6[47] )*62 |%k[0-7]", code)
        libraries[library.name] = bool(evex_or_mask_register)
    assert any("vaes" in name for name in libraries)
    assert libraries == {name: "avx512" in name for name in libraries}


def test_no_key_stays_on_the_stack(tmp_path):
    """Without AES instructions, the modes of AES run portable code, which does not wipe."""
    rows = NATIVE.rows(NATIVE.link("crypto/stack_residue.c", tmp_path))
    covered = [
        (simd, cipher, int(words))
        for simd, cipher, words in rows
        if simd not in ("avx2-noaes", "ssse3") or cipher.startswith(("adiantum", "hpolyc"))
    ]
    assert covered
    assert [row for row in covered if row[2] > 1] == []  # one word can match by chance


def test_nothing_that_depends_on_a_secret_stays_on_the_stack(tmp_path):
    program = NATIVE.link("crypto/stack_difference.c", tmp_path)
    calls = [(simd, *what) for simd in NATIVE.offered[:-1] for what in ((), ("vhash",))]
    rows = [(call[0], *row) for call in calls for row in NATIVE.rows(program, *call)]
    assert rows
    assert [row for row in rows if row[2] != "0"] == []
