"""A WSGI application that answers with its version and its pid.

A request to /hold makes the file `held`, and lasts until that is removed.
"""

import os
import time
from pathlib import Path


def application(environ, start_response):
    if environ["wsgi.input"].read() != b"order":
        raise ValueError("the body did not arrive whole")
    if environ["PATH_INFO"] == "/hold":
        Path("held").touch()
        while Path("held").exists():
            time.sleep(0.02)
    time.sleep(0.03)
    body = f"{os.environ.get('VERSION', 'unit')} {os.getpid()}".encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
