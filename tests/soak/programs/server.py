"""Answers `GET /N` after N milliseconds. SIGTERM ends it at once, with whatever is in flight."""

import os
import signal
import socket
import threading
import time
from pathlib import Path

backend = f"{os.environ['USHER_ADDRESS']}:{os.environ['PORT']}"
release = os.environ["RELEASE"]


def log(name: str, line: str) -> None:
    with open(f"logs/{name}.log", "a") as file:
        file.write(f"{line}\n")


def serve(connection: socket.socket) -> None:
    with connection, connection.makefile("rb") as lines:
        try:
            while request := lines.readline():
                while header := lines.readline().decode().split():
                    if header[0].lower() == "x-id:":
                        log("received", f"{header[1]} {backend} {time.time()}")
                millis = int(request.split()[1].rpartition(b"/")[2])
                time.sleep(millis / 1000)
                # A bad release still passes its probe.
                status = b"500 Bad" if release == "bad" and millis else b"200 OK"
                connection.sendall(b"HTTP/1.1 %s\r\ncontent-length: 2\r\n\r\nok" % status)
        except OSError:
            pass


def configure(*_: object) -> None:
    log("configs", f"{os.getpid()} {Path(os.environ['USHER_FILES'], 'config').read_text().strip()}")


signal.signal(signal.SIGHUP, configure)
configure()
log("servers", f"{os.environ['USHER_INSTANCE']} {backend} {os.getpid()} {time.time()} {release}")
listener = socket.create_server((os.environ["USHER_ADDRESS"], int(os.environ["PORT"])))
while True:
    threading.Thread(target=serve, args=(listener.accept()[0],)).start()
