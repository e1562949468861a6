"""The kernel route, and what else needs a machine of its own. One small guest runs it all."""

import json
import re
import shutil
import tempfile
import time
from pathlib import Path

import pytest
from attach.guest import KDF, Drive
from stack.helpers import sparse
from support import BUILD, MIB, Volume, run, sampled, tool
from vm.machine import boot

# Guests run one at a time. In one group, they keep no other worker waiting.
pytestmark = [pytest.mark.vm, pytest.mark.xdist_group("guests")]

MEMORY_MIB = 256
FIO = (
    "--name=verified --size=6M --rw=randwrite --bsrange=4k-64k --ioengine=libaio --iodepth=16 "
    "--direct=1 --end_fsync=1 --verify=crc32c --verify_fatal=1 --verify_state_save=0"
)
SSD = {"rotation_rate": 1}


@pytest.fixture(scope="module")
def guest():
    share = Path(tempfile.mkdtemp(prefix="nbdcrypt-test-"))
    with boot(share, memory_mib=MEMORY_MIB) as machine:
        yield machine
    shutil.rmtree(share)


@pytest.fixture
def vm(guest):
    """The guest, which each test must leave as it found it."""
    start = len(guest.console)
    yield guest
    assert not re.search("Out of memory|blocked for more|BUG:|Oops", guest.console[start:])
    guest.run("""
        [ "$(nbdcrypt status)" = "no volume is open" ]
        ! grep -E "^/dev/nbd| fuse" /proc/mounts || exit 1
        ! ls /sys/block/nbd*/pid /dev/nbdcrypt/* 2>&1 | grep ^/
    """)


@pytest.mark.parametrize(
    ("options", "properties", "connections"),
    [pytest.param("", SSD, 2, marks=pytest.mark.full), ("--authenticated", {"removable": True}, 1)],
    ids=["ssd", "authenticated-stick"],
)
def test_fio_verifies_ext4_while_nbdkit_is_killed(vm, full, options, properties, connections):
    drive = Drive.format(vm, f"kill{connections}", 96 * MIB, options, **properties)
    assert "by the kernel route" in drive.mount().err
    shown = drive.status()
    assert shown["connections"] == connections
    queue = f"/sys/block/$(basename $(readlink {shown['device']}))/queue"
    assert vm.run(f"cat {queue}/logical_block_size").out == "4096\n"
    flags = vm.run(f"grep {drive.directory} /proc/mounts").out
    assert ("nosuid,nodev" in flags) == ("removable" in properties)

    # Unanswered requests are repeated when the driver's timer runs out; a short one saves time.
    vm.run(f"""
        echo 2000 > {queue}/io_timeout
        rm -f /run/enough /run/verdict
        (set +e; seed=0; verdict=0
         until [ -e /run/enough ] || [ $verdict != 0 ]; do
             fio {FIO} --directory={drive.directory} --randseed=$((seed += 1)) --output=/run/fio.log
             verdict=$?
         done
         echo $verdict > /run/verdict) &
    """)
    kills = 20 if full else 2
    for restarts in range(1, kills + 1):
        server = shown["server_pid"]
        vm.run(f"""
            until kill -STOP {server}; sleep 0.05; read -r _ writes < {queue}/../inflight
                [ $writes -gt 1 ] || [ -e /run/verdict ]
            do kill -CONT {server}; sleep 0.1; done
            kill -KILL {server}
            dd if=/dev/zero of={drive.directory}/other count=1 conv=fsync
        """)
        shown = drive.status()
        assert shown["state"] == "open" and shown["restarts"] >= restarts
    done = vm.run("""
        touch /run/enough
        until [ -s /run/verdict ]; do sleep 0.1; done
        cat /run/fio.log
        exit $(cat /run/verdict)
    """)
    assert "err= 0" in done.out and "READ:" in done.out
    assert "I/O error" not in vm.run("dmesg -c").out
    drive.close()
    drive.check()
    vm.unplug(drive.image)


