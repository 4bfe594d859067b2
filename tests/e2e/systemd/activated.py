"""A server that takes its socket from systemd and feeds its watchdog, with libsystemd's own checks."""

import ctypes
import http.server
import os
import socket

systemd = ctypes.CDLL("libsystemd.so.0")
assert systemd.sd_listen_fds(0) >= 1, "it was given no socket"
assert systemd.sd_watchdog_enabled(0, None) > 0, "the watchdog is not its own"
os.setuid(65534)


class Handler(http.server.BaseHTTPRequestHandler):
    """GET /KEY=VALUE sends that to systemd, and answers with the names of the inherited descriptors."""

    def do_GET(self) -> None:
        if self.path == "/FDSTORE=1":
            kept = (ctypes.c_int * 1)(os.memfd_create("state"))
            systemd.sd_pid_notify_with_fds(0, 0, b"FDSTORE=1\nFDNAME=state", kept, 1)
        elif "=" in self.path:
            systemd.sd_notify(0, self.path[1:].encode())
        names = os.environ["LISTEN_FDNAMES"].encode()
        self.send_response(200)
        self.send_header("content-length", str(len(names)))
        self.end_headers()
        self.wfile.write(names)


server = http.server.HTTPServer(("", 0), Handler, bind_and_activate=False)
server.socket = socket.socket(fileno=3)
server.serve_forever()
