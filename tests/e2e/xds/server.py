"""server.py PORT[,PORT] VERSION: a gRPC server that dies at once on SIGTERM. Version `bad` fails every call."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

ports, version = sys.argv[1:]
who = f"{version}/{os.getpid()}".encode()
# A message whose first field is this string.
answer = bytes([10, len(who)]) + who


def unary(_, context):
    if version == "bad":
        context.abort(grpc.StatusCode.INTERNAL, "broken")
    time.sleep(int(dict(context.invocation_metadata()).get("ms", 0)) / 1000)
    return answer


def stream(requests, _):
    for _ in requests:
        yield answer


methods = {
    "Unary": grpc.unary_unary_rpc_method_handler(unary),
    "Stream": grpc.stream_stream_rpc_method_handler(stream),
}
server = grpc.server(ThreadPoolExecutor(32), [grpc.method_handlers_generic_handler("Echo", methods)])
for port in ports.split(","):
    server.add_insecure_port(f"{os.environ['USHER_ADDRESS']}:{port}")
server.start()
server.wait_for_termination()