@pytest.mark.parametrize(
    ("properties", "restarts"),
    [(SSD, 1), pytest.param({}, 0, marks=pytest.mark.full)],
    ids=["ssd", "hard-disk"],
)
def test_a_stalled_server_never_sees_a_request_twice(vm, properties, restarts):
    """With one connection the driver waits. With several it repeats, so the server must go."""
    image = vm.share / "stalled.img"
    image.write_bytes(bytes(MIB))
    device = vm.plug(image, **properties)
    shown = vm.run(f"""
        head -c 32 /dev/urandom > raw-key
        nbdcrypt open {device} stalled --type plain --key-file raw-key >&2
        nbdcrypt status --json
    """)
    server = json.loads(shown.out)["volumes"][0]["server_pid"]
    shown = vm.run(f"""
        echo 2000 > /sys/block/$(basename $(readlink /dev/nbdcrypt/stalled))/queue/io_timeout
        dmesg -C
        kill -STOP {server}
        dd if=/dev/zero of=/dev/nbdcrypt/stalled bs=4k count=1 oflag=direct &
        until dmesg -c | grep -E "Possible stuck request|timed out" >&2; do sleep 0.3; done
        {"" if restarts else f"kill -CONT {server}"}
        wait $!
        nbdcrypt status --json
        nbdcrypt close stalled
    """)
    assert min(json.loads(shown.out)["volumes"][0]["restarts"], 1) == restarts
    vm.unplug(image)


def test_a_pulled_disk_fails_promptly_and_comes_back_by_uuid(vm):
    drive = Drive.format(vm, "pulled", 64 * MIB, removable=True)
    uuid = vm.run(f"blkid -p -s UUID -o value {drive.device}").out.strip()
    drive.mount()
    vm.run(f"""
        cd {drive.directory}
        seq 10000 > kept
        sync kept
        (while dd if=/dev/zero of=busy bs=64k count=16 conv=fsync; do :; done; touch /run/failed
         exec sleep 600) > /dev/null 2>&1 &
        echo $! > /run/writer
    """)
    vm.unplug(drive.image)
    # The same medium at once: it may have been changed elsewhere, so it must not be taken up.
    drive.device = vm.plug(drive.image, removable=True)
    vm.run("until [ -e /run/failed ]; do sleep 0.1; done", timeout=60)
    vm.run("until nbdcrypt status | grep -q failed; do :; done", timeout=60)
    shown = drive.status()
    assert (shown["failure"], shown["restarts"]) == ("its disk was removed", 0)
    vm.run(f"echo secret | dd of={drive.directory}/late conv=fsync", status=1)

    assert "in use by sleep" in drive.close(status=5).err
    drive.close("--force")
    vm.run(f"""
        nbdcrypt mount UUID={uuid} {drive.directory} --key-file key
        seq 10000 | cmp - {drive.directory}/kept
        kill $(cat /run/writer)
    """)
    drive.close()
    drive.check()
    vm.unplug(drive.image)


def test_a_restart_does_not_hide_a_failed_write(vm):
    """The image lies on a filesystem that is full, so its write-back fails after nbdkit's "ok"."""
    vm.run(f"""
        modprobe loop
        mkdir /mnt/small /mnt/outer
        mount -t tmpfs -o size=24M none /mnt/small
        truncate -s 64M /mnt/small/disk
        mkfs.ext4 -q -O ^has_journal /mnt/small/disk
        mount -o loop /mnt/small/disk /mnt/outer
        echo key | nbdcrypt format /mnt/outer/image --size 24M {KDF}
        echo key | nbdcrypt open /mnt/outer/image full
        sync -f /mnt/outer
        cat /dev/zero > /mnt/small/filler || true
        dd if=/dev/zero of=/dev/nbdcrypt/full bs=1M count=4 oflag=direct
        sync
    """)
    (shown,) = json.loads(vm.run("nbdcrypt status --json").out)["volumes"]
    vm.run(f"kill -KILL {shown['server_pid']}")
    assert vm.run("sync /dev/nbdcrypt/full", status=None, timeout=60).returncode != 0
    assert re.search("lost|cannot flush", vm.run("nbdcrypt close full", status=None).err)
    vm.run("umount /mnt/outer; while ! umount /mnt/small; do sleep 0.1; done")


def test_a_killed_supervisor_is_cleared_up(vm):
    drive = Drive.format(vm, "orphan", 48 * MIB)
    drive.mount()
    pid = drive.status()["pid"]
    vm.run(f"seq 10000 > {drive.directory}/unflushed; kill -KILL {pid}; sleep 0.3")
    assert "cleared up" in vm.run("nbdcrypt status", timeout=60).err
    vm.unplug(drive.image)


