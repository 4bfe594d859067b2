"""Bounded waits, and the error that ends a run early."""

import time
from collections.abc import Callable

PATIENCE = 120


class Broken(Exception):
    """The fleet is in a state from which the run cannot go on."""


def until_none(obstacles: Callable[[], list[str]], what: str, seconds: float = PATIENCE) -> None:
    deadline = time.monotonic() + seconds
    while left := obstacles():
        if time.monotonic() > deadline:
            raise Broken(f"waited {seconds:g} s for {what}: " + "; ".join(left))
        time.sleep(0.5)
