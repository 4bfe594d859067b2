"""What goes on during a storm, apart from the faults: rollouts, and contention for a lease."""

import sys
import time
from pathlib import Path
from random import Random
from threading import Event

from .cli import Operator
from .cluster import Cluster
from .daemon import spawn
from .network import WORKERS, Host
from .wait import PATIENCE, Broken

BUSY = 4


def roll(operator: Operator, random: Random, over: Event) -> None:
    def do(name: str, *args: str) -> None:
        status = operator.attempt(*args).returncode
        operator.diary.count("commands", name)
        operator.diary.count("statuses", str(status))
        if status == BUSY:
            operator.attempt("wait", "shop")

    while not over.wait(random.uniform(0.5, 2)):
        match random.choice(["apply"] * 4 + ["restart", "drain"] * 2 + ["rollback", "cancel"]):
            case "apply":
                do("apply", *operator.upgrade(replicas=random.randint(3, 5)))
            case "restart":
                do("restart", "restart", random.choice(["shop/web", "shop/billing"]))
            case "drain":
                node = random.choice(WORKERS).name
                do("node drain", "node", "drain", node, "--deadline=30s", "--allow-outage")
                do("node resume", "node", "resume", node, "--deadline=30s")
            case "rollback":
                do("rollback", "rollback", "shop")
            case "cancel":
                do("apply", *operator.upgrade(), "--detach")
                time.sleep(random.uniform(0, 2))
                do("cancel", "cancel", "shop")


def contend(cluster: Cluster, host: Host, random: Random, over: Event) -> None:
    while not over.wait(random.uniform(0, 1)):
        # Some outlast the TTL, or only an ended holder could ever be cut off.
        seconds = 12 if random.random() < 0.2 else random.uniform(0.5, 3)
        holder = [sys.executable, "-IS", "holder.py", "nightly", str(seconds)]
        command = host.command(
            *cluster.contender, "lease", "run", "nightly", "--ttl=5s", "--", *holder
        )
        process = spawn(command, Path(f"logs/contender-{host.name}.log"))
        deadline = time.monotonic() + 2 * PATIENCE
        while process.poll() is None:
            if time.monotonic() > deadline:
                raise Broken(f"`usher lease run` on {host.name} took over {2 * PATIENCE} s")
            if over.wait(0.2):
                process.terminate()
                time.sleep(0.2)
