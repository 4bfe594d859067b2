"""What goes on during a storm, apart from the faults: rollouts, and contention for a lease."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from threading import Event

from .cli import Operator
from .cluster import Cluster
from .daemon import spawn
from .network import WORKERS, Host
from .wait import PATIENCE, Broken

BUSY = 4
COMMANDS = [
    *["apply", "restart", "drain", "promote"] * 2,
    *["bad release", "reconfigure", "reload", "replace routers", "rollback", "cancel"],
]


def roll(operator: Operator, random: Random, deck: Iterator[str], over: Event) -> None:
    def do(name: str, *args: str) -> bool:
        status = operator.attempt(*args).returncode
        operator.diary.count("commands", name)
        operator.diary.count("statuses", str(status))
        if status == BUSY:
            operator.attempt("wait", "shop")
        return status == 0

    while not over.wait(random.uniform(0.5, 2)):
        match next(deck):
            case "apply":
                do("apply", *operator.upgrade(replicas=random.randint(3, 5)))
            case "bad release":
                # A release passes unless a router is there to count its answers.
                if do("apply of a bad release", *operator.upgrade("release=bad", "heard=20")):
                    raise Broken("the run of a release that fails every request succeeded")
            case "promote":
                do("apply", *operator.upgrade("promote=manual"), "--detach")
                for command in (["pause", "shop"], ["resume", "shop", "--detach"]):
                    time.sleep(random.uniform(0, 3))
                    do(command[0], *command)
                do("promote", "promote", "shop/web", *["--full"] * random.randint(0, 1))
            case "reconfigure":
                do("apply of a file", *operator.reconfigure())
            case "reload":
                do("reload", "reload", "shop/web")
            case "restart":
                service = random.choice(["web", "rpc", "billing", "vault"])
                do("restart", "restart", f"shop/{service}")
            case "replace routers":
                for kind in ("http", "tcp", "xds"):
                    if do("restart of a router", "restart", f"shop/front-{kind}") and kind != "xds":
                        operator.diary.count("replaced", kind)
            case "drain":
                node = random.choice(WORKERS).name
                do("node drain", "node", "drain", node, "--deadline=30s", "--allow-outage")
                do("node resume", "node", "resume", node, "--deadline=30s")
            case "rollback":
                do("rollback", "rollback", "shop")
            case "cancel":
                do("apply", *operator.upgrade(), "--detach")
                time.sleep(random.uniform(0, 6))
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
