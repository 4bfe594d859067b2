"""Between storms: the fleet must recover by itself, and is then measured."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

from . import evidence, procfs
from .cli import Operator
from .judge import configs, growth, leaks
from .judge.growth import EVENTS, RUNS, Gauge
from .load import ENTRIES
from .network import WORKERS
from .wait import until_none

STEPS = 9
# Four of web, three each of rpc and vault, a singleton with its standby, and four routers.
UNITS = 16
# With the filler, which stays on record as a removed plan.
BOUNDS = {
    "counters": 1,
    "event": EVENTS,
    "plan": 2,
    "run": 2 * RUNS,
    # Beside the last ones, those from which a step was made.
    "revision": RUNS + STEPS,
    "action": RUNS * (STEPS + 1),
    "step": STEPS,
    "past": STEPS,
    "unit": UNITS,
    "node": len(WORKERS) + 1,
    "router": len(ENTRIES),
    "blob": 1,
    "lease": 2,
    # A base and a log of 1,000 batches; twice that if a leader died while it folded them together.
    "etcd key": 2100,
}
# The records that last, and so could swell. Units are replaced, and hold up to 16 KiB of output.
LASTING = ("counters", "plan", "step", "past", "node", "router", "lease")


def fill_events(operator: Operator) -> None:
    """Otherwise the history of events, and so the leader's memory, would grow all the time."""
    plan = Path("filler.json")
    skipped = 500
    # The runs of one job then push those of many out of the history.
    for number, jobs in enumerate([skipped] * (EVENTS // skipped) + [1] * RUNS):
        job = {"run": f"echo {number}", "when": "rollback"}
        plan.write_text(json.dumps({"name": "filler", "jobs": {f"j{n}": job for n in range(jobs)}}))
        operator.demand("apply", str(plan))
    operator.demand("remove", "filler")


class Rest:
    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.cluster = operator.cluster
        self.gauges: dict[str, Gauge] = {}
        self.peaks: Counter[str] = Counter()

    def troubles(self) -> list[str]:
        for daemon in self.cluster.daemons():
            daemon.check()
        if not (answers := self.operator.ask("status")):
            return ["no coordinator leads"]
        nodes, plans = answers[0]["nodes"], answers[0]["plans"]
        away = [node for node in nodes if node["state"] != "up" or not node["connected"]]
        found = [f"{node['name']} is {node['state']}, and not at work" for node in away]
        found += ["a node has not joined"] * (len(nodes) <= len(WORKERS))
        for plan in plans:
            found += [f"{r['id']} is {r['state']}" for r in plan["routers"] if r["state"] != "live"]
            found += [
                c["message"]
                for c in plan["conditions"]
                if c["type"] == "Progressing" and c["status"]
            ]
        return found

    def recover(self) -> None:
        """With every fault mended, the fleet must come together, and an upgrade must succeed."""
        until_none(lambda: [] if self.operator.leader() else ["none"], "a leader")
        for node in self.operator.ask("node", "list")[0]["nodes"]:
            if node["drain"]:
                self.operator.demand("node", "resume", node["name"], "--detach")
        until_none(self.troubles, "the fleet to recover")
        self.operator.demand(*self.operator.upgrade())

    def instances(self) -> list[Any]:
        nodes = [node for fleet in self.operator.ask("status") for node in fleet["nodes"]]
        return [instance for node in nodes for instance in node["instances"]]

    def pids(self, *steps: str) -> set[int]:
        return {it["pid"] for it in self.instances() if it["id"].split("/")[1] in steps}

    def reconfigure(self) -> list[str]:
        before = self.pids("web")
        self.operator.demand(*self.operator.reconfigure())
        return configs.judge(before, self.pids("web"), evidence.configs(), self.operator.config)

    def leaks(self) -> list[str]:
        mains = {instance["pid"] for instance in self.instances()} - {0}
        processes = procfs.processes()
        daemons = {1, os.getpid(), *(daemon.pid for daemon in self.cluster.daemons())}
        masters = [haproxy.pid for haproxy in self.cluster.haproxies]
        daemons |= {process.pid for process in processes if process.parent in masters}
        daemons |= {it.pid for it in processes if it.command.endswith("grpc_client.py")}
        return leaks.judge(processes, daemons, mains)

    def seat_elder(self) -> None:
        """Only a leader holds the fleet's state, so readings compare only if the same one leads."""
        elder, *others = self.cluster.coordinators
        leader = self.operator.leader()
        if leader is not elder:
            for other in sorted(others, key=lambda other: other is leader):
                other.terminate()
            until_none(lambda: [] if self.operator.leader() is elder else ["none"], "a leader")
            for other in others:
                other.start()
        until_none(self.troubles, "the fleet to follow a new leader")

    def read(self, name: str, reading: int, share: float, noise: float) -> None:
        self.operator.diary.note(f"gauge: {name} {reading}")
        self.gauges.setdefault(name, Gauge(name, share, noise)).readings.append(reading)

    def read_process(self, name: str, pid: int) -> None:
        self.read(f"{name}, KiB", procfs.memory_kib(pid), share=0.1, noise=512)
        # An agent has a few for each instance, and the number of those varies.
        self.read(f"{name}, descriptors", procfs.descriptors(pid), share=0, noise=6)

    def measure(self) -> list[str]:
        until_none(self.leaks, "only known processes to be left", seconds=30)
        self.seat_elder()
        for elder in self.cluster.elders:
            self.read_process(elder.name, elder.pid)
        nodes = Path().glob("data/*/nodes/*")
        files = sum(
            len(os.listdir(node / part)) for node in nodes for part in ("journal", "processes")
        )
        self.read("agents, records on disk", files, share=0, noise=2)
        counts, sizes = evidence.records(self.operator)
        counts["etcd key"] = evidence.etcd_keys(self.cluster)
        self.operator.diary.note(f"records: {dict(counts)}; bytes: {dict(sizes)}")
        live = sum(sizes[kind] for kind in LASTING)
        self.read("store, bytes of lasting records", live, share=0.25, noise=0)
        self.peaks |= counts
        complaints = growth.judge_records(counts, BOUNDS)
        return complaints + ["the history of events is not full"] * (counts["event"] < EVENTS)

    def take_down(self) -> list[str]:
        self.operator.demand("remove", "shop")
        until_none(self.leaks, "the plan's processes to end", seconds=30)
        left = [f"{instance['id']} outlived its plan" for instance in self.instances()]
        gone = dict.fromkeys(["revision", "step", "unit"], 0) | {"remains": 1}
        left += growth.judge_records(evidence.records(self.operator)[0], BOUNDS | gone)
        for daemon in self.cluster.ushers():
            daemon.terminate()
        return left
