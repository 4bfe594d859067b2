"""Answers the call `ID N` after N milliseconds. SIGTERM ends it at once."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import grpc  # type: ignore[import]

backend = f"{os.environ['USHER_ADDRESS']}:{os.environ['PORT']}"


def log(name: str, line: str) -> None:
    with open(f"logs/{name}.log", "a") as file:
        file.write(f"{line}\n")


def wait(call: bytes, _context: object) -> bytes:
    request, millis = call.decode().split()
    log("received", f"{request} {backend} {time.time()}")
    time.sleep(int(millis) / 1000)
    return b"ok"


methods = {"Wait": grpc.unary_unary_rpc_method_handler(wait)}
handler = grpc.method_handlers_generic_handler("Soak", methods)
server = grpc.server(ThreadPoolExecutor(16), [handler])
log("servers", f"{os.environ['USHER_INSTANCE']} {backend} {os.getpid()} {time.time()} good")
server.add_insecure_port(backend)
server.start()
server.wait_for_termination()
