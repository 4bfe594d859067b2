"""Reads what the judges need from logs, from usher's events and from etcd."""

import json
import re
import subprocess
from collections import Counter
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from .cli import Operator
from .cluster import ETCD, Cluster
from .judge.leases import Tenure
from .judge.requests import Drain, Failure, Server
from .load import HAPROXIES, Load
from .network import CONTROL
from .wait import Broken

ROUTED = ("web", "rpc")


def rows(path: Path) -> list[list[str]]:
    """A line that is still being written is left out."""
    return [line.split() for line in path.read_text().split("\n")[:-1]]


def servers() -> list[Server]:
    return [
        Server(name, backend, int(pid), float(start), bad=release == "bad")
        for name, backend, pid, start, release in rows(Path("logs/servers.log"))
    ]


def configs() -> dict[int, int]:
    """What each server, by its pid, has last read from its file."""
    return {int(pid): int(value) for pid, value in rows(Path("logs/configs.log"))}


def tenures() -> list[Tenure]:
    last = {tuple(row[:4]): float(row[4]) for row in rows(Path("logs/holders.log"))}
    return [
        Tenure(who[0], int(who[1]), int(who[2]), float(who[3]), end) for who, end in last.items()
    ]


def failures(cluster: Cluster, load: Load) -> list[Failure]:
    """The client says which requests failed, and HAProxy or a server where they had gone."""
    misses = load.missed()
    details = {request: f"{miss.seen} through {miss.entry}" for request, miss in misses.items()}
    found = {
        request: Failure("" if it.entry in HAPROXIES else None, it.start, it.end, details[request])
        for request, it in misses.items()
    }
    tied = {it.after: request for request, it in misses.items() if it.entry.kind == "tcp"}
    for request, backend, received in rows(Path("logs/received.log")):
        if request in tied:
            found[tied[request]] = replace(found[tied[request]], tied_to=backend)
        if request in misses:
            found[request] = replace(found[request], backend=backend, start=float(received))
    for haproxy in cluster.haproxies:
        for row in rows(haproxy.log):
            if row[:1] == ["failed"] and row[1] in misses:
                _, request, began, millis, server, _, state = row
                named = re.fullmatch(r"usher-(.+)-(\d+)", server)
                start, end = int(began) / 1000, (int(began) + int(millis)) / 1000
                backend = f"{named[1]}:{named[2]}" if named else ""
                found[request] = Failure(backend, start, end, f"{details[request]}, {state}")
    return list(found.values())


def panics() -> list[str]:
    logs = [*Path().glob("logs/*.log"), *Path().glob("data/*/nodes/*/logs/shop.front*/*.log")]
    return [f"a panic is logged in {log}" for log in logs if b"panicked" in log.read_bytes()]


class Events:
    """Collects usher's events before they drop out of its history."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.last = 0
        self.drains: list[Drain] = []
        self.kinds: Counter[str] = Counter()

    def collect(self) -> None:
        events = self.operator.ask("events")
        if not events or (self.last and int(events[0]["id"]) > self.last + 1):
            raise Broken(f"the events after number {self.last} cannot be read")
        new = [event for event in events if int(event["id"]) > self.last]
        self.last = int(events[-1]["id"])
        self.drains += [drain(e) for e in new if e["kind"] == "drain" and e["step"] in ROUTED]
        self.kinds.update(event["kind"] for event in new)
        with open("logs/events.txt", "a") as log:
            log.writelines(f"{e['time']} {e['message']}\n" for e in new if e["plan"] != "filler")


def drain(event: Any) -> Drain:
    start = datetime.fromisoformat(event["drain"]["started"]).timestamp()
    end = start + float(event["drain"]["took"].removesuffix("s"))
    return Drain(event["instance"], event["outcome"], start, end)


def records(operator: Operator) -> tuple[Counter[str], Counter[str]]:
    """The store's records and the bytes of their values by kind, from a backup."""
    operator.demand("backup", "logs/last.backup")
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    with open("logs/last.backup", "rb") as backup:
        backup.readline(), backup.readline()
        while not (lengths := backup.readline()).startswith(b"sha256 "):
            key, size = map(int, lengths.split())
            kind = backup.read(key + size + 2)[:key].decode().split("/")[0].lstrip("\0")
            counts[kind] += 1
            sizes[kind] += size
    return counts, sizes


def etcd_keys(cluster: Cluster) -> int:
    tls = cluster.etcd_tls(CONTROL[0])
    command = ["etcdctl", f"--endpoints={ETCD}", f"--cacert={tls}/ca.crt", f"--cert={tls}/tls.crt"]
    command += [f"--key={tls}/tls.key", "--dial-timeout=30s", "--command-timeout=60s"]
    command += ["get", "--prefix", "", "--limit=1", "--keys-only", "--write-out=json"]
    return int(json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["count"])
