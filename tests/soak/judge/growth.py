"""Nothing grows for ever. Readings are taken between storms, with the fleet in the same shape."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import median

# The bounds of the histories, as docs/reference/runs.md gives them.
EVENTS = 10_000
RUNS = 20


@dataclass
class Gauge:
    """It may rise by `share` of its level plus `noise`."""

    name: str
    share: float
    noise: float
    readings: list[int] = field(default_factory=list)


def judge(gauge: Gauge) -> list[str]:
    """The last third against the highest of the first half, in which caches and pools fill."""
    count = len(gauge.readings)
    early, late = max(gauge.readings[: count // 2]), median(gauge.readings[-(count // 3) :])
    if late <= early * (1 + gauge.share) + gauge.noise:
        return []
    return [f"{gauge.name} did not level off: {gauge.readings}"]


def judge_records(counts: Counter[str], bounds: dict[str, int]) -> list[str]:
    """Both are by kind of record. A kind with no bound must not be there."""
    over = counts - Counter(bounds)
    return [f"the store has {n} records of kind {kind} too many" for kind, n in over.items()]
