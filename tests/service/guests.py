"""Whole Debian systems under QEMU: x86-64 with systemd on a disk of its own, and ARM boards."""

import contextlib
import functools
import re
import shutil
from pathlib import Path

from service import builds, roots
from support import nbdcrypt, run, tool
from vm.kernel import bare_kernel, pack_initramfs
from vm.machine import Machine, boot

QUICK = "panic=-1 mitigations=off cryptomgr.notests init_on_alloc=0"
NEEDLESS = "getty.target timers.target ldconfig.service e2scrub_reap.service modprobe@drm.service"
INSTALL = "dpkg -i nbdcrypt.deb; install -m 600 drive.key /root/key"


class SystemdMachine(Machine):
    """Has one USB port."""

    def __init__(self, computer, usb, *arguments):
        self.computer, self.usb = computer, usb
        super().__init__(*arguments)

    def _hardware(self):
        options = ["qemu-system-x86_64", "-cpu", "Westmere", "-device", "qemu-xhci"]
        options += ["-drive", f"file={self.computer.disk},if=virtio,cache=unsafe"]
        if self.usb:
            options += ["-blockdev", f"driver=file,node-name=usb,filename={self.usb}"]
            options += ["-device", "usb-storage,id=stick,drive=usb"]
        options += [
            "-kernel",
            self.computer.kernel,
            "-initrd",
            self.computer.root / "boot/initramfs",
        ]
        line = f"root=/dev/vda rw console=ttyS0 loglevel=4 no_timer_check tsc=reliable {QUICK}"
        line += "".join(f" systemd.mask={unit}" for unit in NEEDLESS.split())
        return [*options, "-append", f"{line} systemd.setenv=share={self.share}"]

    def plug_usb(self, image):
        self.monitor("blockdev-add", driver="file", node_name="usb", filename=str(image))
        self.monitor("device_add", driver="usb-storage", id="stick", drive="usb")
        self.wait_until("lsblk -dno TRAN | grep -q usb")
        self.run("udevadm settle")

    def unplug_usb(self):
        self.monitor("device_del", id="stick")
        self.wait_until("! lsblk -dno TRAN | grep -q usb")
        self.monitor("blockdev-del", node_name="usb")

    def throttle(self, image, bytes_a_second):
        """Slow the writing to a disk that `plug` attached."""
        limits = dict.fromkeys(("bps", "bps_rd", "iops", "iops_rd", "iops_wr"), 0)
        disk = {"id": f"disk{self._slots[image]}", "bps_wr": bytes_a_second}
        self._execute("block_set_io_throttle", disk | limits)

    def serve_as_network(self, device):
        """An address for a disk, which goes at shutdown just when a network would."""
        self.wait_until(f"[ -b {device} ]")
        self.run(f"""
            systemd-run --unit wires -p Wants=network.target -p Before=network.target \\
                -p KillSignal=SIGKILL -p SuccessExitStatus=SIGKILL \\
                nbdkit -f -U /run/wires file {device}
        """)
        self.wait_until("nbdinfo --size nbd+unix:///?socket=/run/wires")
        return "nbd+unix:///?socket=/run/wires"

    def wait_until(self, condition, seconds=120):
        self.run(f"""
            end=$(($(date +%s) + {seconds}))
            until {condition}; do
                [ $(date +%s) -lt $end ] || {{ journalctl -b -n 20 >&2; exit 1; }}
                sleep 0.5
            done
        """)

    def power_off(self):
        self.run("systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl poweroff")
        assert self._qemu.wait(300) == 0
        assert "Power down" in self.console, self.console[-6000:]