def as_nobody(vm, script, **options):
    reachable = " ".join(f"'{directory}'" for directory in (BUILD, *BUILD.parents))
    vm.run(f"""
        modprobe fuse
        chmod 666 /dev/fuse  # as udev would
        chmod o+rx {reachable}
        install -d -o nobody /run/home
    """)
    shell = "setpriv --reuid nobody --regid nogroup --clear-groups sh -e"
    return vm.run(shell, input=script.encode(), **options)


def test_an_ordinary_user_formats_and_mounts_without_root(vm):
    script = f"""
        cd /run/home
        echo key | nbdcrypt format disk.img --size 8M --filesystem ext4 --authenticated {KDF}
        echo key | nbdcrypt mount disk.img mnt
        seq 10000 > mnt/file
        exec 3< mnt/file
        nbdcrypt close mnt && exit 1
        exec 3<&-
        nbdcrypt close mnt
        echo key | nbdcrypt grow disk.img --size +4M --allocate --resize-filesystem
        echo key | nbdcrypt check disk.img --repair
        echo key | nbdcrypt mount disk.img mnt --readonly
        seq 10000 | cmp - mnt/file
        stat -c %U mnt mnt/file
        nbdcrypt close disk
        echo key | nbdcrypt open disk.img --route kernel && exit 1
        ls /tmp/nbdcrypt-$(id -u)
    """
    done = as_nobody(vm, script)
    assert done.out.split()[-2:] == ["nobody", "nobody"]
    for message in ("by the fuse route", "in use by sh", "it needs root", "use sudo"):
        assert message in done.err


def test_a_volume_opened_from_cron_is_seen_after_logging_in(vm):
    script = f"""
        cd /run/home
        echo key | nbdcrypt format cron.img --size 1M {KDF}
        echo key | nbdcrypt open cron.img
        mkdir session
        export XDG_RUNTIME_DIR=$PWD/session
        nbdcrypt status cron
        nbdcrypt close cron.img
    """
    assert "state:           open" in as_nobody(vm, script).out


@pytest.mark.full
@pytest.mark.parametrize(
    "options",
    [
        *("--route kernel", "--route loop", "--route fuse"),
        *("--no-direct", "--engine io_uring", "--authenticated"),
    ],
)
def test_twice_the_memory_is_written(vm, options):
    formatting, mounting = (options, "") if options == "--authenticated" else ("", options)
    drive = Drive.format(vm, "large", (2 * MEMORY_MIB + 128) * MIB, formatting)
    drive.mount(mounting)
    server = drive.status()["server_pid"]
    flags = int(vm.run(f"cat /proc/{server}/stat").out.rpartition(") ")[2].split()[6])
    assert flags & 0x00080000, "nbdkit is not marked as part of the write-back path"
    vm.run(f"dd if=/dev/zero of={drive.directory}/file bs=1M count={2 * MEMORY_MIB}", timeout=900)
    assert drive.status()["server_pid"] == server
    drive.close()
    drive.check()
    vm.unplug(drive.image)


@pytest.mark.full
def test_an_ordinary_user_writes_twice_the_memory(vm):
    """Without root, nothing can be marked as part of the write-back path."""
    image = sparse(vm.share / "home.img", (2 * MEMORY_MIB + 256) * MIB)
    vm.run(f"mkfs.ext4 -q {(host := vm.plug(image))}; mkdir -p /run/home; mount {host} /run/home")
    script = f"""
        cd /run/home
        echo key | nbdcrypt format a.img --size {2 * MEMORY_MIB + 128}M --filesystem ext4 {KDF}
        echo key | nbdcrypt mount a.img mnt
        dd if=/dev/zero of=mnt/file bs=1M count={2 * MEMORY_MIB}
        nbdcrypt status --json a
        nbdcrypt close a
        echo key | nbdcrypt check a.img
    """
    shown = as_nobody(vm, script, timeout=1800).out
    assert re.search(r'"restarts": *0', shown) and "sound: ext4" in shown
    vm.run("umount /run/home")
    vm.unplug(image)


