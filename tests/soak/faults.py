"""The faults. Each does its harm, keeps it up for a while, and mends it before it returns."""

import math
import os
import time
from collections.abc import Callable
from random import Random
from signal import SIGCONT, SIGHUP, SIGKILL, SIGSTOP, SIGUSR2
from threading import Event

from . import procfs
from .cli import Operator
from .daemon import Daemon
from .deck import deal
from .judge.requests import Harm
from .network import CONTROL, EDGES, HOSTS, WORKERS, Host, partition

Fault = Callable[[], None]


class Faults:
    """Deals its faults one at a time from a shuffled deck, so that each kind has its turn."""

    def __init__(self, operator: Operator, random: Random) -> None:
        self.operator = operator
        self.cluster = operator.cluster
        self.random = random
        self.deck = deal(self.kinds(), random)

    def kinds(self) -> list[Fault]:
        raise NotImplementedError

    def inflict(self, over: Event) -> None:
        while not over.wait(self.random.uniform(1, 12)):
            fault = next(self.deck)
            name = fault.__name__.replace("_", " ")
            self.operator.diary.note(f"fault: {name}")
            fault()
            self.operator.diary.note(f"mended: {name}")
            self.operator.diary.count("faults", name)

    def hold(self, victim: str) -> None:
        """Half are too short for any lease to expire, and most of the rest outlast them all."""
        seconds = self.random.uniform(*self.random.choice([(0.1, 3), (3, 18)]))
        self.operator.diary.note(f"  {victim}, for {seconds:.1f} s")
        time.sleep(seconds)

    def mortal(self, daemons: list[Daemon]) -> Daemon:
        return self.random.choice([d for d in daemons if d not in self.cluster.elders])

    def bounce(self, daemon: Daemon, end: Callable[[Daemon], None]) -> None:
        end(daemon)
        self.hold(daemon.name)
        daemon.start()

    def pause(self, victim: str, pids: list[int]) -> None:
        for pid in pids:
            procfs.send(pid, SIGSTOP)
        self.hold(victim)
        for pid in pids:
            procfs.send(pid, SIGCONT)

    def cut(self, host: Host, peers: list[Host]) -> None:
        one_way = self.random.random() < 0.3
        with partition(host, peers, one_way=one_way):
            names = ",".join(peer.name for peer in peers)
            self.hold(f"{host.name} {'deaf to' if one_way else 'cut from'} {names}")


class ControlFaults(Faults):
    """Of coordinators and etcd. None of these excuses a failed request."""

    def kinds(self) -> list[Fault]:
        return [
            self.kill_leader,
            self.terminate_leader,
            self.pause_leader,
            self.isolate_leader,
            self.cut_leader_from_etcd,
            self.cut_leader_from_fleet,
            self.kill_etcd_member,
            self.pause_etcd_member,
            self.kill_etcd_quorum,
        ]

    def leader(self) -> Daemon:
        return self.operator.leader() or self.cluster.coordinators[-1]

    def mortal_leader(self) -> Daemon:
        """The elder is paused until another has taken over."""
        if (leader := self.leader()) not in self.cluster.elders:
            return leader
        os.kill(leader.pid, SIGSTOP)
        time.sleep(7)
        os.kill(leader.pid, SIGCONT)
        leader = self.leader()
        return self.cluster.coordinators[-1] if leader in self.cluster.elders else leader

    def kill_leader(self) -> None:
        self.bounce(self.mortal_leader(), Daemon.kill)

    def terminate_leader(self) -> None:
        self.bounce(self.mortal_leader(), Daemon.terminate)

    def pause_leader(self) -> None:
        leader = self.leader()
        self.pause(leader.name, [leader.pid])

    def isolate_leader(self) -> None:
        self.cut(self.leader().host, HOSTS)

    def cut_leader_from_etcd(self) -> None:
        self.cut(self.leader().host, CONTROL)

    def cut_leader_from_fleet(self) -> None:
        self.cut(self.leader().host, WORKERS + EDGES)

    def kill_etcd_member(self) -> None:
        self.bounce(self.random.choice(self.cluster.members), Daemon.kill)

    def pause_etcd_member(self) -> None:
        member = self.random.choice(self.cluster.members)
        self.pause(member.name, [member.pid])

    def kill_etcd_quorum(self) -> None:
        first, second = self.random.sample(self.cluster.members, 2)
        first.kill()
        self.bounce(second, Daemon.kill)
        first.start()


