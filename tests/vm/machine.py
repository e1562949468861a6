"""Debian's stock kernel under QEMU, with the host's programs and the built product inside.

    with boot(tmp, disks=[image]) as vm:
        vm.run(f"nbdcrypt info {vm.device(image)}").out

The guest sees the host's files at their usual paths; what it changes there stays in its own
memory. Only the directory given to `boot` is truly shared, and commands start in it. There is no
udev and no network. Modules load on demand.
"""

import contextlib
import fcntl
import itertools
import json
import shlex
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from support import BUILD
from vm.kernel import stock_kernel

LOCK = Path("/tmp/nbdcrypt-vm.lock")
NINE_P = "local,security_model=none,multidevs=remap"
PROLOGUE = (
    f"export PATH={shlex.quote(str(BUILD))}:/usr/sbin:/usr/bin HOME=/root DM_DISABLE_UDEV=1\n"
)


@dataclass
class Result:
    returncode: int
    stdout: bytes
    out: str
    err: str


@contextlib.contextmanager
def exclusive():
    """One emulated machine at a time: two would starve each other into timeouts."""
    with LOCK.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def option_value(path):
    return str(path).replace(",", ",,")


class Machine:
    """A running guest. Make one with `boot`."""

    def __init__(self, share, control, memory_mib, cpus, stack):
        self.share = share
        self._control = control
        self._numbers = itertools.count()
        self._slots = {}

        ours, theirs = zip(socket.socketpair(), socket.socketpair(), strict=True)
        for end in ours:
            stack.enter_context(end)
        self._agent_socket = ours[0]
        self._agent, self._monitor = (stack.enter_context(end.makefile("rw")) for end in ours)
        ours[1].settimeout(60)
        agent_fd, monitor_fd = (end.fileno() for end in theirs)
        options = f"""
            -nodefaults -display none -no-reboot -accel tcg -m {memory_mib} -smp {cpus}
            -chardev socket,id=monitor,fd={monitor_fd} -mon monitor,mode=control
            -chardev socket,id=agent,fd={agent_fd}
            -device virtio-serial-pci -device virtserialport,chardev=agent -device virtio-scsi-pci
        """.split()
        options += ["-virtfs", f"{NINE_P},mount_tag=share,path={option_value(share)}"]
        options += ["-serial", f"file:{control / 'console'}"]
        # The guest must not outlive a test run that is killed.
        command = ["setpriv", "--pdeathsig", "KILL", *self._hardware(), *options]
        with theirs[0], theirs[1]:
            self._qemu = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=(agent_fd, monitor_fd)
            )
        stack.callback(self.cut_power)
        self.monitor("qmp_capabilities")
        self._answer("booting", 180)

    def _hardware(self):
        """The start of QEMU's command: what another kind of guest would replace."""
        kernel = stock_kernel()
        settings = (
            "console=ttyS0 loglevel=5 panic=-1 mitigations=off cryptomgr.notests no_timer_check "
            f'tsc=reliable init_on_alloc=0 share="{self.share}" modules="{kernel.modules}"'
        )
        return [
            *("qemu-system-x86_64", "-cpu", "Westmere"),
            *("-virtfs", f"{NINE_P},mount_tag=host,path=/,readonly=on"),
            *("-kernel", kernel.image, "-initrd", kernel.initramfs, "-append", settings),
        ]

    @property
    def console(self):
        """What the kernel has printed so far."""
        return (self._control / "console").read_text(errors="replace")

    def _answer(self, doing, timeout):
        self._agent_socket.settimeout(timeout)
        with contextlib.suppress(OSError):
            if line := self._agent.readline():
                return line
        raise AssertionError(f"the guest died or hung while {doing}\n{self.console[-6000:]}")

    def monitor(self, command, **arguments):
        """Run a QMP command; "_" in an argument's name stands for "-"."""
        return self._execute(command, {name.replace("_", "-"): v for name, v in arguments.items()})

    def _execute(self, command, arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self._monitor)
        self._monitor.flush()
        for reply in map(json.loads, self._monitor):
            assert "error" not in reply, reply
            if "return" in reply:
                return reply["return"]
        raise AssertionError("QEMU has ended")

    def run(self, script, status=0, input=b"", timeout=180):
        """Run a script with `sh -e` as root, and check its exit status unless that is None.

        What it starts with "&" keeps running.
        """
        job = self._control / str(next(self._numbers))
        job.with_suffix(".sh").write_text(PROLOGUE + script, errors="surrogateescape")
        job.with_suffix(".in").write_bytes(input)
        print(job, file=self._agent, flush=True)
        returncode = int(self._answer(f"running {script}", timeout))
        streams = [job.with_suffix(suffix).read_bytes() for suffix in (".out", ".err")]
        done = Result(returncode, streams[0], *(s.decode(errors="replace") for s in streams))
        assert status is None or returncode == status, (
            f"exit {returncode}: {script}\n{done.out[-2000:]}{done.err}\n{self.console[-2000:]}"
        )
        return done

    def plug(self, image, freeze_at=None, **properties):
        """Attach a raw image as a SCSI disk, and return its path in the guest.

        The properties are those of QEMU's scsi-hd, such as removable=True. The first write to
        the byte at the offset freeze_at is not made, and freezes the whole guest instead.
        """
        slot = self._slots[image] = next(self._numbers)
        target = slot % 256
        name = f"disk{slot}"
        node = {"driver": "file", "filename": str(image)}
        if freeze_at is not None:
            fault = {"event": "write_aio", "iotype": "write", "sector": freeze_at // 512}
            faulty = {"driver": "blkdebug", "image": node, "inject-error": [fault]}
            node = {"driver": "raw", "file": faulty}
            properties["werror"] = "stop"
        self.monitor("blockdev-add", node_name=name, **node)
        disk = {"driver": "scsi-hd", "id": name, "drive": name, "scsi-id": target}
        self._execute("device_add", disk | properties)
        return self.device(image)

    @property
    def is_frozen(self):
        """Whether a write has reached a disk's freeze_at."""
        return self.monitor("query-status")["status"] == "io-error"

    def _sysfs(self, image):
        return f"/sys/bus/scsi/devices/0:0:{self._slots[image] % 256}:0"

    def device(self, image):
        """The path in the guest of an image that is plugged in."""
        script = f"""
            until cd {self._sysfs(image)}/block/sd* && true < /dev/${{PWD##*/}}; do sleep 0.05; done
            echo /dev/${{PWD##*/}}
        """
        return self.run(script).out.strip()

    def unplug(self, image):
        """Pull a disk out without warning, and wait until the guest has noticed."""
        self.monitor("device_del", id=f"disk{self._slots[image]}")
        self.run(f"while [ -e {self._sysfs(image)} ]; do sleep 0.05; done")
        name = f"disk{self._slots.pop(image)}"
        # QEMU lets go of the image a moment after the device has gone.
        for attempts_left in reversed(range(300)):
            try:
                return self.monitor("blockdev-del", node_name=name)
            except AssertionError as refusal:
                if "is in use" not in str(refusal) or not attempts_left:
                    raise
                time.sleep(0.1)

    def throttle(self, image, bytes_per_second, per_second=0):
        """Limit the bytes and the number of a disk's writes; 0 lifts a limit."""
        unlimited = dict.fromkeys(("bps", "bps_rd", "iops", "iops_rd"), 0) | {"iops_wr": per_second}
        limits = {"id": f"disk{self._slots[image]}", "bps_wr": bytes_per_second}
        self._execute("block_set_io_throttle", unlimited | limits)

    def cut_power(self):
        """Stop dead. Whatever the guest had not yet sent to its disks is lost."""
        self._qemu.kill()
        self._qemu.wait()


@contextlib.contextmanager
def boot(share, disks=(), memory_mib=768, cpus=1, machine=Machine):
    """Yield a Machine with these raw images plugged in, and cut its power afterwards."""
    with contextlib.ExitStack() as stack:
        if machine is Machine:
            stock_kernel()  # any download happens before the lock
        stack.enter_context(exclusive())
        control = stack.enter_context(tempfile.TemporaryDirectory(dir=share, prefix=".vm-"))
        guest = machine(Path(share), Path(control), memory_mib, cpus, stack)
        for image in disks:
            guest.plug(image)
        yield guest
