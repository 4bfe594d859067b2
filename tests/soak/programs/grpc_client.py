"""A stock xDS client. It makes a call for each line `ID N`, and prints `ok` or why it failed."""

import sys

import grpc  # type: ignore[import]

with grpc.insecure_channel("xds:///shop/rpc") as channel:
    wait = channel.unary_unary("/Soak/Wait")
    for line in sys.stdin.buffer:
        try:
            print(wait(line, timeout=60).decode(), flush=True)
        except grpc.RpcError as error:
            print(error.code().name, repr(error.details()), flush=True)
