"""Answers `GET /N` after N milliseconds. SIGTERM ends it at once, with whatever is in flight."""

import os
import socket
import threading
import time


def serve(connection: socket.socket) -> None:
    with connection, connection.makefile("rb") as lines:
        try:
            while request := lines.readline():
                while lines.readline().strip():
                    pass
                time.sleep(int(request.split()[1].rpartition(b"/")[2]) / 1000)
                connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok")
        except OSError:
            pass


address, port = os.environ["USHER_ADDRESS"], int(os.environ["PORT"])
listener = socket.create_server((address, port))
with open("logs/servers.log", "a") as log:
    log.write(f"{os.environ['USHER_INSTANCE']} {address}:{port} {os.getpid()} {time.time()}\n")
while True:
    threading.Thread(target=serve, args=(listener.accept()[0],)).start()
