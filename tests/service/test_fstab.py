"""fstab lines of our type, with real systemd, udev and mount(8)."""

import pytest
from service.guests import INSTALL, clean_copy, stored
from service.test_systemd import FORMAT, answer_prompt, await_closing, power_off_under_load
from support import PASSPHRASE

pytestmark = [pytest.mark.full, pytest.mark.vm, pytest.mark.unsanitized]

MOUNTED = "grep -v autofs /proc/mounts | grep -q /mnt/usb"  # a look at its path would be a use
SUPERVISED = "pgrep mount.nbdcrypt"  # plain nbdcrypt is udev's, which hears of the closing
CLOSED = f"! {MOUNTED} && ! {SUPERVISED} && ! pgrep 'nbdcrypt-|nbdkit|fuse2fs'"


def is_hidden(machine):
    machine.run("udevadm trigger --settle /dev/sda")
    return "UDISKS_IGNORE=1" in machine.run("udevadm info /dev/sda").out


def test_one_line_mounts_at_boot(computer, drive):
    with computer.boot(usb=drive.path) as machine:
        machine.run(INSTALL)
        machine.wait_until("[ -b /dev/sda ]")
        assert not is_hidden(machine)
        machine.run("nbdcrypt enable /dev/sda usb --key-file /root/key; nbdcrypt close usb")
        assert is_hidden(machine)
        machine.wait_until("[ $(systemctl is-active nbdcrypt@usb) = inactive ]")
        assert machine.run("nbdcrypt open usb").out == "/dev/nbdcrypt/usb\n"
        machine.run("systemctl -q is-active nbdcrypt@usb; nbdcrypt disable usb")
        assert not is_hidden(machine)

        machine.run(f"""
            uuid=$(blkid -o value -s UUID /dev/sda)
            options=key-file=/root/key,x-systemd.device-timeout=10min,nofail  # emulation is slow
            echo "UUID=$uuid /mnt/usb nbdcrypt $options 0 0" >> /etc/fstab
            systemctl daemon-reload
            mount -a; mount -a; mount -o remount,nodev /mnt/usb
            {SUPERVISED}; echo by hand > /mnt/usb/first; umount /mnt/usb
            {CLOSED} && ! grep /mnt/usb /run/mount/utab || exit 1
            systemctl start mnt-usb.mount
            echo by systemd > /mnt/usb/second; systemctl stop mnt-usb.mount
            {CLOSED} || exit 1
        """)
        assert is_hidden(machine)
        machine.unplug_usb()
        plain = clean_copy(drive)
        assert stored(plain, "first") + stored(plain, "second") == b"by hand\nby systemd\n"
        machine.power_off()

    with computer.boot(usb=drive.path) as machine:
        machine.wait_until("systemctl -q is-active mnt-usb.mount")
        assert "warning" not in machine.run("journalctl -qb -u mnt-usb.mount").out
        power_off_under_load(machine, drive)

    with computer.boot(usb=drive.path) as machine:
        machine.wait_until("systemctl -q is-active mnt-usb.mount")
        machine.unplug_usb()
        machine.wait_until("! pgrep nbdkit")
        machine.plug_usb(drive.path)
        assert machine.run("mount /mnt/usb; cat /mnt/usb/hello; umount /mnt/usb").out == "hello\n"
        await_closing(machine)


def test_an_idle_volume_is_locked(computer, drive):
    def automount(options):
        machine.run(f"""
            systemctl stop mnt-usb.automount || :
            echo '/dev/sda /mnt/usb nbdcrypt noauto,x-systemd.automount,{options}' > /etc/fstab
            systemctl daemon-reload; systemctl start mnt-usb.automount
        """)

    with computer.boot(usb=drive.path) as machine:
        machine.run(INSTALL)
        machine.wait_until("[ -b /dev/sda ]")
        for route in ("kernel", "loop", "fuse"):
            automount(f"x-systemd.idle-timeout=5,key-file=/root/key,route={route}")
            for _ in range(2):
                machine.run(f"echo {route} >> /mnt/usb/routes; nbdcrypt status mnt-usb")
                machine.wait_until(f"{CLOSED} && ! systemctl -q is-active mnt-usb.mount")
        assert machine.run("systemctl --failed --no-legend").out == ""

        automount("x-systemd.idle-timeout=5min")
        machine.run("systemd-run sh -c 'cat /mnt/usb/hello > /run/read'")
        answer_prompt(machine, PASSPHRASE, "mnt-usb")
        machine.wait_until("grep -q hello /run/read")
        power_off_under_load(machine, drive)
    assert stored(clean_copy(drive), "routes") == b"kernel\nkernel\nloop\nloop\nfuse\nfuse\n"


def test_a_clevis_token_opens_a_service_and_a_mount(computer, drive):
    """The service's confinement lets clevis run. The guest has its own Tang server."""
    with computer.boot() as machine:
        machine.run(f"""
            {INSTALL}
            {FORMAT} /srv/a.img --size 32M --cipher aes-xts
            systemctl start tangd.socket
            clevis luks bind -y -k /root/key -d /srv/a.img tang '{{"url": "http://127.0.0.1"}}'
            nbdcrypt enable /srv/a.img a --mount /mnt/a
            mountpoint /mnt/a; nbdcrypt disable a
            echo '/srv/a.img /mnt/a nbdcrypt noauto,clevis 0 0' > /etc/fstab
            systemctl daemon-reload; systemctl start mnt-a.mount
            mountpoint /mnt/a; umount /mnt/a
        """)
