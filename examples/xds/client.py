import grpc

with grpc.insecure_channel("xds:///hello/greeter") as channel:
    greet = channel.unary_unary("/Greeter/Greet")
    for _ in range(50):
        print(greet(b"you", timeout=30).decode(), flush=True)
