"""Steady load through every router, from clients that never retry."""

import os
import random
import subprocess
import threading
import time
import uuid
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from typing import Protocol

from .network import EDGES, Host


@dataclass(frozen=True)
class Entry:
    """A way in: a kind of router on a host."""

    kind: str
    edge: Host
    port: int
    clients: int
    requests_on_a_connection: int

    def __str__(self) -> str:
        return f"{self.kind} {self.edge.name}:{self.port}"


# HAProxy logs the loss of a request only if it was the first on its connection.
HAPROXIES = [Entry("haproxy", edge, 8080, 5, 1) for edge in EDGES]
# A connection through `tcp` holds a drain back, so those are short.
PROXIES = [
    Entry(kind, edge, port + offset, 2, requests)
    for edge, offset in ((EDGES[0], 0), (EDGES[1], 0), (EDGES[1], 2))
    for kind, port, requests in (("http", 8081, 200), ("tcp", 8082, 3))
]
MESHES = [Entry("xds", edge, 7490, 2, 500) for edge in EDGES]
ENTRIES = HAPROXIES + PROXIES + MESHES


@dataclass(frozen=True)
class Miss:
    """A failed request, as its client saw it."""

    entry: Entry
    start: float
    end: float
    seen: str
    # The request that was answered before it, on the same connection.
    after: str | None


class Client(Protocol):
    def ask(self, request: str, millis: int) -> str:
        """Returns `ok`, or what went wrong."""

    def close(self) -> None: ...


class HttpClient:
    def __init__(self, entry: Entry, prefix: str = "") -> None:
        self.connection = HTTPConnection(entry.edge.address, entry.port, timeout=60)
        self.prefix = prefix

    def ask(self, request: str, millis: int) -> str:
        try:
            self.connection.request("GET", f"{self.prefix}/{millis}", headers={"x-id": request})
            response = self.connection.getresponse()
            good = (response.read(), response.status) == (b"ok", 200)
            return "ok" if good else f"status {response.status}"
        except (OSError, HTTPException) as error:
            self.connection.close()
            return repr(error)

    def close(self) -> None:
        self.connection.close()


class GrpcClient:
    """A process on the router's host, as the router listens on loopback."""

    def __init__(self, entry: Entry) -> None:
        self.process = subprocess.Popen(
            entry.edge.command("python3-grpc", "-I", "grpc_client.py"),
            env=os.environ | {"GRPC_XDS_BOOTSTRAP": f"xds-{entry.edge.name}.json"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, request: str, millis: int) -> str:
        assert self.process.stdin and self.process.stdout
        print(request, millis, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def close(self) -> None:
        self.process.communicate()


def connect(entry: Entry) -> Client:
    if entry in MESHES:
        return GrpcClient(entry)
    return HttpClient(entry)


class Load:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.answered: Counter[str] = Counter()
        # By request id.
        self.misses: dict[str, Miss] = {}
        self.stopping = threading.Event()
        entries = [entry for entry in ENTRIES for _ in range(entry.clients)]
        self.clients = [threading.Thread(target=self.keep_up, args=(it,)) for it in entries]
        for client in self.clients:
            client.start()

    def stop(self) -> None:
        self.stopping.set()
        for client in self.clients:
            client.join()

    def keep_up(self, entry: Entry) -> None:
        while not self.stopping.is_set():
            with closing(connect(entry)) as client:
                last = None
                for _ in range(entry.requests_on_a_connection):
                    # Every instance nearly always has a request in flight, and now and then a long one.
                    millis = 1500 if random.random() < 0.02 else random.randrange(20, 400)
                    last = self.send(entry, client, millis, last)
                    if self.stopping.wait(0 if last else 0.1):
                        break

    def send(self, entry: Entry, client: Client, millis: int, after: str | None = None) -> str | None:
        """Returns the request's id, if it was answered."""
        request, start = uuid.uuid4().hex, time.time()
        seen = client.ask(request, millis)
        with self.lock:
            if seen == "ok":
                self.answered[entry.kind] += 1
            else:
                self.misses[request] = Miss(entry, start, time.time(), seen, after)
        return request if seen == "ok" else None

    def missed(self) -> dict[str, Miss]:
        with self.lock:
            return dict(self.misses)
