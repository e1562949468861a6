"""fio's jobs, and how many instructions the guest runs for them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from emulated.board import Shell
from emulated.disks import DATA_MIB
from servers import MIB

MAX_IDLE_SHARE = 0.01


@dataclass(frozen=True)
class Job:
    name: str
    pattern: str
    request_bytes: int
    requests: int
    target: float  # ours over dm-crypt's, at most


LARGE = (Job("1 MiB write", "write", MIB, 32, 1.03), Job("1 MiB read", "read", MIB, 32, 1.03))
SMALL = (
    Job("4 KiB random write", "randwrite", 4096, 4096, 1.45),
    Job("4 KiB random read", "randread", 4096, 4096, 1.45),
)


def fio_command(jobs: Sequence[Job], disk: str, depth: int, *options: str) -> str:
    """One fio for them all, since it is slow to start. Writes end with a flush, so that what a
    tool leaves in the page cache is counted too."""
    words = [
        f"fio --output-format=json {disk} --size={DATA_MIB}M --ioengine=libaio --direct=1",
        f"--iodepth={depth} --end_fsync=1 --disk_util=0",
        *options,
    ]
    for job in jobs:
        words += [
            f"--name={job.pattern} --stonewall --rw={job.pattern} --bs={job.request_bytes}",
            f"--io_size={job.requests * job.request_bytes}",
        ]
    return " ".join(words)


def busy_ns(timer_list: str) -> int:
    """How long the guest has worked since it booted."""
    now, *asleep = re.findall(r"(?:^now at|\.(?:idle|iowait)_sleeptime *:) (\d+)", timer_list, re.M)
    return int(now) - sum(map(int, asleep))


def instructions_a_byte(shell: Shell, jobs: Sequence[Job], disk: str, depth: int) -> list[float]:
    """Of the whole guest, for each job. They are its nanoseconds, unless it was idle."""
    hooks = (f"--exec_{when}='cat /proc/timer_list'" for when in ("prerun", "postrun"))
    text = shell(f"cd /run; {fio_command(jobs, disk, depth, *hooks)}")
    counts = []
    for job, report in zip(jobs, json.loads(text[text.index("{") :])["jobs"], strict=True):
        result = report["write" if "write" in job.pattern else "read"]
        elapsed_ns = result["runtime"] * 1e6
        before, after = (shell(f"cat /run/{job.pattern}.{when}run.txt") for when in ("pre", "post"))
        # The hooks' own work, about 3 ms, could hide as much idleness.
        if busy_ns(after) - busy_ns(before) < elapsed_ns * (1 - MAX_IDLE_SHARE):
            raise SystemExit(f"the guest was idle during the {job.name}, so its clock counts more")
        counts.append(elapsed_ns / result["io_bytes"])
    return counts
