"""Before the storms, each promise is broken on purpose, and its check must notice."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from signal import SIGKILL

from . import evidence
from .evidence import Events
from .judge import growth, leases, requests
from .load import ENTRIES, HAPROXIES, HttpClient, Load
from .network import EDGES
from .rest import BOUNDS, Rest
from .wait import Broken, until_none


def require(complaints: list[str], words: str, planted: str) -> None:
    if not any(words in complaint for complaint in complaints):
        raise Broken(f"the checks missed {planted}; they found {complaints}")


def lose_requests(rest: Rest, events: Events) -> None:
    """A server is restarted under a request that no router can see, and then all are killed."""
    cluster, load = rest.cluster, Load()
    bypassed = next(it for it in rest.instances() if it["id"].startswith("shop/web/"))
    address, port = bypassed["address"], bypassed["ports"][""]
    server = f"unwatched/usher-{address}-{port}"
    with socket.socket(socket.AF_UNIX) as admin:
        admin.connect(f"/run/{EDGES[0].name}.sock")
        admin.sendall(f"add server {server} {address}:{port}; enable server {server}\n".encode())
        admin.makefile().read()
    with ThreadPoolExecutor() as pool:
        pool.submit(load.send, HAPROXIES[0], HttpClient(HAPROXIES[0], "/unwatched"), 60_000)
        time.sleep(1)
        rest.operator.demand("restart", "shop/web")

    def spared() -> list[str]:
        hit = {miss.entry for miss in load.missed().values()}
        return [str(entry) for entry in ENTRIES if entry not in hit]

    for pid in rest.pids(*evidence.ROUTED):
        os.kill(pid, SIGKILL)
    until_none(spared, "a request to fail through each router", seconds=30)
    load.stop()
    events.collect()
    failures, servers = evidence.failures(cluster, load), evidence.servers()
    complaints = requests.judge(failures, servers, events.drains, harms=[])[1]
    require(complaints, f"{requests.OVER_CLEAN_DRAIN}: {bypassed['id']} ", "a bypassed router")
    unexplained = [it for it in complaints if f"{requests.UNEXPLAINED}: shop/" in it]
    for entry in ENTRIES:
        require(unexplained, f"through {entry}", f"a killed server behind {entry}")


def lose_data(rest: Rest) -> None:
    """The members of the pinned service come back to empty folders."""
    for starts in Path().glob("data/*/state/shop/vault/*/starts"):
        starts.unlink()
    rest.operator.demand("restart", "shop/vault")

    def unseen() -> list[str]:
        complaints = " ".join(leases.judge(evidence.tenures())[1])
        return [str(n) for n in range(3) if f"vault-{n} did not rise" not in complaints]

    until_none(unseen, "the checks to notice a member with no data", seconds=30)


def usurp_lease(rest: Rest) -> None:
    """A second holder of the singleton runs outside usher."""
    command = [sys.executable, "-IS", "holder.py", "shop/billing", "inf"]
    with subprocess.Popen(command, env={"USHER_FENCING_TOKEN": "0"}) as usurper:

        def unseen() -> list[str]:
            complaints = " ".join(leases.judge(evidence.tenures())[1])
            return [words for words in ("overlap", "did not rise") if words not in complaints]

        try:
            until_none(unseen, "the checks to notice a second holder", seconds=30)
            require(rest.leaks(), f"pid {usurper.pid} has leaked", "a stray process")
        finally:
            usurper.kill()


def leak(rest: Rest) -> None:
    """The soak's own process hoards memory and descriptors, and a bound is set too low."""
    hoard = []
    meter = Rest(rest.operator)
    for _ in range(4):
        hoard.append((os.urandom(4 << 20), [open(os.devnull) for _ in range(5)]))
        meter.read_process("control", os.getpid())
    for gauge in meter.gauges.values():
        require(growth.judge(gauge), "did not level off", f"a rise in {gauge.name}")
    for _, files in hoard:
        for file in files:
            file.close()
    counts = evidence.records(rest.operator)[0]
    require(growth.judge_records(counts, BOUNDS | {"unit": 1}), "of kind unit", "too many records")


def run(rest: Rest, events: Events) -> None:
    lose_requests(rest, events)
    rest.recover()
    for control in (usurp_lease, lose_data):
        control(rest)
        os.truncate("logs/holders.log", 0)
    leak(rest)
    events.collect()
    events.drains.clear()
    events.kinds.clear()
