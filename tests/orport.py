"""The ORPort as seen by programs that are not Tor: OpenSSL, and senders of junk."""

import contextlib
import random
import socket
import ssl
import struct
import subprocess
import threading
from collections.abc import Callable, Sequence

from tornet import Failure, Network, exchange, interop
from tornet.interop import FOREIGN
from tornet.torrc import HOST
from tornet.waiting import require

VERSIONS, NETINFO, VPADDING, CERTS, AUTH_CHALLENGE = 7, 8, 128, 129, 130
FIXED_BODY = 509
# Shorter than the time for which a relay waits for a handshake that has merely stalled.
PATIENCE = 15.0


def _versions_cell(versions: Sequence[int]) -> bytes:
    return struct.pack(f"!HBH{len(versions)}H", 0, VERSIONS, 2 * len(versions), *versions)


def _read_cell(read: Callable[[int], bytes], id_length: int) -> tuple[int, bytes]:
    def exactly(size: int) -> bytes:
        data = read(size)
        require(len(data) == size, "the handshake ended early")
        return data

    command = exactly(id_length + 1)[-1]
    variable = command == VERSIONS or command >= VPADDING
    return command, exactly(int.from_bytes(exactly(2)) if variable else FIXED_BODY)


def _handshake(port: int, tls: str, link: int) -> None:
    """Offers one TLS version and one link protocol, and reads the responder's whole answer."""
    only = "-tls" + tls.replace(".", "_")
    command = ["openssl", "s_client", "-connect", f"{HOST}:{port}", only, "-quiet", "-brief"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as client:
        assert client.stdin and client.stdout and client.stderr
        watchdog = threading.Timer(PATIENCE, client.kill)
        watchdog.start()
        try:
            client.stdin.write(_versions_cell([link]))
            client.stdin.flush()
            first, versions = _read_cell(client.stdout.read, id_length=2)
            rest = [_read_cell(client.stdout.read, id_length=4)[0] for _ in range(3)]
        except Failure as error:
            client.kill()
            raise Failure(f"link {link}: {error}: {client.stderr.read().decode()!r}") from error
        finally:
            watchdog.cancel()
            client.kill()
        report = client.stderr.read().decode()
    require(f"TLSv{tls}" in report, f"OpenSSL says {report!r}")
    offered = [version for (version,) in struct.iter_unpack("!H", versions)]
    require(first == VERSIONS and link in offered, f"cell {first} came first, with {offered}")
    require(rest == [CERTS, AUTH_CHALLENGE, NETINFO], f"after VERSIONS came the cells {rest}")


def _speaks(tls: str) -> interop.Check:
    def check(network: Network) -> str:
        for link in (4, 5):
            _handshake(network.nodes[FOREIGN].ports.orport, tls, link)
        return "VERSIONS, CERTS, AUTH_CHALLENGE and NETINFO, with link protocols 4 and 5"

    return check


def _require_closed(port: int, what: str, junk: bytes, in_tls: bool) -> None:
    sock = socket.create_connection((HOST, port), PATIENCE)
    if in_tls:
        # A relay's certificate is vouched for in its CERTS cell, and not by TLS.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        sock = context.wrap_socket(sock)
    with sock, contextlib.suppress(ConnectionError, ssl.SSLError):
        try:
            sock.sendall(junk)
            ended = any(not sock.recv(65536) for _ in range(100))
        except TimeoutError:
            ended = False
        require(ended, f"the connection stayed open after {what}")


def check_junk(network: Network) -> str:
    noise = random.Random(1).randbytes(100_000)
    bad_certs = _versions_cell([5]) + struct.pack("!IBH", 0, CERTS, 3) + b"\xff\xff\xff"
    cases = [
        ("an HTTP request", b"GET / HTTP/1.0\r\n\r\n", False),
        ("random bytes", noise, False),
        ("random bytes in TLS", noise, True),
        ("unknown link protocols", _versions_cell([1, 999]), True),
        ("a malformed CERTS cell", bad_certs, True),
    ]
    port = network.nodes[FOREIGN].ports.orport
    path = (FOREIGN, "relay0", "exit0")
    interop.warm_up(network, path)
    with (
        network.client.circuit(path) as circuit,
        network.client.stream(circuit, HOST, network.traffic.port) as sock,
    ):
        for case in cases:
            _require_closed(port, *case)
        exchange(sock, 100_000, 100_000)
    _handshake(port, "1.3", 5)
    return f"{len(cases)} kinds each closed their own connection; an open stream went on"


CHECKS: dict[str, interop.Check] = {
    "tls-1.2": _speaks("1.2"),
    "tls-1.3": _speaks("1.3"),
    "junk": check_junk,
}
