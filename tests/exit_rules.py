"""What the exit does and refuses, and how it bears a failing resolver."""

import secrets
import socket
import time
import zlib
from pathlib import Path

import raw
from operating import await_log, log_of, reload
from tornet import Failure, Network, directory, exchange, interop
from tornet.interop import FOREIGN
from tornet.torrc import HOST
from tornet.traffic import MIB, TrafficServer, request
from tornet.waiting import require

PATH = ("relay0", "exit0", FOREIGN)
SOURCE, DIRPORT = "127.0.0.9", 7700
PAGE = Path(__file__)
OPTIONS = (
    "IPv6Exit 1",
    f"OutboundBindAddressExit {SOURCE}",
    f"DirPort {HOST}:{DIRPORT}",
    f'DirPortFrontPage "{PAGE}"',
    "ReevaluateExitPolicy 1",
)
CONNECTREFUSED = 3
STUCK = 500


def _link(network: Network) -> raw.Link:
    interop.warm_up(network, PATH)
    return raw.Link(network.nodes["relay0"].ports.orport)


def _resolve(circuit: raw.Circuit, stream: int, name: str) -> bytes:
    """The first answer's value, past any answers to other streams."""
    circuit.send(raw.RESOLVE, stream, name.encode() + b"\0")
    messages = (circuit.receive() for _ in range(STUCK + 1))
    body = next(body for _, on, body in messages if on == stream)
    return body[2 : 2 + body[1]] if body[0] < 0xF0 else b""


def check_ipv6_exit(network: Network) -> str:
    interop.warm_up(network, PATH)
    server = network.serve(TrafficServer(4006, "::1"))
    with (
        network.client.circuit(PATH) as circuit,
        network.client.stream(circuit, "[::1]", server.port) as sock,
    ):
        exchange(sock, MIB, MIB)
    return f"1 MiB each way, from {server.last_peer}"


def check_exit_rules(network: Network) -> str:
    network.names.records["named.tornet.test"] = "198.51.100.77"
    with _link(network) as link:
        require(network.traffic.last_peer == SOURCE, f"it left from {network.traffic.last_peer}")
        circuit = raw.Circuit(link, raw.Relay.listed(network, FOREIGN))
        name = _resolve(circuit, 1, "77.100.51.198.in-addr.arpa")
        require(name == b"named.tornet.test", f"the reverse look-up gave {name!r}")

    def refuses_re_entry() -> None:
        with _link(network) as link:
            circuit = raw.Circuit(link, raw.Relay.listed(network, FOREIGN))
            for port in (network.nodes["exit0"].ports.orport, network.nodes["auth0"].ports.dirport):
                circuit.begin(2, port)
                answer = circuit.receive()
                require(answer == (raw.END, 2, bytes([CONNECTREFUSED])), f"re-entry gave {answer}")

    # Its first consensus may be from before exit0 was listed.
    network.wait("it to know every relay's port", refuses_re_entry, pause=2)
    with raw.Link(network.nodes[FOREIGN].ports.orport) as link:
        circuit = raw.Circuit(link)
        circuit.begin(1, network.traffic.port)
        require(link.receive_on(circuit.id)[0] == raw.DESTROY, "it was a one-hop proxy")
    return "its own source address, a reverse look-up, no re-entry and no one-hop exit"


def check_reevaluation(network: Network) -> str:
    interop.warm_up(network, PATH)
    server = network.serve(TrafficServer(4008))
    with (
        network.client.circuit(PATH) as circuit,
        network.client.stream(circuit, HOST, server.port) as refused,
        network.client.stream(circuit, HOST, network.traffic.port) as allowed,
    ):
        refused.sendall(request(1, 0))
        reload(network, FOREIGN, [f"ExitPolicy reject *:{server.port}"])
        require(refused.recv(1) == b"", "the stream stayed open")
        exchange(allowed, 1000, 1000)
    return "a reload closed the stream that the new policy refuses, and kept the other"


def check_dirport(network: Network) -> str:
    require(directory.fetch(DIRPORT, "/") == PAGE.read_text(), "the front page differs")

    def all_descriptors() -> None:
        with socket.create_connection((HOST, DIRPORT), 20) as sock, sock.makefile("rb") as reply:
            sock.sendall(b"GET /tor/server/all.z HTTP/1.0\r\n\r\n")
            text = zlib.decompress(reply.read().partition(b"\r\n\r\n")[2]).decode()
        missing = [name for name in network.fingerprints if f"router {name} " not in text]
        require(not missing, f"it lacks {missing}")

    network.wait("every relay's descriptor", all_descriptors)
    return "the front page, and every descriptor from the sealed cache, in a stream that zlib reads"


def check_resolver(network: Network) -> str:
    names, start = network.names, len(log_of(network, FOREIGN))

    def resolves(circuit: raw.Circuit, stream: int) -> bool:
        name = f"{secrets.token_hex(6)}.tornet.test"
        names.records[name] = "192.0.2.5"
        return _resolve(circuit, stream, name) == bytes([192, 0, 2, 5])

    with _link(network) as link:
        circuit = raw.Circuit(link, raw.Relay.listed(network, FOREIGN))
        try:
            names.ignores = lambda name: name.startswith("stuck")
            for stream in range(1, STUCK + 1):
                circuit.send(raw.RESOLVE, stream, f"stuck{stream}.tornet.test\0".encode())
                time.sleep(0.001)  # Or the name server's socket overflows.
            network.wait(
                "the look-ups to reach the name server",
                lambda: require(sum(map(names.ignores, list(names.asked))) == STUCK, "too few"),
                pause=0.05,
            )
            names.records["good.tornet.test"] = "192.0.2.4"
            circuit.send(raw.RESOLVE, 1000, b"good.tornet.test\0")
            _, stream, answer = circuit.receive()
            require(stream == 1000, "the good name waited for a stuck one to fail")
            require(answer[2:6] == bytes([192, 0, 2, 4]), f"the good name gave {answer!r}")

            names.ignores = lambda _: True
            if resolves(circuit, 1001):
                raise Failure("a dead resolver gave an answer")
            await_log(network, FOREIGN, "[warn] The DNS resolver is not answering", start)
        finally:
            names.ignores = lambda _: False
        require(resolves(circuit, 1002), "the exit did not recover with its resolver")
    notice = await_log(network, FOREIGN, "is answering again", start)
    return f"a good name passed {STUCK} stuck ones; a warning, and then: {notice}"


CHECKS: dict[str, interop.Check] = {
    "ipv6-exit": check_ipv6_exit,
    "exit-rules": check_exit_rules,
    "reevaluation": check_reevaluation,
    "dirport": check_dirport,
    "resolver": check_resolver,
}
