"""A process that the soak starts, stops and starts again, as an init system would."""

import signal
import subprocess
from pathlib import Path

from .network import Host
from .wait import PATIENCE, Broken


def spawn(command: list[str], log: Path) -> subprocess.Popen[bytes]:
    with log.open("ab") as file:
        # The kernel may share CPU by session, and a fleet in one session starves on a busy machine.
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
        )


class Daemon:
    def __init__(self, role: str, host: Host, argv: list[str]) -> None:
        self.name = f"{role} {host.name}"
        self.host = host
        self.command = host.command(*argv)
        self.log = Path(f"logs/{role}-{host.name}.log")
        self.start()

    @property
    def pid(self) -> int:
        return self.process.pid

    def start(self) -> None:
        self.process = spawn(self.command, self.log)

    def check(self) -> None:
        if (status := self.process.poll()) is not None:
            raise Broken(f"{self.name} ended by itself, with status {status}: see {self.log}")

    def kill(self) -> None:
        self.check()
        self.process.kill()
        self.process.wait()

    def succeed(self) -> None:
        """Starts a second process, to which the first must hand over."""
        self.check()
        old = self.process
        self.start()
        self.expect_end(old, "its successor started", 0)

    def terminate(self) -> None:
        self.check()
        self.process.terminate()
        # One that has only just started has no handler yet.
        self.expect_end(self.process, "SIGTERM", 0, -signal.SIGTERM)

    def expect_end(self, process: subprocess.Popen[bytes], after: str, *statuses: int) -> None:
        try:
            status = process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise Broken(f"{self.name} still runs {PATIENCE} s after {after}") from None
        if status not in statuses:
            raise Broken(f"{self.name} ended with status {status} after {after}: see {self.log}")