class Session:
    """A user who may use sudo, logged in on a virtual terminal."""

    PROFILE = """
        while read -r line < /run/keyboard && [ "$line" != logout ]; do
            sh -ec "$line" > screen 2>&1; echo $? > /run/prompt
        done
        exit
    """

    def __init__(self, machine):
        self.machine = machine
        script = """
            useradd -m -s /bin/bash pat; cat > ~pat/.bash_profile
            echo 'pat ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/pat
            echo "127.0.1.1 $(cat /proc/sys/kernel/hostname)" >> /etc/hosts
            mkfifo -m 666 /run/keyboard /run/prompt
            systemctl start systemd-user-sessions systemd-logind
            systemd-run --unit terminal agetty --autologin pat tty9 linux
        """
        machine.run(script, input=self.PROFILE.encode())
        assert re.search(r"/user\.slice/.*/session-\w+\.scope", self.run("cat /proc/self/cgroup"))

    def run(self, line):
        """Type a line that must succeed, and return all that it shows."""
        script = "cat > /run/keyboard; read -r code < /run/prompt; cat ~pat/screen; exit $code"
        return self.machine.run(script, input=f"{line}\n".encode()).out

    def log_out(self):
        self.machine.run("echo logout > /run/keyboard")
        self.machine.wait_until("! systemctl list-units --no-legend 'session-*' | grep -q .")


def clean_copy(volume):
    """A volume's ext4 in the clear, checked to have been unmounted in good order."""
    plain = volume.path.with_suffix(".after")
    nbdcrypt("export", *volume.arguments, "--to", plain, "--force")
    summary = run(tool("dumpe2fs"), "-h", plain).out
    assert "needs_recovery" not in summary and re.search(r"state:\s+clean\n", summary)
    run(tool("e2fsck"), "-fn", plain)
    return plain


def stored(plain, name):
    return run(tool("debugfs"), "-R", f"cat {name}", plain).stdout


class Computer:
    """A fresh Debian installation, which keeps its files from one boot to the next."""

    def __init__(self, suite, share):
        self.share, self.disk, self.root = share, share / "root.qcow2", roots.system(suite)
        base, self.kernel = self.root.with_name("disk.raw"), self.root.with_name("vmlinux")
        with builds.locked(f"disk-{suite}"):
            agent = Path(__file__).with_name("agent.service")
            installed = self.root / "etc/systemd/system/agent.service"
            if not base.exists() or installed.read_text() != agent.read_text():
                self._make_disk(base, agent, installed)
        run("qemu-img", "create", "-f", "qcow2", "-b", base, "-F", "raw", self.disk)

    def _make_disk(self, base, agent, installed):
        base.unlink(missing_ok=True)
        shutil.copy(agent, installed)
        roots.inside(self.root, "systemctl add-wants multi-user.target agent.service")
        (compressed,) = self.root.glob("boot/vmlinuz-*")
        self.kernel.write_bytes(bare_kernel(compressed.read_bytes()))
        draft = base.with_suffix(".draft")
        run(tool("mke2fs"), "-qF", "-t", "ext4", "-d", self.root, draft, "2G", timeout=roots.HOUR)
        draft.rename(base)

    def boot(self, usb=None):
        return boot(self.share, machine=functools.partial(SystemdMachine, self, usb))


class ArmMachine(Machine):
    def __init__(self, root, qemu, *arguments):
        self.root, self.qemu = root, qemu
        super().__init__(*arguments)

    def _hardware(self):
        (kernel,) = self.root.glob("boot/vmlinuz-*")
        ninep = "local,security_model=none,multidevs=remap,mount_tag=host,readonly=on"
        options = [*self.qemu, "-virtfs", f"{ninep},path={self.root}"]
        line = f'console=ttyAMA0 loglevel=5 {QUICK} share="{self.share}" modules=/usr/lib/modules'
        return [*options, "-kernel", kernel, "-initrd", self.share / "initramfs", "-append", line]


@contextlib.contextmanager
def arm_board(target, cpu, share):
    """Yield an ARM guest with the product installed in /usr/local."""
    architecture = builds.TARGETS[target].architecture
    root = roots.arm(architecture)
    builds.install_for_arm(target, share / "product")
    version = roots.kernel_version(root)
    pack_initramfs(root, version, share / "initramfs", busybox=root / "bin/busybox")
    program = {"arm64": "qemu-system-aarch64", "armhf": "qemu-system-arm"}[architecture]
    qemu = [program, "-machine", "virt,highmem=off", "-cpu", cpu]
    mount_point = root / share.relative_to("/")
    mount_point.mkdir(parents=True)
    try:
        kind = functools.partial(ArmMachine, root, qemu)
        with boot(share, memory_mib=512, machine=kind) as machine:
            machine.run("cp -r product/usr /; ln -s ../local/bin/nbdcrypt /usr/bin/")
            yield machine
    finally:
        mount_point.rmdir()
