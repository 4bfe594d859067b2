"""Two servers on loopback: a proxy that leads only to the API server, and an OIDC issuer."""

import json
import select
import socket
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

api_port, proxy_port, issuer_port = (int(port) for port in sys.argv[1:4])
id_token = sys.argv[4]
unused = {"first-refresh"}


class Proxy(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        print("tunnel to", self.path, flush=True)
        with socket.create_connection(("127.0.0.1", api_port)) as server:
            self.send_response(200)
            self.end_headers()
            other = {self.connection: server, server: self.connection}
            while True:
                source = select.select(list(other), [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                other[source].sendall(data)


class Issuer(BaseHTTPRequestHandler):
    def answer(self, code, body):
        text = json.dumps(body).encode()
        self.send_response(code)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def do_GET(self):
        self.answer(200, {"token_endpoint": f"https://127.0.0.1:{issuer_port}/token"})

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        token = form["refresh_token"][0]
        # Each refresh token works once. The client is usher, and its secret is open.
        if token not in unused or self.headers["Authorization"] != "Basic dXNoZXI6b3Blbg==":
            return self.answer(400, {"error": "invalid_grant"})
        unused.remove(token)
        self.answer(200, {"id_token": id_token, "refresh_token": "second-refresh"})


issuer = ThreadingHTTPServer(("127.0.0.1", issuer_port), Issuer)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("tls.crt", "tls.key")
issuer.socket = context.wrap_socket(issuer.socket, server_side=True)
threading.Thread(target=issuer.serve_forever, daemon=True).start()
proxy = ThreadingHTTPServer(("127.0.0.1", proxy_port), Proxy)
print("listening", flush=True)
proxy.serve_forever()
