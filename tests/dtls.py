"""Two relays with a DTLSPort, between two of C tor's. All their datagrams pass a forwarder."""

import collections
import contextlib
import http.client
import random
import select
import socket
import time
from collections.abc import Sequence
from pathlib import Path

import wiretap
from operating import await_descriptor
from tornet import Circuit, Network, NodeSpec, Role, exchange, interop
from tornet.torrc import HOST
from tornet.traffic import MIB, request
from tornet.waiting import require

PATH = ("relay0", "near", "far", "exit0")
NEAR, FAR = 0, 1
DTLS_PORT, METRICS_PORT = 6000, 6100
# `far` advertises the forwarder's port, and listens on another.
HIDDEN_PORT = 6050
PAYLOAD = 2 * MIB
SIZES = {128, 640, 1200, 1472}
WRITTEN, READ = 'bytes_total{direction="written"}', 'datagrams_total{direction="read"}'


def options(number: int) -> list[str]:
    """DTLS and metrics, on the ports for this number."""
    return [
        f"DTLSPort {HOST}:{DTLS_PORT + number}",
        f"MetricsPort {METRICS_PORT + number}",
        f"MetricsPortPolicy accept {HOST}",
    ]


def metrics(number: int) -> dict[str, int]:
    with contextlib.closing(http.client.HTTPConnection(HOST, METRICS_PORT + number, 30)) as server:
        server.request("GET", "/metrics")
        lines = server.getresponse().read().decode().splitlines()
    pairs = [line.split() for line in lines if line.startswith("sealion_dtls_")]
    return {name.removeprefix("sealion_dtls_"): int(value) for name, value in pairs}


class DtlsNetwork(Network):
    def __init__(self, command: Sequence[str], keep: Path | None = None) -> None:
        advertised, *rest = options(FAR)
        far = [f"{advertised} NoListen", f"DTLSPort {HOST}:{HIDDEN_PORT} NoAdvertise", *rest]
        relays = [
            NodeSpec("relay0", Role.RELAY),
            NodeSpec("near", Role.RELAY, command, [*options(NEAR), "Log info"]),
            NodeSpec("far", Role.RELAY, command, [*far, "Log info"]),
            NodeSpec("exit0", Role.EXIT),
        ]
        super().__init__(relays, keep=keep)
        self.forwarder = wiretap.Forwarder(DTLS_PORT + FAR, HIDDEN_PORT)

    def prepare(self) -> None:
        self._cleanup.enter_context(self.forwarder.running())

    def await_sessions(self, count: int) -> None:
        def both_have_them() -> None:
            found = [metrics(number)["sessions"] for number in (NEAR, FAR)]
            require(found == [count, count], f"they have {found}")

        self.wait(f"{count} DTLS sessions", both_have_them)

    def carry(self, circuit: Circuit) -> int:
        """Sends data each way, and gives the lesser of the bytes that the two sent as datagrams."""
        before = [metrics(number)[WRITTEN] for number in (NEAR, FAR)]
        with self.client.stream(circuit, HOST, self.traffic.port) as sock:
            exchange(sock, PAYLOAD, PAYLOAD)
        return min(metrics(number)[WRITTEN] - before[number] for number in (NEAR, FAR))


def check_middle_link(network: DtlsNetwork) -> str:
    await_descriptor(network, "far", f"\ndtls-port {DTLS_PORT + FAR}\n")
    interop.warm_up(network, PATH)
    network.await_sessions(1)
    with wiretap.capture() as flows, network.client.circuit(PATH) as circuit:
        sent = network.carry(circuit)
    require(sent > PAYLOAD, f"the metrics show only {sent} bytes of datagrams")

    udp = {port for flow in flows if flow.protocol == socket.IPPROTO_UDP for port in flow[1:]}
    require(udp == {DTLS_PORT + NEAR, DTLS_PORT + FAR, HIDDEN_PORT}, f"UDP on ports {udp}")
    datagrams = sum(
        size
        for flow, size in flows.items()
        if flow.protocol == socket.IPPROTO_UDP and HIDDEN_PORT in flow[1:]
    )

    def connections(names: Sequence[str]) -> list[int]:
        """The bytes of each TCP connection to these relays' ORPorts, the most first."""
        orports = {network.nodes[name].ports.orport for name in names}
        found: collections.Counter[frozenset[int]] = collections.Counter()
        for flow, size in flows.items():
            if flow.protocol == socket.IPPROTO_TCP and orports.intersection(flow[1:]):
                found[frozenset(flow[1:])] += size
        return sorted(found.values(), reverse=True)

    # Either end may have dialled a link. The busy ones should be the client's and the first in
    # one half of the path, and the last in the other. All the rest counts against the middle.
    before, after = connections(PATH[:2]), connections(PATH[2:])
    busy, middle = before[:2] + after[:1], sum(before[2:] + after[1:])
    account = f"TCP {before[:2]}, UDP {datagrams} beside TCP {middle}, TCP {after[:1]}"
    require(len(busy) == 3 and min(*busy, datagrams) > 4 * middle, f"the links had {account}")
    sizes = set(network.forwarder.sizes)
    require(sizes <= SIZES, f"datagrams came in sizes {sorted(sizes)}")
    return f"bytes on the four links: {account}; datagrams of {sorted(sizes)}"


