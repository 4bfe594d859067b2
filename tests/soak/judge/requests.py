"""Every failed request needs a cause that usher does not promise to prevent."""

from collections import Counter
from dataclasses import dataclass

from . import clock

OVER_CLEAN_DRAIN = "over a clean drain"
UNEXPLAINED = "with no cause"
BAD_RELEASE = "its release was bad"
# HAProxy lets go of a server a moment before it takes the time for its log.
SLACK = 0.25
# Until a client has noticed that its connection to a dead server is closed.
NOTICE = 1


@dataclass(frozen=True)
class Failure:
    """`backend` is IP:PORT, or empty if HAProxy chose none or logged nothing.

    Other routers do not say where they sent a request, so it is None unless a server received it.
    Through `tcp`, `tied_to` is the backend that answered the last request on the same connection.
    """

    backend: str | None
    start: float
    end: float
    detail: str
    tied_to: str | None = None


@dataclass(frozen=True)
class Server:
    """A process, as it logged itself just before it listened."""

    instance: str
    backend: str
    pid: int
    start: float
    bad: bool = False


@dataclass(frozen=True)
class Drain:
    instance: str
    outcome: str
    start: float
    end: float


@dataclass(frozen=True)
class Harm:
    """What the soak did to one server, or with no `pid` to the path to all those of a host."""

    cause: str
    address: str
    pid: int | None
    start: float
    end: float

    def explains(self, failure: Failure, server: Server) -> bool:
        hit = server.backend.startswith(f"{self.address}:") and self.pid in (None, server.pid)
        return hit and self.start <= failure.end + SLACK and failure.start <= self.end


def cause(failure: Failure, server: Server, drains: list[Drain], harms: list[Harm]) -> str:
    if server.bad and failure.detail.startswith("status 500"):
        return BAD_RELEASE
    own = [drain for drain in drains if drain.instance == server.instance]
    clean = [drain.end for drain in own if drain.outcome == "clean"]
    # Nothing excuses a request that was sent, or still in flight, after the routers had confirmed.
    if any(failure.start > end or failure.end > end + SLACK for end in clean):
        return OVER_CLEAN_DRAIN
    for harm in harms:
        if harm.explains(failure, server):
            return harm.cause
    for drain in own:
        if drain.outcome != "cancelled" and drain.start <= failure.end + SLACK:
            return (
                OVER_CLEAN_DRAIN if drain.outcome == "clean" else f"its drain was {drain.outcome}"
            )
    return UNEXPLAINED


def cause_on_the_way(failure: Failure, drains: list[Drain], harms: list[Harm]) -> str:
    """Of a request that reached no server: one must have died, or been cut off, just then."""
    spells = [(h.cause, h.start, h.start if h.pid else h.end) for h in harms]
    unsafe = (d for d in drains if d.outcome in ("assumed", "forced"))
    spells += [(f"a drain was {d.outcome}", d.start, d.end) for d in unsafe]
    for why, start, end in spells:
        if start <= failure.end + SLACK and failure.start <= end + NOTICE:
            return f"{why}, before it arrived"
    return UNEXPLAINED


def judge(
    failures: list[Failure], servers: list[Server], drains: list[Drain], harms: list[Harm]
) -> tuple[Counter[str], list[str]]:
    """Returns the number of failures by cause, and the complaints."""
    causes: Counter[str] = Counter()
    complaints = []
    for failure in sorted(failures, key=lambda failure: failure.end):
        # A port is used again, by a restarted process or by another instance.
        backend = failure.backend or failure.tied_to
        before = [s for s in servers if s.backend == backend and s.start <= failure.start]
        server = max(before, key=lambda server: server.start, default=None)
        why = cause_on_the_way(failure, drains, harms) if failure.backend is None else UNEXPLAINED
        # An answer that a partition held up can arrive long after its server's end.
        if server and why == UNEXPLAINED:
            why = cause(failure, server, drains, harms)
        causes[why] += 1
        if why in (OVER_CLEAN_DRAIN, UNEXPLAINED):
            to = (
                f"{server.instance} at {server.backend}"
                if server
                else failure.backend or "no server"
            )
            times = f"{clock(failure.start)} to {clock(failure.end)}"
            complaints.append(f"a request failed {why}: {to}, {times}, {failure.detail}")
    return causes, complaints
