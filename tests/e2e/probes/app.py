"""A web server with an answer for each way to mislead a probe. Arguments: HOST [CERTIFICATE KEY]."""

import os
import socket
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"some")

    def do_GET(self):
        host = self.headers["Host"]
        name, _, rest = self.path[1:].partition("/")
        if name == "strict" and host != "shop.test":
            self.answer(400)
        elif name in ("strict", "secure") and self.headers["X-Forwarded-Proto"] != "https":
            self.answer(301, Location=f"https://{host}{self.path}")
        elif name == "to":
            self.answer(302, Location=f"http://{host}/{rest}")
        elif name == "port":
            self.answer(302, Location=f"http://127.0.0.1:{rest}/")
        elif name == "loop":
            self.answer(307, Location="loop")
        elif name == "cut":
            self.answer(200, Content_Length="100")
        else:
            self.answer(int(name) if name.isdigit() else 200)
            while name == "endless":
                self.wfile.write(b"." * 65536)
            if name == "stall":
                time.sleep(600)


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET

    def server_bind(self):
        # The inherited one also looks the address up in DNS.
        self.socket.bind(self.server_address)


server = Server((sys.argv[1], int(os.environ["PORT"])), Handler)
if sys.argv[2:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*sys.argv[2:])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