def test_a_copy_reaches_a_drive_in_large_requests(vm):
    """bench/slow-drive shows their order, and the time."""
    drive = Drive.format(vm, "copy", 64 * MIB, removable=True)
    drive.mount()
    shown = drive.status()
    assert (shown["engine"], shown["direct"]) == ("io_uring", True)
    queue = f"/sys/block/$(basename {vm.run('readlink ' + shown['device']).out.strip()})/queue"
    settings = f"cat {queue}/max_sectors_kb {queue}/read_ahead_kb"
    assert vm.run(settings).out.split() == ["1024", "2048"]
    counts = f"sync; cat /sys/block/$(basename {drive.device})/stat"
    copy = f"{counts}; dd if=/dev/zero of={drive.directory}/file bs=1M count=12; {counts}"
    before, after = ([*map(int, line.split())] for line in vm.run(copy).out.splitlines())
    assert (after[6] - before[6]) * 512 / (after[4] - before[4]) > MIB / 4
    drive.close()
    assert vm.run(settings).out.split() == ["128", "128"]
    vm.unplug(drive.image)


def test_discards_reach_the_disk_only_when_allowed(vm):
    vm.run(f"echo key | nbdcrypt format /run/trim.img --size 4M {KDF}")
    freed = {}
    for options in ("", "--allow-discards"):
        done = vm.run(f"""
            device=$(echo key | nbdcrypt open /run/trim.img {options})
            dd if=/dev/zero of=$device bs=1M count=4 conv=fsync
            before=$(stat -c %b /run/trim.img)
            blkdiscard $device || true
            nbdcrypt close trim
            echo $(((before - $(stat -c %b /run/trim.img)) * 512))
        """)
        freed[options] = int(done.out)
    vm.run("rm /run/trim.img")
    assert freed == {"": 0, "--allow-discards": 4 * MIB}


def test_a_full_disk_is_named_by_status_and_close(vm):
    done = vm.run(f"""
        mkdir /mnt/tight
        mount -t tmpfs -o size=18M none /mnt/tight
        echo key | nbdcrypt format /mnt/tight/tight.img --size 64M {KDF} >&2
        device=$(echo key | nbdcrypt open /mnt/tight/tight.img)
        dd if=/dev/zero of=$device bs=1M count=20 oflag=direct && exit 1
        nbdcrypt status --json
    """)
    assert "the disk is full" in json.loads(done.out)["volumes"][0]["failure"]
    assert "the disk is full" in vm.run("nbdcrypt close tight", status=4).err
    vm.run("umount /mnt/tight")


@pytest.mark.parametrize(
    ("kind", "check"),
    [("vfat", "fsck.vfat -n"), pytest.param("btrfs", "btrfs check", marks=pytest.mark.full)],
)
def test_force_never_pulls_a_filesystem_from_under_its_writers(vm, kind, check):
    """These two cannot be shut down, as ext4 can."""
    size = "128M" if kind == "btrfs" else "8M"
    vm.run(f"""
        echo key | nbdcrypt format /run/held.img --size {size} --filesystem {kind} {KDF}
        echo key | nbdcrypt mount /run/held.img /mnt/held
        seq 1000 > /mnt/held/file
        sleep 600 >> /mnt/held/file &
        echo $! > /run/writer
        tail -f /dev/null < /mnt/held/file > /dev/null &
        echo $! > /run/reader
    """)
    refusal = vm.run("nbdcrypt close --force held", status=5).err
    assert "open for writing" in refusal and "sleep (" in refusal
    vm.run("""
        echo more >> /mnt/held/file
        kill $(cat /run/writer)
        while [ -e /proc/$(cat /run/writer)/fd/1 ]; do sleep 0.1; done
        nbdcrypt close --force held
        kill $(cat /run/reader)
        echo key | nbdcrypt export /run/held.img --to plain.img --force
        rm /run/held.img
    """)
    run(
        *(tool(word) if i == 0 else word for i, word in enumerate(check.split())),
        vm.share / "plain.img",
    )


@pytest.mark.parametrize("seen", sampled([True, False], True), ids=["seen", "unseen"])
def test_a_signal_takes_vfat_from_its_writers_once_it_is_written_out(vm, seen):
    vm.run(f"""
        echo key | nbdcrypt format /run/fat.img --size 8M --filesystem vfat {KDF}
        echo key | nbdcrypt mount /run/fat.img /mnt/fat
        seq 1000 > /mnt/fat/file
        sleep 600 >> /mnt/fat/file &
        echo $! > /run/writer
        until [ /proc/$!/fd/1 -ef /mnt/fat/file ]; do sleep 0.1; done
        {"" if seen else "umount --lazy /mnt/fat"}
    """)
    (shown,) = json.loads(vm.run("nbdcrypt status --json").out)["volumes"]
    place = "/mnt/fat" if seen else shown["device"]
    assert f"fuser -vm {place} " in vm.run("nbdcrypt close --force fat", status=5).err
    vm.run(f"""
        seq 2000 > /proc/$(cat /run/writer)/fd/1
        kill {shown["pid"]}
        until [ "$(nbdcrypt status)" = "no volume is open" ]; do sleep 0.1; done
        kill $(cat /run/writer)
        echo key | nbdcrypt mount /run/fat.img /mnt/fat
        seq 2000 | cmp - /mnt/fat/file
        nbdcrypt close fat
        rm /run/fat.img
    """)


