"""One RAM disk in the guest, as it is and opened by either tool."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from emulated.board import Shell

UNENCRYPTED, DM_CRYPT, OURS = "Unencrypted", "dm-crypt", "nbdcrypt"
RAM = "/dev/ram0"
KEY = "--key-file /run/key"
HEADER_MIB = 16
DATA_MIB = 32


@dataclass
class Disks:
    shell: Shell
    open_options: str
    after_open: str

    def format(self) -> None:
        """brd is filled first: it allocates at a page's first write, and reads holes cheaply."""
        self.shell(f"""
            modprobe brd rd_nr=1 rd_size={(HEADER_MIB + DATA_MIB) * 1024}
            modprobe -a nbd dm-crypt algif_skcipher adiantum chacha-neon nhpoly1305-neon
            dd if=/dev/zero of={RAM} bs=1M count={HEADER_MIB + DATA_MIB} oflag=direct
            umask 077; echo benchmark > /run/key
            nbdcrypt format {RAM} {KEY} --cipher adiantum --sector-size 4096 \\
                --pbkdf pbkdf2 --pbkdf-force-iterations 1000
        """)

    @contextmanager
    def opened(self, tool: str) -> Iterator[str]:
        """Yield fio's options for the data."""
        if tool == DM_CRYPT:
            self.shell(f"cryptsetup open {RAM} bench {KEY}")
            self._check_dm_crypt()
            yield "--filename=/dev/mapper/bench"
            self.shell("cryptsetup close bench")
        elif tool == OURS:
            # The emulated CPU has AES instructions, which the boards that need Adiantum lack.
            command = f"NBDCRYPT_KERNEL=neon nbdcrypt open {RAM} bench {KEY} {self.open_options}"
            device = self.shell(command).strip()
            self._check_ours()
            self.shell(self.after_open)
            yield f"--filename={device}"
            self.shell("nbdcrypt close bench")
        else:
            yield f"--filename={RAM} --offset={HEADER_MIB}M"

    def _check_dm_crypt(self) -> None:
        drivers = re.findall(r"^driver *: (adiantum\(.*)", self.shell("cat /proc/crypto"), re.M)
        if not drivers or not all(
            "xchacha12-neon" in driver and "nhpoly1305-neon" in driver for driver in drivers
        ):
            raise SystemExit(f"dm-crypt does not use NEON, but {drivers}")

    def _check_ours(self) -> None:
        (status,) = json.loads(self.shell("nbdcrypt status --json"))["volumes"]
        if "--route" not in self.open_options and status["route"] != "kernel":
            raise SystemExit(f"nbdcrypt took the {status['route']} route, not the kernel's")
