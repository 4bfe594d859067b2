"""The checks. Each is a function from evidence to complaints, and touches nothing."""

from datetime import datetime, timezone


def clock(moment: float) -> str:
    """As in the daemons' logs."""
    return f"{datetime.fromtimestamp(moment, timezone.utc):%T.%f}"[:-3]
