"""Brings a private Tor network up and takes it down again."""

import contextlib
import re
import shutil
import socketserver
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self, TypeVar

from . import directory, dns, torrc
from .client import OPTIONS as CLIENT_OPTIONS
from .client import Client
from .control import Controller
from .directory import Consensus
from .netns import require_private_network
from .process import ProcessTree, find_tor_program
from .torrc import HOST, NodeSpec, Ports, Role
from .traffic import TrafficServer
from .waiting import NodeExited, require, retry

T = TypeVar("T")
Server = TypeVar("Server", bound=socketserver.BaseServer)

TRAFFIC_PORT = 4000
DEFAULT_TIMEOUT = 120.0
# Seconds from starting the authorities to their first consensus. They vote 4 s before
# it, and a relay that has not published by then waits one more voting interval.
_FIRST_CONSENSUS_AFTER = 9
_SLOW_VOTING_INTERVAL = 3600


@dataclass(frozen=True)
class Node:
    """A node that has been started."""

    spec: NodeSpec
    ports: Ports
    process: ProcessTree


def three_authorities(third: Sequence[str] | None = None) -> list[NodeSpec]:
    """C tor's, unless there is a command for the third."""
    return [NodeSpec(f"auth{n}", Role.AUTHORITY, third if n == 2 else None) for n in range(3)]


