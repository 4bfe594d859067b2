"""What /proc says about the sandbox's processes."""

import os
from contextlib import suppress
from pathlib import Path

from .judge.leaks import Process
from .network import Host


def processes(host: Host | None = None) -> list[Process]:
    """With a host, zombies are left out: they have no namespace."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            if host is None or (folder / "ns/net").stat().st_ino == host.namespace():
                state, parent = (folder / "stat").read_text().rpartition(")")[2].split()[:2]
                command = (folder / "cmdline").read_text().replace("\0", " ").strip()
                found.append(Process(int(folder.name), int(parent), state == "Z", command))
    return found


def send(pid: int, signal: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal)


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def memory_kib(pid: int) -> int:
    """Heap and stacks. Pages of the binary come and go with the page cache."""
    fields = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    return sum(int(fields[name].split()[0]) for name in ("RssAnon", "VmSwap"))
