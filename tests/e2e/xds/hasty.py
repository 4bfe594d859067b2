"""hasty.py LISTEN ROUTER: stands between one client and the router, and makes its ACK alone confirm a drain.

It passes discovery on, and answers each request for load reports at once with an empty one.
"""

import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

ADS = "envoy.service.discovery.v3.AggregatedDiscoveryService"
LRS = "/envoy.service.load_stats.v3.LoadReportingService/StreamLoadStats"
router = grpc.insecure_channel(sys.argv[2])


def report_nothing():
    for _ in range(1000):
        reports = queue.SimpleQueue()
        reports.put(b"")
        for _ in router.stream_stream(LRS)(iter(reports.get, None)):
            reports.put(b"")
        reports.put(None)


def discover(requests, _):
    return router.stream_stream(f"/{ADS}/StreamAggregatedResources")(requests)


methods = {"StreamAggregatedResources": grpc.stream_stream_rpc_method_handler(discover)}
server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(ADS, methods)])
server.add_insecure_port(sys.argv[1])
server.start()
threading.Thread(target=report_nothing).start()
print("listening", flush=True)
server.wait_for_termination()
