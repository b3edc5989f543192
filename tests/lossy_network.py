"""The network of Reardon and Goldberg's experiment, and one measurement in it.

    2 clients - guard0 \\
    2 clients - guard1 - middle = exit - servers
    2 clients - guard2 /
    2 clients - guard3 /
"""

import contextlib
import random
import selectors
import socket
import struct
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tornet import Client, Network, NodeSpec, Role, interop, links
from tornet.client import OPTIONS as CLIENT_OPTIONS
from tornet.links import Links, Shape
from tornet.torrc import HOST
from tornet.traffic import MIB, request
from tornet.waiting import require

CLIENTS = 8
GUARDS = [f"guard{n}" for n in range(4)]
ADDRESSES = {name: links.address(1 + n) for n, name in enumerate([*GUARDS, "middle", "exit"])}
# The queue holds one round trip.
SHARED = Shape(mbit=20, delay_ms=50, queue_ms=100)
OTHER = replace(SHARED, mbit=100)
PORT = 9001
STAMP = struct.Struct("d")
STAMP_INTERVAL = 0.1


@dataclass(frozen=True)
class Case:
    """What is done to the network. Losses are in percent."""

    circuits: int
    shared_loss: float = 0
    other_loss: float = 0
    rival: str | None = None
    """The congestion control of a kernel TCP flow that shares the link."""


@dataclass
class Result:
    """What came of it."""

    mbit: float = 0
    rival_mbit: float = 0
    delays_ms: list[float] = field(default_factory=list)

    def delay(self, percentile: int) -> float:
        return sorted(self.delays_ms)[len(self.delays_ms) * percentile // 100]


class LossyNetwork(Network):
    """Six relays that run `command`, with or without DTLS, and eight of C tor's clients."""

    def __init__(self, command: Sequence[str], dtls: bool, wires: Links, keep: Path | None) -> None:
        def relay(name: str, address: str) -> NodeSpec:
            options = [f"Address {address}", f"OutboundBindAddress {address}"]
            options += [f"{kind}Port {address}:{PORT}" for kind in ("OR", "DTLS")[: 1 + dtls]]
            role = Role.EXIT if name == "exit" else Role.RELAY
            return NodeSpec(name, role, command, [*options, "Log info"], ["Address", "ORPort"])

        super().__init__([relay(*each) for each in ADDRESSES.items()], keep=keep)
        self._has_dtls, self._wires = dtls, wires
        self._users: list[tuple[Client, tuple[str, ...]]] = []

    def populate(self) -> None:
        self._shape(Case(0))
        super().populate()
        names = [f"user{n}" for n in range(CLIENTS)]
        nodes = [self.start(NodeSpec(name, Role.CLIENT, options=CLIENT_OPTIONS)) for name in names]
        for n, (name, node) in enumerate(zip(names, nodes, strict=True)):
            self.await_directory(name)
            client = Client(self.control(name), node.ports.socks, self.fingerprints)
            self._users.append((client, (GUARDS[n % len(GUARDS)], "middle", "exit")))
        for guard in GUARDS:
            interop.warm_up(self, (guard, "middle", "exit"))
        self.slow_voting()
        upgraded = self.nodes["middle"].process.log.read_text().count("use DTLS")
        require((upgraded > len(GUARDS)) == self._has_dtls, f"{upgraded} links have DTLS")

    def measure(self, case: Case, settle: float, seconds: float) -> Result:
        """Each client has a quiet circuit that brings timestamps, and some have a busy one."""
        self._shape(Case(0))
        with contextlib.ExitStack() as stack:
            clock = stack.enter_context(socket.create_server((HOST, 0)))
            quiet = self._streams(stack, CLIENTS, clock.getsockname()[1])
            stampers = [stack.enter_context(clock.accept()[0]) for _ in quiet]
            busy = self._streams(stack, case.circuits, self.traffic.port)
            self._shape(case)
            for sock in busy:
                sock.sendall(request(0, 1024 * MIB))
            rival = stack.enter_context(_rival(case.rival)) if case.rival else None
            meter = _Meter(stampers, quiet, busy, rival)
            meter.run(settle)
            result = meter.run(seconds)
        self._shape(Case(0))
        self._drain()
        self.require_alive()
        return result

    def _drain(self) -> None:
        """What the last case left in the relays' sockets has gone when a new stream works."""
        interop.warm_up(self, (GUARDS[0], "middle", "exit"))

    def _shape(self, case: Case) -> None:
        middle = ADDRESSES["middle"]
        self._wires.shape(middle, ADDRESSES["exit"], replace(SHARED, loss_percent=case.shared_loss))
        for guard in GUARDS:
            self._wires.shape(
                middle, ADDRESSES[guard], replace(OTHER, loss_percent=case.other_loss)
            )

    def _streams(self, stack: contextlib.ExitStack, count: int, port: int) -> list[socket.socket]:
        launched = [(client, client.launch(path)) for client, path in self._users[:count]]
        for client, circuit in launched:
            stack.callback(client.close, circuit)
            client.await_built(circuit)
        return [stack.enter_context(client.stream(each, HOST, port)) for client, each in launched]


@contextlib.contextmanager
def _rival(congestion: str) -> Iterator[tuple[socket.socket, socket.socket]]:
    """A sender beside the exit, and its receiver beside the middle."""
    with socket.create_server((ADDRESSES["middle"], 0)) as server, socket.socket() as sender:
        sender.bind((ADDRESSES["exit"], 0))
        sender.connect(server.getsockname())
        # Before connecting, the route's choice would replace this one.
        sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, congestion.encode())
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        sender.setblocking(False)
        with server.accept()[0] as receiver:
            yield sender, receiver


class _Meter:
    """The timestamp server and every receiver, in one thread."""

    def __init__(
        self,
        stampers: Sequence[socket.socket],
        quiet: Sequence[socket.socket],
        busy: Sequence[socket.socket],
        rival: tuple[socket.socket, socket.socket] | None,
    ) -> None:
        self._stampers = stampers
        self._selector = selectors.SelectSelector()
        self._turn = 0
        for sock in stampers:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for socks, kind in (
            (quiet, "quiet"),
            (busy, "busy"),
            (rival[1:] if rival else (), "rival"),
        ):
            for sock in socks:
                self._selector.register(sock, selectors.EVENT_READ, kind)
        if rival:
            self._selector.register(rival[0], selectors.EVENT_WRITE, "sender")

    def run(self, seconds: float) -> Result:
        result, due = Result(), time.monotonic()
        end = due + seconds
        while (now := time.monotonic()) < end:
            if now >= due:
                self._turn = (self._turn + 1) % len(self._stampers)
                self._stampers[self._turn].sendall(STAMP.pack(now))
                due += random.uniform(0.5, 1.5) * STAMP_INTERVAL / len(self._stampers)
            for key, _ in self._selector.select(max(0, due - now)):
                sock = key.fileobj
                if key.data == "sender":
                    sock.send(bytes(1 << 16))
                    continue
                data = sock.recv(1 << 18)
                require(data, f"a {key.data} stream has closed")
                if key.data == "quiet":
                    now = time.monotonic()
                    result.delays_ms += [1000 * (now - sent) for [sent] in STAMP.iter_unpack(data)]
                elif key.data == "busy":
                    result.mbit += len(data) * 8e-6 / seconds
                else:
                    result.rival_mbit += len(data) * 8e-6 / seconds
        return result
