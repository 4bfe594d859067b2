"""`holder.py LEASE SECONDS` logs that it is alive, and with which token, 25 times a second."""

import os
import signal
import sys
import time

# It works on after SIGTERM, so a successor that starts too early is seen beside it.
LINGER = 0.5

lease, end = sys.argv[1], time.time() + float(sys.argv[2])
log = os.open("logs/holders.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
name = f"{lease} {os.environ['USHER_FENCING_TOKEN']} {os.getpid()} {time.time()}"
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
while (now := time.time()) < end:
    os.write(log, f"{name} {now}\n".encode())
    if signal.sigtimedwait([signal.SIGTERM], 0.04):
        end = min(end, now + LINGER)
