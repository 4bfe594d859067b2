"""In a fleet at rest, every process belongs to a daemon or to an instance that usher lists."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    zombie: bool
    command: str

    @property
    def is_shim(self) -> bool:
        return self.command.split()[1:2] == ["shim"]


def judge(processes: list[Process], daemons: set[int], instances: set[int]) -> list[str]:
    """`instances` are main processes. Each may have a shim above it, with a guard, and children."""
    living = {process.pid: process for process in processes if not process.zombie}
    parents = {living[pid].parent for pid in instances & living.keys()}
    shims = {pid for pid in parents & living.keys() if living[pid].is_shim}
    guards = {it.pid for it in living.values() if it.parent in shims and it.command == "lease guard"}
    known = daemons | instances | shims | guards
    complaints = [f"pid {pid} should run and does not" for pid in sorted(known - living.keys())]
    for process in processes:
        if process.zombie:
            complaints.append(f"pid {process.parent} has not reaped pid {process.pid}")
        elif process.pid not in known and process.parent not in instances:
            complaints.append(f"pid {process.pid} has leaked: {process.command}")
    return complaints
