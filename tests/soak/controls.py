"""Before the storms, each promise is broken on purpose, and its check must notice."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from signal import SIGKILL

from . import evidence
from .evidence import Events
from .judge import growth, leases, requests
from .load import Load
from .network import EDGES
from .rest import BOUNDS, Rest
from .wait import Broken, until_none


def require(complaints: list[str], words: str, planted: str) -> None:
    if not any(words in complaint for complaint in complaints):
        raise Broken(f"the checks missed {planted}; they found {complaints}")


def lose_requests(rest: Rest, events: Events) -> None:
    """One server is killed, and another is restarted under a request that no router can see."""
    cluster, load = rest.cluster, Load()
    victim, bypassed = [i for i in rest.instances() if i["id"].startswith("shop/web/")][:2]
    address, port = bypassed["address"], bypassed["ports"][""]
    server = f"unwatched/usher-{address}-{port}"
    with socket.socket(socket.AF_UNIX) as admin:
        admin.connect(f"/run/{EDGES[0].name}.sock")
        admin.sendall(f"add server {server} {address}:{port}; enable server {server}\n".encode())
        admin.makefile().read()

    def complaints() -> list[str]:
        failures, servers = evidence.failures(cluster, load), evidence.servers()
        return requests.judge(failures, servers, events.drains, harms=[])[1]

    time.sleep(1)
    os.kill(victim["pid"], SIGKILL)
    until_none(lambda: [] if load.failures else ["none has"], "a request to fail")
    with ThreadPoolExecutor() as pool:
        pool.submit(load.send, EDGES[0], "/unwatched/60000")
        time.sleep(1)
        rest.operator.demand("restart", "shop/web")
    load.stop()
    events.collect()
    require(complaints(), f"{requests.UNEXPLAINED}: {victim['id']} ", "a killed server")
    require(complaints(), f"{requests.OVER_CLEAN_DRAIN}: {bypassed['id']} ", "a bypassed router")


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
    os.truncate("logs/holders.log", 0)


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
    usurp_lease(rest)
    leak(rest)
    events.drains.clear()
