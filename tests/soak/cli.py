"""usher's command line, as an operator uses it."""

import json
import subprocess
from typing import Any

from .cluster import Cluster
from .daemon import Daemon
from .diary import Diary
from .wait import Broken

# Each step has a deadline of 60 s, which starts afresh with each leader.
LONGEST_COMMAND = 400
Result = subprocess.CompletedProcess[str]


class Operator:
    def __init__(self, cluster: Cluster, diary: Diary) -> None:
        self.cluster = cluster
        self.diary = diary
        self.version = 0
        self.config = 0
        self.replicas = 4

    def call(self, *args: str) -> Result:
        command = [*self.cluster.operator, *args]
        try:
            return subprocess.run(command, capture_output=True, text=True, timeout=LONGEST_COMMAND)
        except subprocess.TimeoutExpired:
            raise Broken(f"`usher {' '.join(args)}` took over {LONGEST_COMMAND} s") from None

    def attempt(self, *args: str) -> Result:
        """A command that a fault may defeat."""
        self.diary.note(f"usher {' '.join(args)}")
        result = self.call(*args)
        self.diary.note(f"usher {args[0]}: status {result.returncode} {result.stderr.strip()}")
        return result

    def demand(self, *args: str) -> None:
        if (result := self.attempt(*args)).returncode != 0:
            raise Broken(f"`usher {' '.join(args)}` failed with no fault in force: {result.stderr}")

    def ask(self, *args: str) -> list[Any]:
        """Empty if no leader answers."""
        result = self.call("--json", *args)
        return (
            [] if result.returncode else [json.loads(line) for line in result.stdout.splitlines()]
        )

    def leader(self) -> Daemon | None:
        addresses = [answer["address"].partition(":")[0] for answer in self.ask("leader")]
        return next((c for c in self.cluster.coordinators if c.host.address in addresses), None)

    def upgrade(self, *variables: str, replicas: int = 4) -> list[str]:
        """The arguments that install a new version. Every third rolls the other services too."""
        self.version += 1
        self.replicas = replicas
        return self.apply(*variables)

    def reconfigure(self) -> list[str]:
        """The arguments that change only the web servers' file."""
        self.config += 1
        return self.apply()

    def apply(self, *variables: str) -> list[str]:
        values = [f"version={self.version}", f"others={self.version // 3}", *variables]
        values += [f"replicas={self.replicas}", f"config={self.config}"]
        return ["apply", "shop.yaml", "--reset-vars", *(f"--var={value}" for value in values)]
