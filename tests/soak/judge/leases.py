"""One holder at a time, and tokens that rise."""

from collections import Counter
from dataclasses import dataclass

from . import clock


@dataclass(frozen=True)
class Tenure:
    """From a process's first sign of life to its last."""

    lease: str
    token: int
    pid: int
    start: float
    end: float

    def __str__(self) -> str:
        return f"pid {self.pid} with token {self.token}, {clock(self.start)} to {clock(self.end)}"


def judge(tenures: list[Tenure]) -> tuple[Counter[str], list[str]]:
    """Returns the number of handovers by lease, and the complaints."""
    handovers: Counter[str] = Counter()
    complaints = []
    latest: dict[str, Tenure] = {}
    for tenure in sorted(tenures, key=lambda tenure: tenure.start):
        lease = tenure.lease
        if before := latest.get(lease):
            # A singleton, named PLAN/SERVICE, keeps its token when its process is restarted.
            least = before.token if "/" in lease else before.token + 1
            if tenure.start <= before.end:
                complaints.append(f"holders of {lease} overlap: {before}, and {tenure}")
            if tenure.token < least:
                complaints.append(f"the token of {lease} did not rise: {before}, then {tenure}")
            handovers[lease] += tenure.token > before.token
        latest[lease] = max(before or tenure, tenure, key=lambda tenure: tenure.end)
    return handovers, complaints
