"""Run a static program under Bochs, which unlike QEMU emulates AVX-512 and VPCLMULQDQ.

Linux would take minutes to boot there, so boot.S stands in for it.
"""

import os
import struct
from pathlib import Path

from support import MIB, run

PAGE = 4096
MEMORY = 32 * MIB
IMAGE, IMAGE_END = 2 * MIB, 2 * MIB + 32 * PAGE  # Bochs preloads at most 128 KiB
ADDRESSES = {
    "PAGE_ROOT": IMAGE,
    "PAGE_ENTRIES": IMAGE + 3 * PAGE,
    "STACK": 4 * MIB - PAGE,
    "PROGRAM": 4 * MIB - PAGE,
    "PROGRAM_END": 6 * MIB,
    "MEMORY": MEMORY,
    "HEAP": 16 * MIB,
    "MAPPINGS": 24 * MIB,
}
AT_PHDR, AT_PHNUM, AT_PAGESZ, AT_RANDOM, PT_LOAD = 3, 5, 6, 25, 1
LINK_ADDRESS = 4 * MIB
UP_TO_AVX, UP_TO_AVX512 = 0x07, 0xE7  # values of XCR0; instructions on other registers fault

CONFIGURATION = """
megs: 32
cpu: model={cpu}, ips=50000000, reset_on_triple_fault=0
display_library: term
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/vgabios/vgabios.bin
floppya: 1_44=boot, status=inserted
ata0-master: type=disk, path=disk, cylinders=32, heads=8, spt=32
boot: floppy
port_e9_hack: enabled=1
speaker: enabled=0
sound: driver=dummy
panic: action=fatal
log: log
"""


def put_words(memory, address, words):
    struct.pack_into(f"<{len(words)}Q", memory, address, *words)


def map_one_to_one(memory):
    def entries(first, count):
        return [first + PAGE * i | 3 for i in range(count)]  # present and writable

    put_words(memory, IMAGE, entries(IMAGE + PAGE, 1))
    put_words(memory, IMAGE + PAGE, entries(IMAGE + 2 * PAGE, 1))
    put_words(memory, IMAGE + 2 * PAGE, entries(ADDRESSES["PAGE_ENTRIES"], MEMORY // PAGE // 512))
    put_words(memory, ADDRESSES["PAGE_ENTRIES"], entries(0, MEMORY // PAGE))


def load_program(memory, elf):
    """Returns the entry point, and the auxiliary vector's words about the program."""
    entry, headers = struct.unpack_from("<QQ", elf, 24)
    size, count = struct.unpack_from("<HH", elf, 54)
    for i in range(count):
        kind, _, offset, address, _, length = struct.unpack_from("<II4Q", elf, headers + i * size)
        if kind == PT_LOAD:
            memory[address : address + length] = elf[offset : offset + length]
    return entry, [AT_PHDR, LINK_ADDRESS + headers, AT_PHNUM, count]


def pass_arguments(memory, arguments, about_program):
    pointers = [ADDRESSES["STACK"] + 256 * (i + 1) for i in range(len(arguments))]
    for pointer, argument in zip(pointers, arguments, strict=True):
        memory[pointer : pointer + len(argument)] = argument.encode()
    auxiliary = [*about_program, AT_PAGESZ, PAGE, AT_RANDOM, pointers[0], 0, 0]
    put_words(memory, ADDRESSES["STACK"], [len(pointers), *pointers, 0, 0, *auxiliary])


def run_bare(folder, cpu, program, *arguments, saved_registers=UP_TO_AVX512):
    """Returns the emulator's output, which includes the program's."""
    memory = bytearray(8 * MIB)
    map_one_to_one(memory)
    entry, about_program = load_program(memory, program.read_bytes())
    pass_arguments(memory, ["program", *arguments], about_program)
    symbols = ADDRESSES | {"ENTRY": entry, "SAVED_REGISTERS": saved_registers}
    (folder / "memory").write_bytes(memory[IMAGE:IMAGE_END])
    (folder / "disk").write_bytes(memory[ADDRESSES["PROGRAM"] :][: 4 * MIB])

    definitions = [f"-D{name}={address}" for name, address in symbols.items()]
    run("cc", "-c", *definitions, Path(__file__).with_name("boot.S"), cwd=folder)
    run("ld", "-Ttext=0x7c00", "-e0", "--oformat=binary", "boot.o", "-o", "boot", cwd=folder)
    preload = f"optramimage1: file=memory, address={IMAGE:#x}\n"
    (folder / "bochsrc").write_text(CONFIGURATION.format(cpu=cpu) + preload)
    (folder / "commands").write_text("continue\nquit\n")
    command = ("bochs-bin", "-q", "-f", "bochsrc", "-rc", "commands")
    return run(
        *command, cwd=folder, env=os.environ | {"TERM": "dumb"}, status=None, timeout=600
    ).out
