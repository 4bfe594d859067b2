"""A change to a file alone reaches every instance, and restarts none."""


def judge(before: set[int], after: set[int], read: dict[int, int], wanted: int) -> list[str]:
    """`before` and `after` are the servers' pids, and `read` is what each has last read."""
    complaints = [f"a reload replaced pid {pid}" for pid in sorted(before - after)]
    stale = [pid for pid in sorted(after) if read.get(pid) != wanted]
    return complaints + [f"pid {pid} has read {read.get(pid)}, not {wanted}" for pid in stale]
