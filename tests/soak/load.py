"""Steady load on both HAProxies, which never retries."""

import random
import threading
import time
import uuid
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from .network import EDGES, Host

CLIENTS_PER_EDGE = 5


class Load:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.sent = 0
        # By request id: when it failed, and what the client saw.
        self.failures: dict[str, tuple[float, str]] = {}
        self.stopping = threading.Event()
        edges = EDGES * CLIENTS_PER_EDGE
        self.clients = [threading.Thread(target=self.client, args=(edge,)) for edge in edges]
        for client in self.clients:
            client.start()

    def stop(self) -> None:
        self.stopping.set()
        for client in self.clients:
            client.join()

    def client(self, edge: Host) -> None:
        while not self.stopping.is_set():
            # Every instance nearly always has a request in flight, and now and then a long one.
            millis = 1500 if random.random() < 0.02 else random.randrange(20, 400)
            if not self.send(edge, f"/{millis}"):
                time.sleep(0.1)

    def send(self, edge: Host, path: str) -> bool:
        with self.lock:
            self.sent += 1
        request = uuid.uuid4().hex
        # HAProxy logs the loss of a request only if it was the first on its connection.
        with closing(HTTPConnection(edge.address, 8080, timeout=60)) as connection:
            try:
                connection.request("GET", path, headers={"x-id": request})
                response = connection.getresponse()
                if (response.read(), response.status) == (b"ok", 200):
                    return True
                seen = f"status {response.status}"
            except (OSError, HTTPException) as error:
                seen = repr(error)
        self.failures[request] = (time.time(), seen)
        return False
