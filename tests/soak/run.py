"""A run: set up, controls, storms with a rest after each, and the verdict."""

import os
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random
from threading import Event

from . import controls, evidence, work
from .cli import Operator
from .cluster import Cluster
from .deck import deal
from .diary import Diary
from .faults import ControlFaults, FleetFaults
from .judge import growth, leases, requests, vigour
from .load import ENTRIES, Load
from .network import WORKERS
from .rest import Rest, fill_events
from .wait import Broken, until_none

ROUND_MINUTES = 2.5
FEWEST_ROUNDS = 4
# About what a storm needs to die down, and a rest after it.
REST_SECONDS = 45
SHORTEST_STORM = 15
COMPLAINTS_SHOWN = 20
# A long run goes on after one bad round, to find more. This many in a row end it.
BROKEN_ROUNDS = 3


def soak(folder: Path, minutes: float, seed: int) -> int:
    os.chdir(folder)
    try:
        complaints = Run(minutes, seed).complaints()
    except Broken as error:
        complaints = [str(error)]
    (folder / "logs/complaints.txt").write_text("".join(f"{line}\n" for line in complaints))
    for complaint in complaints[:COMPLAINTS_SHOWN]:
        print(f"  ! {complaint}")
    print(f"soak: FAILED, with {len(complaints)} complaints" if complaints else "soak: passed")
    return 1 if complaints else 0


class Run:
    def __init__(self, minutes: float, seed: int) -> None:
        self.minutes = minutes
        self.cluster = Cluster()
        self.diary = Diary(Path("logs/diary.txt"))
        self.operator = Operator(self.cluster, self.diary)
        self.rest = Rest(self.operator)
        self.events = evidence.Events(self.operator)
        self.fleet_faults = FleetFaults(self.operator, Random(f"{seed} fleet"))
        rollouts = Random(f"{seed} rollouts")
        self.activities: list[Callable[[Event], None]] = [
            self.fleet_faults.inflict,
            ControlFaults(self.operator, Random(f"{seed} control")).inflict,
            partial(work.roll, self.operator, rollouts, deal(work.COMMANDS, rollouts)),
            *(partial(work.contend, self.cluster, h, Random(f"{seed} {h.name}")) for h in WORKERS),
        ]

    def complaints(self) -> list[str]:
        self.set_up()
        load, epoch, start = Load(), self.epoch(), time.monotonic()
        rounds = max(FEWEST_ROUNDS, round(self.minutes / ROUND_MINUTES))
        complaints, broken = [], 0
        for number in range(1, rounds + 1):
            end = start + self.minutes * 60 * number / rounds - REST_SECONDS
            try:
                self.storm(max(SHORTEST_STORM, end - time.monotonic()))
                self.rest.recover()
                complaints += self.rest.reconfigure() + self.rest.measure()
                self.events.collect()
                broken = 0
            except Broken as error:
                self.diary.note(self.operator.call("status", "shop").stdout)
                complaints.append(str(error))
                print(f"round {number} of {rounds}: {error}", flush=True)
                # With no leader this fails too, and the complaint above says why.
                with suppress(Broken):
                    self.events.collect()
                if (broken := broken + 1) == BROKEN_ROUNDS:
                    break
            counts = f"{load.answered.total()} requests answered, {len(load.missed())} failed"
            print(f"round {number} of {rounds}: {counts}", flush=True)
        else:
            complaints += [c for gauge in self.rest.gauges.values() for c in growth.judge(gauge)]
        load.stop()
        complaints += self.judge(load, self.epoch() - epoch)
        return (complaints or self.rest.take_down()) + evidence.panics()

    def set_up(self) -> None:
        until_none(self.rest.troubles, "the fleet to form")
        fill_events(self.operator)
        # So that no coordinator keeps memory from the filling, in which a leak could hide.
        for coordinator in self.cluster.coordinators:
            coordinator.terminate()
            coordinator.start()
        self.rest.recover()
        controls.run(self.rest, self.events)
        print("controls: every planted failure was caught", flush=True)

    def epoch(self) -> int:
        return sum(int(answer["epoch"]) for answer in self.operator.ask("leader"))

    def storm(self, seconds: float) -> None:
        self.diary.note("a storm begins")
        over = Event()
        with ThreadPoolExecutor(len(self.activities)) as pool:
            activities = [pool.submit(activity, over) for activity in self.activities]
            wait(activities, seconds, FIRST_EXCEPTION)
            over.set()
        self.diary.note("the storm is over")
        for activity in activities:
            activity.result()

    def judge(self, load: Load, leaders: int) -> list[str]:
        """Prints the report, too."""
        drains = self.events.drains
        failures, servers = evidence.failures(self.cluster, load), evidence.servers()
        causes, lost = requests.judge(failures, servers, drains, self.fleet_faults.harms)
        handovers, overlaps = leases.judge(evidence.tenures())
        outcomes = Counter(drain.outcome for drain in drains)
        counts = {
            **{f"answers through {it.kind}": load.answered[it.kind] for it in ENTRIES},
            "clean drains": outcomes["clean"],
            "handovers of `lease run`": handovers["nightly"],
            "handovers of the singleton": handovers["shop/billing"],
            "restarts of pinned members": sum(handovers[f"vault-{n}"] for n in range(3)),
            "reloads of an instance": self.events.kinds["instance_reloaded"],
            "canaries promoted": self.events.kinds["canary_promoted"],
            "releases withdrawn": self.events.kinds["release_withdrawn"],
            "proxies replaced": self.diary.tally("replaced").total(),
            "leaders elected": leaders,
            "faults": self.diary.tally("faults").total(),
        }
        report = {
            **{name: str(count) for name, count in counts.items()},
            "drains by outcome": listed(outcomes),
            "failed requests by cause": listed(causes),
            "commands": listed(self.diary.tally("commands")),
            "commands by exit status": listed(self.diary.tally("statuses")),
            "most in the store": listed(self.rest.peaks),
            "faults by kind": listed(self.diary.tally("faults")),
            **{
                name: " ".join(map(str, gauge.readings)) for name, gauge in self.rest.gauges.items()
            },
        }
        for name, value in report.items():
            print(f"{name:36}{value}")
        return overlaps + lost + vigour.judge(counts, self.minutes)


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name}: {count}" for name, count in counts.most_common()) or "none"
