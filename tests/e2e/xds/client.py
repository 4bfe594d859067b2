"""client.py KIND=TARGET...: calls for up to ten minutes, never retries, and prints a line for each call."""

import os
import random
import sys
import threading
import time

import grpc

END = time.monotonic() + 600


def quick(channel, ms=0):
    return channel.unary_unary("/Echo/Unary")(b"", metadata=[("ms", str(ms))], timeout=60)


def unary(channel):
    return quick(channel, random.choice([0, 0, 50, 600]))


def stream(channel):
    def requests():
        for _ in range(5):
            yield b""
            time.sleep(0.3)

    *_, fifth = answers = list(channel.stream_stream("/Echo/Stream")(requests(), timeout=60))
    assert len(answers) == 5
    return fifth


def call(kind, channel):
    while time.monotonic() < END:
        try:
            outcome = "ok " + kind(channel)[2:].decode()
        except Exception as error:
            outcome = "lost " + " ".join(str(error).split())
        os.write(1, f"{kind.__name__} {outcome}\n".encode())
        time.sleep(0.03)


for word in sys.argv[1:]:
    name, target = word.split("=")
    channel = grpc.insecure_channel(target, [("grpc.enable_retries", 0)])
    for _ in range(3):
        threading.Thread(target=call, args=(globals()[name], channel)).start()