def _deliver(network: Network, sender: socket.socket, datagrams: Sequence[bytes]) -> None:
    """Sends them to `far`, and waits until it has read them."""
    goal = metrics(FAR)[READ] + len(datagrams)
    for datagram in datagrams:
        sender.sendto(datagram, (HOST, HIDDEN_PORT))
    network.wait("junk to be read", lambda: require(metrics(FAR)[READ] >= goal, "not yet"), 0.02)


def check_junk(network: DtlsNetwork) -> str:
    network.await_sessions(1)
    chance = random.Random(1)
    with network.client.circuit(PATH) as circuit, socket.socket(type=socket.SOCK_DGRAM) as stranger:
        network.carry(circuit)
        genuine = list(network.forwarder.inward)
        replays = [*genuine[:10], *chance.sample(genuine, 300)]
        changed = [each[:-1] + bytes([each[-1] ^ 1]) for each in replays]
        cut = [each[: chance.randrange(1, len(each))] for each in replays]
        noise = [chance.randbytes(chance.randrange(1, 1473)) for _ in replays]
        junk, before = replays + changed + cut + noise, metrics(FAR)
        for start in range(0, len(junk), 40):
            _deliver(network, stranger, junk[start : start + 40])
        require(not select.select([stranger], [], [], 1)[0], "a stranger got an answer")
        after = metrics(FAR)
        replies = after[WRITTEN] - before[WRITTEN]
        # What is left is the session's own: its last ACKs, and keep-alives.
        require(replies < 20_000, f"the relay sent {replies} bytes meanwhile")
        states = [name for name in after if name.startswith(("sessions", "handshakes"))]
        require(all(after[name] == before[name] for name in states), f"its state is now {after}")
        require(network.carry(circuit) > PAYLOAD, "the session no longer carries the circuit")
    return f"{len(junk)} replayed, changed, cut and random datagrams: no answer, and no harm"


def check_outage(network: DtlsNetwork) -> str:
    network.await_sessions(1)
    with (
        network.client.circuit(PATH) as circuit,
        network.client.stream(circuit, HOST, network.traffic.port) as sock,
    ):
        sock.sendall(request(0, 1024 * MIB))
        sock.recv(1)
        network.forwarder.is_cut, began = True, time.monotonic()
        network.await_sessions(0)
        took = time.monotonic() - began
        # C tor may hold a DESTROY back until it has something else for that channel.
        with network.client.circuit(PATH) as other:
            require(network.carry(other) < PAYLOAD // 10, "a new circuit did not use TLS")
        with contextlib.suppress(ConnectionError):
            while sock.recv(1 << 20):
                pass
    return f"the session ended after {took:.0f} s, its circuit closed, and a new one used TLS"


def check_blocked(network: DtlsNetwork) -> str:
    """Circuits are built all through a handshake that fails, and then through one that works."""
    network.forwarder.is_cut, failures = True, 'handshakes_total{result="failed"}'
    network.await_sessions(0)
    before, count = metrics(NEAR)[failures], 0
    while count < network.timeout:
        with network.client.circuit(PATH):
            count += 1
        if metrics(NEAR)[failures] > before:
            break
        time.sleep(1)
    require(metrics(NEAR)[failures] > before, "no handshake was tried")
    network.forwarder.is_cut = False
    network.await_sessions(1)
    with network.client.circuit(PATH) as circuit:
        require(network.carry(circuit) > PAYLOAD, "a new circuit did not use DTLS")
    return f"{count} circuits used TLS while a handshake failed, and DTLS came back with UDP"


CHECKS = {
    "dtls": check_middle_link,
    "dtls-junk": check_junk,
    "dtls-outage": check_outage,
    "dtls-blocked": check_blocked,
}