class Network:
    """Three authorities, the given relays and one driven C tor client; use it in `with`.

    `authorities` replaces the three, which are C tor. `hsdirs` limits the HSDir flag to
    the named relays. `params` are consensus parameters, as `name=value`. Files go to
    `keep`, which must not exist yet, or else to a directory that is removed at the
    end. `timeout` bounds each wait.
    """

    client: Client
    traffic: TrafficServer
    names: dns.NameServer
    bootstrap_seconds: float
    voting_offset: int
    """Rounds end this many seconds after each whole voting interval."""

    def __init__(
        self,
        relays: Sequence[NodeSpec],
        *,
        authorities: Sequence[NodeSpec] = (),
        hsdirs: Sequence[str] = (),
        params: Sequence[str] = (),
        keep: Path | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self.authorities = list(authorities or three_authorities())
        self.relays = list(relays)
        self.timeout = timeout
        self.nodes: dict[str, Node] = {}
        self.fingerprints: dict[str, str] = {}
        """By nickname, as learnt from the consensus."""
        self.v3_identities: dict[str, str] = {}
        self._hsdirs = hsdirs
        self._params = params
        self._keep = keep
        self._ports: dict[str, Ports] = {}
        self._authority_lines: list[str] = []
        self._controllers: dict[str, Controller] = {}
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        require_private_network()
        try:
            self._bootstrap()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self, spec: NodeSpec, shared: Sequence[str] = ()) -> Node:
        """Start one more node."""
        require(spec.name not in self.nodes, f"there is already a node called {spec.name}")
        config = self.configure(spec, shared)
        command = self._tor() if spec.command is None else spec.command
        process = self._spawn([*command, "-f", str(config)], config.with_name("log"))
        self.nodes[spec.name] = Node(spec, self._ports_of(spec.name), process)
        return self.nodes[spec.name]

    def configure(self, spec: NodeSpec, shared: Sequence[str] = ()) -> Path:
        """Write a node's torrc."""
        if spec.role is Role.AUTHORITY:
            shared = [*torrc.voting_lines(self.voting_offset, self._hsdirs, self._params), *shared]
        return self._write_torrc(spec, [*self._authority_lines, *shared])

    def stop(self, name: str) -> None:
        """Kill one node and forget it."""
        self._controllers.pop(name, None)
        self.nodes.pop(name).process.kill()

    def control(self, name: str) -> Controller:
        """The control connection to a C tor node."""
        if name not in self._controllers:
            port = self.nodes[name].ports.control
            controller = self.wait(f"{name}'s control port", lambda: Controller(port))
            self._cleanup.callback(controller.close)
            self._controllers[name] = controller
        return self._controllers[name]

    def fetch(self, path: str) -> str:
        """A directory document from the first authority."""
        return directory.fetch(self.nodes["auth0"].ports.dirport, path)

    def consensus(self) -> Consensus:
        return Consensus.parse(self.fetch("/tor/status-vote/current/consensus"))

    def wait(self, what: str, attempt: Callable[[], T], pause: float = 0.25) -> T:
        """Retry `attempt` until it works, time runs out, or a node exits."""

        def attempt_if_alive() -> T:
            self.require_alive()
            return attempt()

        return retry(what, attempt_if_alive, self.timeout, pause)

    def require_alive(self) -> None:
        for name, node in self.nodes.items():
            if (status := node.process.exit_status()) is not None:
                raise NodeExited(f"{name} exited with status {status}: {node.process.last_words()}")

    def await_directory(self, name: str) -> None:
        """Wait until a C tor node knows every relay well enough to build circuits."""
        control = self.control(name)

        def knows_everyone() -> None:
            for fingerprint in self.fingerprints.values():
                control.get_info(f"md/id/{fingerprint}")
            require(control.get_info("status/enough-dir-info") == "1", "too few descriptors")

        self.wait(f"{name} to learn the directory", knows_everyone)

    def admit(self, name: str) -> None:
        """Wait until a relay that was started later is listed, and known to the client."""
        listing = self.wait(f"{name} to be listed", lambda: self.consensus().usable(name))
        self.fingerprints[name] = listing.fingerprint
        self.await_directory("client")

    def slow_voting(self) -> None:
        """Change to one consensus an hour, so that directory work stops costing CPU."""
        for spec in self.authorities:
            self.control(spec.name).command(f"SETCONF V3AuthVotingInterval={_SLOW_VOTING_INTERVAL}")

        def long_lived() -> None:
            consensus = self.consensus()
            start, end = map(datetime.fromisoformat, (consensus.valid_after, consensus.fresh_until))
            require((end - start).total_seconds() == _SLOW_VOTING_INTERVAL, "still voting fast")

        self.wait("a long-lived consensus", long_lived)
        # By then the last short-lived consensus has expired, and relays have replaced it.
        time.sleep(2 * torrc.VOTING_INTERVAL)

    def _bootstrap(self) -> None:
        began = time.monotonic()
        if self._keep is None:
            self.root = Path(tempfile.mkdtemp(prefix="tornet-"))
            self._cleanup.callback(shutil.rmtree, self.root, ignore_errors=True)
        else:
            self.root = self._keep.resolve()
            self.root.mkdir(parents=True)
        (self.root / "empty").touch()
        (self.root / "resolv.conf").write_text(f"nameserver {dns.ADDRESS}\n")
        self.names = self.serve(dns.NameServer())
        self.traffic = self.serve(TrafficServer(TRAFFIC_PORT))

        self._make_authority_keys()
        self.voting_offset = 0
        self.prepare()
        self.voting_offset = (int(time.time()) + _FIRST_CONSENSUS_AFTER) % torrc.VOTING_INTERVAL
        self.populate()
        self.bootstrap_seconds = time.monotonic() - began

    def prepare(self) -> None:
        """For subclasses: the authorities have their keys, and have yet to start."""

    def populate(self) -> None:
        """Start the nodes, and wait until the client knows them all."""
        for spec in self.authorities:
            self.start(spec)
        # A relay whose first upload is refused may not try again for minutes.
        for spec in self.authorities:
            self.await_dirport(spec.name)
        for spec in self.relays:
            self.start(spec)
        self.fingerprints = self.wait("a consensus with every relay", self._listed_fingerprints)

        socks_port = self.start(NodeSpec("client", Role.CLIENT, options=CLIENT_OPTIONS)).ports.socks
        self.await_directory("client")
        self.client = Client(self.control("client"), socks_port, self.fingerprints)

    def serve(self, server: Server) -> Server:
        """Run a server in the background for as long as the network is up."""
        self._cleanup.callback(server.server_close)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._cleanup.callback(server.shutdown)
        return server

    def await_dirport(self, name: str) -> None:
        """Wait until an authority serves its certificate."""
        port = self.nodes[name].ports.dirport
        self.wait(f"{name}'s DirPort", lambda: directory.fetch(port, "/tor/keys/authority"))

    def _listed_fingerprints(self) -> dict[str, str]:
        consensus = self.consensus()
        return {
            spec.name: consensus.usable(spec.name).fingerprint
            for spec in [*self.relays, *self.authorities]
        }

    def _make_authority_keys(self) -> None:
        """Create the keys that DirAuthority lines name, in C tor's layout."""
        jobs = [job for spec in self.authorities for job in self._start_key_jobs(spec.name)]
        self.wait(
            "authority keys",
            lambda: require(all(job.exit_status() is not None for job in jobs), "not done"),
            pause=0.05,
        )
        for job in jobs:
            require(job.exit_status() == 0, f"could not make keys: {job.last_words()}")
        for spec in self.authorities:
            data = self.root / spec.name / "data"
            certificate = (data / "keys" / "authority_certificate").read_text()
            v3_identity = re.findall(r"^fingerprint (\w+)$", certificate, re.MULTILINE)[0]
            fingerprint = (data / "fingerprint").read_text().split()[1]
            self.v3_identities[spec.name] = v3_identity
            self._authority_lines.append(
                torrc.dir_authority_line(
                    spec.name, self._ports_of(spec.name), v3_identity, fingerprint
                )
            )

    def _start_key_jobs(self, name: str) -> list[ProcessTree]:
        ports = self._ports_of(name)
        placeholder = torrc.dir_authority_line(name, ports, "1" * 40, "1" * 40)
        config = self._write_torrc(NodeSpec(name, Role.RELAY), [placeholder])
        keys = config.with_name("data") / "keys"
        keys.mkdir(mode=0o700)
        gencert = [
            *(find_tor_program("tor-gencert"), "--create-identity-key", "--passphrase-fd", "0"),
            *("-i", str(keys / "authority_identity_key")),
            *("-s", str(keys / "authority_signing_key")),
            *("-c", str(keys / "authority_certificate")),
            *("-a", f"{HOST}:{ports.dirport}"),
        ]
        relay_keys = [*self._tor(), "--list-fingerprint", "-f", str(config)]
        return [
            self._spawn(gencert, config.with_name("gencert.log")),
            self._spawn(relay_keys, config.with_name("keygen.log")),
        ]

    def _write_torrc(self, spec: NodeSpec, shared: list[str]) -> Path:
        data = self.root / spec.name / "data"
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        config = data.with_name("torrc")
        ports = self._ports_of(spec.name)
        config.write_text(torrc.render(spec, ports, data, self.root / "resolv.conf", shared))
        return config

    def _tor(self) -> list[str]:
        return [find_tor_program("tor"), "--defaults-torrc", str(self.root / "empty")]

    def _ports_of(self, name: str) -> Ports:
        return self._ports.setdefault(name, Ports.for_node(len(self._ports)))

    def _spawn(self, argv: Sequence[str], log: Path) -> ProcessTree:
        process = ProcessTree(argv, log)
        self._cleanup.callback(process.kill)
        return process
