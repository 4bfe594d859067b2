"""Hosts, each a network namespace on one bridge, and partitions between them."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Host:
    name: str
    address: str

    def command(self, *argv: str) -> list[str]:
        return ["nsenter", f"--net=/run/netns/{self.name}", *argv]

    def namespace(self) -> int:
        return os.stat(f"/run/netns/{self.name}").st_ino


# Each has a coordinator and an etcd member.
CONTROL = [Host(f"c{n}", f"10.77.0.{n}") for n in (1, 2, 3)]
# Each has an agent, and a contender for a lease.
WORKERS = [Host(f"n{n}", f"10.77.0.{10 + n}") for n in (1, 2, 3, 4)]
# Each has HAProxy. An agent runs the router of the first, and the second's is outside the plan.
EDGES = [Host(f"e{n}", f"10.77.0.{20 + n}") for n in (1, 2)]
HOSTS = CONTROL + WORKERS + EDGES


def build() -> None:
    """The operator and the load stay beside the bridge, in the sandbox's own namespace."""
    script = ["link add name hub up type bridge", "address add 10.77.0.254/24 dev hub"]
    for host in HOSTS:
        script += [
            f"netns add {host.name}",
            f"link add name {host.name} up master hub type veth peer name eth0 netns {host.name}",
        ]
    feed(["ip", "-batch", "-"], script)
    for host in HOSTS:
        script = ["link set lo up", "link set eth0 up", f"address add {host.address}/24 dev eth0"]
        feed(host.command("ip", "-batch", "-"), script)


@contextmanager
def partition(host: Host, peers: Iterable[Host], *, one_way: bool = False) -> Iterator[None]:
    """Drops what `peers` send to `host`, and unless `one_way` what it sends to them."""
    others = [peer for peer in peers if peer != host]
    # Packets are dropped where they arrive, so that no sender gets an error.
    deaf = {host: others} | ({} if one_way else {peer: [host] for peer in others})
    table = f"inet cut_{host.name}"
    for receiver, senders in deaf.items():
        script = [
            f"add table {table}",
            f"add chain {table} arrivals {{ type filter hook input priority 0; }}",
            *(f"add rule {table} arrivals ip saddr {sender.address} drop" for sender in senders),
        ]
        feed(receiver.command("nft", "-f", "-"), script)
    yield
    for receiver in deaf:
        feed(receiver.command("nft", "-f", "-"), [f"delete table {table}"])


def feed(command: list[str], lines: list[str]) -> None:
    subprocess.run(command, input="\n".join(lines) + "\n", text=True, check=True)
