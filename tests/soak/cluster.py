"""The fleet under test: its certificates, its files and its daemons."""

import shutil
import subprocess
import sys
from pathlib import Path

from . import network
from .daemon import Daemon
from .load import PROXIES, Entry
from .network import CONTROL, EDGES, WORKERS, Host

HERE = Path(__file__).resolve().parent
COORDINATORS = ",".join(host.address for host in CONTROL)
ETCD = ",".join(f"https://{host.address}:2379" for host in CONTROL)


class Cluster:
    """Fills the working folder, in which every command runs."""

    def __init__(self) -> None:
        self.folder = folder = Path.cwd()
        self.binary = str(folder / "usher")
        (folder / "logs").mkdir()
        shutil.copytree(HERE / "programs", folder, dirs_exist_ok=True)
        plan = (HERE / "shop.yaml").read_text()
        Path("shop.yaml").write_text(
            plan.replace("PYTHON", sys.executable).replace("FOLDER", str(folder))
        )
        network.build()
        for authority in ("ca", "etcd-ca"):
            self.tls("init", f"--tls-dir=tls/{authority}")
        self.operator = self.client("operator", "soak")
        self.contender = self.client("service", "shop/nightly")
        self.members = [self.member(host) for host in CONTROL]
        self.coordinators = [self.coordinator(host) for host in CONTROL]
        self.workers = [self.agent(host, "worker") for host in WORKERS]
        self.edge_agent = self.agent(EDGES[0], "edge")
        self.haproxies = [self.haproxy(host) for host in EDGES]
        self.routers = [self.haproxy_router(EDGES[1]), self.xds_router(EDGES[1])]
        proxies = [self.proxy(entry) for entry in PROXIES if entry.edge == EDGES[1]]
        self.routers += proxies[:2]
        self.replaceable = proxies[2:]
        # These are paused and cut off but never ended, so whatever they leak adds up.
        self.elders = [self.coordinators[0], self.workers[0], *self.routers]

    def ushers(self) -> list[Daemon]:
        routers = self.routers + self.replaceable
        return [*self.workers, self.edge_agent, *routers, *self.coordinators]

    def daemons(self) -> list[Daemon]:
        return [*self.ushers(), *self.haproxies, *self.members]

    def tls(self, *args: str) -> None:
        command = [self.binary, "tls", *args]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def issue(self, authority: str, role: str, name: str, *more: str) -> str:
        out = f"{self.folder}/tls/{authority}-{role}-{name.replace('/', '-')}"
        holder = [f"--role={role}", f"--name={name}", *more]
        self.tls("issue", f"--tls-dir=tls/{authority}", f"--out={out}", *holder)
        return out

    def client(self, role: str, name: str) -> list[str]:
        """The start of a command that reaches the coordinators in this role."""
        keys = self.issue("ca", role, name)
        data = f"{self.folder}/data/{name}"
        return [
            self.binary,
            f"--coordinator={COORDINATORS}",
            f"--tls-dir={keys}",
            f"--data-dir={data}",
        ]

    def etcd_tls(self, host: Host) -> str:
        return f"{self.folder}/tls/etcd-ca-coordinator-{host.name}"

    def member(self, host: Host) -> Daemon:
        self.issue("etcd-ca", "coordinator", host.name, f"--san={host.address}")
        keys, url = self.etcd_tls(host), f"https://{host.address}"
        peers = ",".join(f"{peer.name}=https://{peer.address}:2380" for peer in CONTROL)
        argv = ["etcd", f"--name={host.name}", f"--data-dir=/run/etcd-{host.name}"]
        argv += [f"--initial-cluster={peers}", "--auto-compaction-retention=1m", "--logger=zap"]
        argv += [f"--listen-peer-urls={url}:2380", f"--initial-advertise-peer-urls={url}:2380"]
        argv += [f"--listen-client-urls={url}:2379", f"--advertise-client-urls={url}:2379"]
        for side in ("--", "--peer-"):
            argv += [f"{side}client-cert-auth", f"{side}trusted-ca-file={keys}/ca.crt"]
            argv += [f"{side}cert-file={keys}/tls.crt", f"{side}key-file={keys}/tls.key"]
        return Daemon("etcd", host, argv)

    def coordinator(self, host: Host) -> Daemon:
        keys = self.issue("ca", "coordinator", host.name, f"--san={host.address}")
        argv = [self.binary, "coordinator", f"--listen={host.address}", f"--tls-dir={keys}"]
        argv += [f"--etcd={ETCD}", f"--etcd-tls-dir={self.etcd_tls(host)}"]
        return Daemon("coordinator", host, [*argv, f"--data-dir=/run/{host.name}"])

    def agent(self, host: Host, role: str) -> Daemon:
        argv = [*self.client("agent", host.name), "agent", f"--node={host.name}"]
        argv += [f"--address={host.address}", f"--label=role={role}"]
        return Daemon("agent", host, argv)

    def haproxy(self, host: Host) -> Daemon:
        config = self.folder / f"haproxy-{host.name}.cfg"
        config.write_text((HERE / "haproxy.cfg").read_text().replace("HOST", host.name))
        argv = ["haproxy", "-W", "-db", "-S", f"/run/{host.name}-master.sock", "-f", str(config)]
        return Daemon("haproxy", host, argv)

    def router(self, kind: str, host: Host, name: str, *flags: str) -> Daemon:
        """One that is outside the plan."""
        argv = [*self.client("router", f"{host.name}-{name}"), "router", "run", kind]
        return Daemon(f"router-{name}", host, [*argv, f"--id={host.name}-{name}", *flags])

    def haproxy_router(self, host: Host) -> Daemon:
        flags = ["--service=shop/web", "--backend=web", f"--socket=/run/{host.name}.sock"]
        flags += [f"--master-socket=/run/{host.name}-master.sock"]
        flags += [f"--server-file={self.folder}/haproxy-{host.name}.cfg"]
        return self.router("haproxy", host, "haproxy", *flags)

    def xds_router(self, host: Host) -> Daemon:
        flags = ["--service=shop/rpc", "--listen=127.0.0.1:7490"]
        flags += [f"--bootstrap-file={self.folder}/xds-{host.name}.json"]
        return self.router("xds", host, "xds", *flags)

    def proxy(self, entry: Entry) -> Daemon:
        flags = ["--service=shop/web", f"--listen=0.0.0.0:{entry.port}"]
        return self.router(entry.kind, entry.edge, f"{entry.kind}-{entry.port}", *flags)