class FleetFaults(Faults):
    """Of agents, routers and services. Only the last three kinds excuse a failed request."""

    def __init__(self, operator: Operator, random: Random) -> None:
        super().__init__(operator, random)
        self.harms: list[Harm] = []

    def kinds(self) -> list[Fault]:
        return [
            self.kill_agent,
            self.terminate_agent,
            self.reload_agent,
            self.pause_agent,
            self.kill_router,
            self.pause_router,
            self.reload_haproxy,
            self.reload_proxies,
            self.succeed_proxies,
            self.kill_contenders,
            self.pause_contenders,
            self.cut_worker_from_coordinators,
            self.cut_edge_from_coordinators,
            self.isolate_worker,
            self.crash_worker,
            self.kill_server,
        ]

    def agents(self) -> list[Daemon]:
        return [*self.cluster.workers, self.cluster.edge_agent]

    def running(self, words: str, hosts: list[Host]) -> list[int]:
        """Shims are spared: they are what the guarantees rest on."""
        found = (process for host in hosts for process in procfs.processes(host))
        return [p.pid for p in found if words in p.command and not p.is_shim]

    def kill_agent(self) -> None:
        self.bounce(self.mortal(self.agents()), Daemon.kill)

    def terminate_agent(self) -> None:
        agent = self.mortal(self.cluster.workers)
        self.bounce(agent, Daemon.terminate)

    def reload_agent(self) -> None:
        os.kill(self.mortal(self.agents()).pid, SIGHUP)

    def pause_agent(self) -> None:
        agent = self.random.choice(self.agents())
        self.pause(agent.name, [agent.pid])

    def steering(self, edge: Host) -> list[int]:
        """The routers through which no request passes."""
        kinds = ("haproxy", "xds")
        return [pid for kind in kinds for pid in self.running(f" router run {kind}", [edge])]

    def kill_router(self) -> None:
        for pid in self.steering(EDGES[0]):
            procfs.send(pid, SIGKILL)

    def pause_router(self) -> None:
        edge = self.random.choice(EDGES)
        self.pause(f"routers of {edge.name}", self.steering(edge))

    def reload_proxies(self) -> None:
        for proxy in self.cluster.replaceable:
            os.kill(proxy.pid, SIGHUP)
            self.operator.diary.count("replaced", "by SIGHUP")

    def succeed_proxies(self) -> None:
        for proxy in self.cluster.replaceable:
            proxy.succeed()
            self.operator.diary.count("replaced", "by a second process")

    def reload_haproxy(self) -> None:
        os.kill(self.random.choice(self.cluster.haproxies).pid, SIGUSR2)

    def kill_contenders(self) -> None:
        for pid in self.running(" lease run ", WORKERS):
            procfs.send(pid, SIGKILL)

    def pause_contenders(self) -> None:
        hosts = self.random.sample(WORKERS, 3)
        self.pause(",".join(host.name for host in hosts), self.running(" lease run ", hosts))

    def busy_worker(self) -> Host:
        """Preferably one with a lease to lose."""
        hosts = self.random.sample(WORKERS, len(WORKERS))
        return max(hosts, key=lambda host: bool(self.running("holder.py shop/billing", [host])))

    def cut_worker_from_coordinators(self) -> None:
        self.cut(self.busy_worker(), CONTROL)

    def cut_edge_from_coordinators(self) -> None:
        self.cut(self.random.choice(EDGES), CONTROL)

    def isolate_worker(self) -> None:
        host, start = self.random.choice(WORKERS), time.time()
        self.cut(host, HOSTS)
        self.harms.append(Harm("its host was cut off", host.address, None, start, time.time()))

    def crash_worker(self) -> None:
        agent = self.mortal(self.cluster.workers)

        def crash(agent: Daemon) -> None:
            agent.kill()
            start = time.time()
            while victims := procfs.processes(agent.host):
                # Noted first, as a server dies with its shim.
                for victim in victims:
                    self.doom("its host crashed", agent.host, victim.pid, start)
                for victim in victims:
                    procfs.send(victim.pid, SIGKILL)
                time.sleep(0.01)

        self.bounce(agent, crash)

    def kill_server(self) -> None:
        hosts = self.random.sample(WORKERS, len(WORKERS))
        servers = [(host, pid) for host in hosts for pid in self.running("server.py", [host])]
        for host, pid in servers[:1]:
            self.doom("its server was killed", host, pid, time.time())
            procfs.send(pid, SIGKILL)

    def doom(self, cause: str, host: Host, pid: int, start: float) -> None:
        self.harms.append(Harm(cause, host.address, pid, start, math.inf))