def test_force_writes_out_an_unseen_partition_beside_a_busy_one(vm):
    vm.run(f"""
        echo key | nbdcrypt format /run/two.img --size 16M {KDF}
        cycle() {{
            node=$(readlink -f $(echo key | nbdcrypt open /run/two.img))
            [ -z "$1" ] || printf ',4M\\n,4M\\n' | sfdisk -q --wipe always $node
            blockdev --rereadpt $node
            for n in 1 2; do
                [ -z "$1" ] || mkfs.ext4 -qF -b 4096 -O ^has_journal ${{node}}p$n
                mount --mkdir ${{node}}p$n /mnt/p$n
            done
        }}
        cycle new
        seq 1000 | tee /mnt/p1/file > /mnt/p2/file
        sleep 600 3>> /mnt/p1/file 4>> /mnt/p2/file &
        until [ -e /proc/$!/fd/4 ]; do sleep 0.1; done
        umount --lazy /mnt/p2
        nbdcrypt close --force two
        kill $!
        cycle ""
        for n in 1 2; do seq 1000 | cmp - /mnt/p$n/file; done
        nbdcrypt close two
        rm /run/two.img
    """)


def test_force_under_another_device_is_no_success(vm):
    done = vm.run(f"""
        echo key | nbdcrypt format /run/under.img --size 1M {KDF}
        device=$(echo key | nbdcrypt open /run/under.img)
        dmsetup create over --table "0 2048 linear $device 0"
        nbdcrypt close --force under || echo "status $?"
        dmsetup remove over
        rm /run/under.img
    """)
    assert "status 4" in done.out and "cut off from under" in done.err


def test_a_partition_closes_by_every_tag_that_opens_it(vm):
    image = sparse(vm.share / "tags.img", 20 * MIB)
    uuid = "6f1c2f5e-7d0b-4a53-9d55-0e6d3c1f8a21"
    run(tool("sfdisk"), "-q", image, input=f'label: gpt\nuuid={uuid}, name="my part"\n'.encode())
    vm.plug(image)
    vm.run(f"""
        until [ -e {vm.device(image)}1 ]; do sleep 0.05; done
        echo key | nbdcrypt format PARTUUID={uuid} {KDF}
        for tag in PARTUUID={uuid} "PARTLABEL=my part"; do
            echo key | nbdcrypt open "$tag"
            nbdcrypt close "$tag"
        done
    """)
    vm.unplug(image)


@pytest.mark.parametrize("layer", ["device-mapper", "loop", "btrfs"])
def test_a_removable_disk_is_distrusted_through_any_layer(vm, layer):
    inner = Volume.format(vm.share / f"{layer}.img", "--filesystem", "ext4", size=4 * MIB)
    image, mounted = vm.share / "stick.img", "/mnt/stick"
    if layer == "btrfs":
        (vm.share / "tree").mkdir()
        shutil.copy(inner.path, vm.share / "tree/inner.img")
        run(tool("mkfs.btrfs"), "-qf", "--rootdir", vm.share / "tree", sparse(image, 200 * MIB))
    else:
        shutil.copy(inner.path, image)
    device = vm.plug(image, removable=True)
    make, remove = {
        "device-mapper": (
            f"dmsetup create top --table '0 40960 linear {device} 0'; top=/dev/mapper/top",
            "dmsetup remove top",
        ),
        "loop": (f"modprobe loop; top=$(losetup -f --show {device})", "losetup -d $top"),
        "btrfs": (
            f"mkdir {mounted}; mount -t btrfs {device} {mounted}; top={mounted}/inner.img",
            f"umount {mounted}",
        ),
    }[layer]
    done = vm.run(f"""
        {make}
        nbdcrypt mount $top /mnt/inner --key-file {inner.key_file}
        grep /mnt/inner /proc/mounts
        nbdcrypt close /mnt/inner
        {remove}
    """)
    assert "nosuid,nodev" in done.out
    vm.unplug(image)


