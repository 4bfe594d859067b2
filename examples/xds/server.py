import os
import time
from concurrent.futures import ThreadPoolExecutor

import grpc


def greet(name: bytes, context: grpc.ServicerContext) -> bytes:
    time.sleep(0.2)
    return b"Hello, %s, from %s" % (name, os.environb[b"USHER_INSTANCE"])


methods = {"Greet": grpc.unary_unary_rpc_method_handler(greet)}
server = grpc.server(ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("Greeter", methods)])
server.add_insecure_port(f"{os.environ['USHER_ADDRESS']}:{os.environ['PORT']}")
server.start()
server.wait_for_termination()
