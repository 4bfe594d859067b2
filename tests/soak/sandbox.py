"""Runs a function in network, mount and process namespaces of its own.

When their first process ends, however that comes about, the kernel kills all the others and removes
every link, rule and mount. So there is no clean-up to get wrong, and /proc shows only ours.
"""

import ctypes
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable

CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET = 0x20000, 0x20000000, 0x40000000
PR_SET_PDEATHSIG = 1
INTERRUPTED = 130

libc = ctypes.CDLL(None, use_errno=True)


def run(work: Callable[[], int]) -> int:
    """Returns the exit status of `work`, once nothing is left of it."""
    if libc.unshare(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot make namespaces")
    first = fork(lambda: init(work))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: os.kill(first, signal.SIGKILL))
    status = os.waitstatus_to_exitcode(os.waitpid(first, 0)[1])
    return INTERRUPTED if status < 0 else status


def init(work: Callable[[], int]) -> int:
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.setsid()
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "-t", "proc", "proc", "/proc"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    worker = fork(work)
    while True:
        pid, status = os.wait()
        if pid == worker:
            return 0 if status == 0 else 1


def fork(work: Callable[[], int]) -> int:
    if pid := os.fork():
        return pid
    status = 1
    try:
        status = work()
    except Exception:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)