@pytest.mark.parametrize("ending", ["resumes", pytest.param("stays", marks=pytest.mark.full)])
def test_the_supervisor_answers_while_a_restart_waits_for_the_disk(vm, ending):
    image = sparse(vm.share / f"halting-{ending}.img", MIB)
    shown = vm.run(f"""
        dmsetup create halting --table '0 2048 linear {vm.plug(image)} 0'
        head -c 32 /dev/urandom > raw-key
        device=$(nbdcrypt open /dev/mapper/halting halting --type plain --key-file raw-key)
        dd if=/dev/zero of=$device bs=4k count=1 oflag=direct
        dmsetup suspend --nolockfs halting
        nbdcrypt status --json
    """)
    (before,) = json.loads(shown.out)["volumes"]
    shown = vm.run(f"""
        kill -KILL {before["server_pid"]}
        until nbdcrypt status --json | grep -q '"server_pid": 0'; do sleep 0.1; done
        nbdcrypt status --json
    """)
    assert json.loads(shown.out)["volumes"][0]["restarts"] == 0
    if ending == "stays":
        assert "does not answer" in vm.run("nbdcrypt close --force halting", status=4).err
    vm.run(f"""
        dmsetup resume halting
        {"nbdcrypt close halting" if ending == "resumes" else ""}
        until dmsetup remove halting; do sleep 0.1; done
    """)
    vm.unplug(image)


@pytest.mark.full
@pytest.mark.parametrize("route", ["kernel", "fuse"])
def test_force_waits_for_a_disk_that_is_slow_but_working(vm, route):
    drive = Drive.format(vm, f"slow{route}", 96 * MIB)
    drive.mount(f"--route {route}")
    vm.throttle(drive.image, 250_000)
    began = time.monotonic()
    vm.run(f"seq 2000000 > /run/saved; cp /run/saved {drive.directory}")  # a minute's worth
    drive.close("--force")
    assert time.monotonic() - began > 30, "the disk was not slow enough to show anything"
    vm.throttle(drive.image, 0)
    drive.check()
    assert "not closed properly" not in drive.mount("--route fuse").err
    vm.run(f"cmp /run/saved {drive.directory}/saved; rm /run/saved")
    drive.close()
    vm.unplug(drive.image)


def test_mounts_in_another_namespace_are_closed_and_not_taken_for_unmounted(vm):
    drive = Drive.format(vm, "copied", 24 * MIB)
    drive.mount()
    vm.run(f"seq 1000 > {drive.directory}/file; unshare --mount nbdcrypt close {drive.directory}")
    done = vm.run(f"""
        unshare --mount nbdcrypt mount {drive.device} /mnt/unseen --key-file key
        nbdcrypt mount {drive.device} /mnt/other --key-file key && exit 1
        nbdcrypt close {drive.device}
    """)
    assert "is already open as" in done.err
    drive.check()
    vm.unplug(drive.image)


def test_a_volume_that_systemd_gives_no_unit_opens_with_a_warning(vm):
    cycle = "echo key | nbdcrypt open /run/bare.img; nbdcrypt close bare"
    quiet = vm.run(f"echo key | nbdcrypt format /run/bare.img --size 1M {KDF}; {cycle}")
    warned = vm.run(f"mkdir -p /run/systemd/system; {cycle}; rm -r /run/systemd /run/bare.img")
    assert "no unit" not in quiet.err and "systemd gave bare no unit of its own" in warned.err


def test_mount_and_umount_run_our_helpers(vm):
    drive = Drive.format(vm, "fstab", 32 * MIB)
    vm.run(f"""
        ln -s {BUILD}/nbdcrypt /sbin/mount.nbdcrypt; ln -s {BUILD}/nbdcrypt /sbin/umount.nbdcrypt
        echo "LABEL=fstab /mnt/fstab nbdcrypt key-file=$PWD/key,x-mine,nofail 0 0" > /etc/fstab
        mount -a; mount -a
        mount -o remount,nodev /mnt/fstab
        echo last words > /mnt/fstab/file
        umount /mnt/fstab
        ! pgrep -x nbdkit || exit 1
        [ ! -s /run/mount/utab ]
    """)
    drive.check()
    shown = vm.run(f"""
        mount -t nbdcrypt -o ro,key-file=key {drive.device} /mnt/fstab
        cat /mnt/fstab/file
        umount /mnt/fstab
    """)
    assert shown.out == "last words\n"
