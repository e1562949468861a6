"""What the guest does during a job: perf's samples of its stacks, and its system calls."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from emulated.board import Shell
from emulated.jobs import Job, fio_command

# Every request takes just as long, so a single timer can keep step with them.
PERIODS_NS = (199999, 224737, 251003, 277007, 310019)
TRACED_REQUESTS = 256
JOB_CALLS = {f"__arm64_sys_{name}" for name in ("io_submit", "io_getevents", "fsync")}
KERNEL = "[kernel.kallsyms]"


@dataclass(frozen=True)
class Sample:
    command: str
    pid: int
    file: str  # of the code that was running
    stack: tuple[str, ...]  # the innermost function first


def parse_sample(text: str) -> Sample:
    command, pid = text.strip().partition("\n")[0].rsplit(maxsplit=1)
    frames = re.findall(r"^\s+[0-9a-f]+ (.*) \((.*)\)$", text, re.M) or [("[unknown]", "")]
    # The compiler names its copies of a function like "function.isra.0".
    stack = tuple(name.partition(".")[0] for name, _ in frames)
    return Sample(command, int(pid), frames[0][1].rpartition("/")[2], stack)


def sample(shell: Shell, jobs: Sequence[Job], disk: str, depth: int) -> list[list[Sample]]:
    """For each job, the samples from its first request to its last."""
    fio = fio_command(jobs, disk, depth, "--exec_prerun='sh enable'")
    timers = " ".join(f"-e cpu-clock/period={period}/I" for period in PERIODS_NS)
    # perf would search all the modules' files, and /proc/kallsyms has their symbols anyway.
    text = shell(f"""
        cd /run; rm -f control; mkfifo control; echo 'echo enable > control' > enable
        echo 0 > /proc/sys/kernel/perf_cpu_time_max_percent
        mount -t tmpfs none /usr/lib/modules
        perf record -o samples -a -g -B -N --no-bpf-event {timers} \\
            --delay -1 --control fifo:control -- {fio} >&2
        perf script -i samples -F comm,pid,ip,sym,dso --no-inline --no-demangle
        umount /usr/lib/modules
    """)
    samples = [parse_sample(part) for part in text.split("\n\n") if part.strip()]
    # Each job is a process of its own.
    marks: dict[int, list[int]] = {}
    for index, one in enumerate(samples):
        if one.command == "fio" and JOB_CALLS.intersection(one.stack):
            marks.setdefault(one.pid, []).append(index)
    return [samples[indices[0] : indices[-1] + 1] for indices in marks.values()]


def calls_a_request(shell: Shell, job: Job, disk: str, depth: int) -> dict[str, float]:
    """Each program's system calls, and the context switches."""
    fio = fio_command([replace(job, requests=TRACED_REQUESTS)], disk, depth)
    text = shell(f"""
        cd /sys/kernel/tracing; [ -e trace ] || {{ mount -t tracefs none .; cd "$PWD"; }}
        echo 8192 > buffer_size_kb; echo > trace
        echo 'syscalls sched_switch' > set_event
        {fio} >&2
        echo > set_event
        grep -v ' -> 0x' trace
    """)
    events = re.findall(r"^ *(.+?)-\d+ +\[.*?: (?:sys_)?(\w+)[(:]", text, re.M)
    marks = [i for i, (_, name) in enumerate(events) if name in ("io_submit", "io_getevents")]
    counts = Counter(
        "Context switches" if name == "sched_switch" else f"{command}: `{name}`"
        for command, name in events[marks[0] : marks[-1] + 1]
    )
    return {name: count / TRACED_REQUESTS for name, count in counts.items()}
