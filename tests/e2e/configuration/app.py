"""Serves its pid and its configuration file, which it reads again on SIGHUP.

It dies of a file that says `fatal`, and answers 500 with one that says `sick`, or but for its probe `erring`.
With `upstream HOST:PORT` it asks that for each request. It notes each file that it has read in `seen`.
"""

import http.client
import os
import signal
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def load(*_):
    global config
    config = open(sys.argv[1]).read().strip()
    with open("seen", "a") as seen:
        seen.write(f"{config}\n")
    if config == "fatal":
        print("cannot use this configuration", flush=True)
        os._exit(4)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        now = config
        status = 500 if now == "sick" or (now == "erring" and self.path != "/healthz") else 200
        if now.startswith("upstream ") and self.path != "/healthz":
            try:
                upstream = http.client.HTTPConnection(now.split()[1])
                upstream.request("GET", "/")
                upstream.getresponse().read()
            except OSError:
                status = 502
        body = f"{os.getpid()} {now}".encode()
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


load()
signal.signal(signal.SIGHUP, load)
ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer((os.environ["USHER_ADDRESS"], int(os.environ["PORT"])), Handler).serve_forever()
