"""Two ways to watch a link: a capture of loopback, and a UDP forwarder that can misbehave."""

import collections
import contextlib
import select
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tornet.torrc import HOST

_IPV4 = 0x0800


class Flow(NamedTuple):
    protocol: int
    source: int
    destination: int


@contextlib.contextmanager
def capture() -> Iterator[collections.Counter[Flow]]:
    """Counts the bytes of IPv4 packets, by protocol and ports. A busy machine misses some."""
    flows: collections.Counter[Flow] = collections.Counter()

    def take() -> None:
        head = tap.recv(64)
        ports = struct.unpack_from("!HH", head, 4 * (head[0] & 15))
        flows[Flow(head[9], *ports)] += int.from_bytes(head[2:4])

    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as tap:
        tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 << 20)
        tap.bind(("lo", _IPV4))
        with _serving(tap, take):
            yield flows


class Forwarder:
    """Passes datagrams from `port` to `target`, and the answers to whoever sent last."""

    def __init__(self, port: int, target: int) -> None:
        self.is_cut = False
        self.inward: collections.deque[bytes] = collections.deque(maxlen=100_000)
        """What has been passed to the target."""
        self.sizes: collections.Counter[int] = collections.Counter()
        self._port, self._target = port, (HOST, target)
        self._caller = self._target

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 << 20)
            sock.bind((HOST, self._port))
            with _serving(sock, lambda: self._pass_one(sock)):
                yield

    def _pass_one(self, sock: socket.socket) -> None:
        datagram, sender = sock.recvfrom(1 << 16)
        if self.is_cut:
            return
        self.sizes[len(datagram)] += 1
        if sender == self._target:
            sock.sendto(datagram, self._caller)
        else:
            self._caller = sender
            self.inward.append(datagram)
            sock.sendto(datagram, self._target)


@contextlib.contextmanager
def _serving(sock: socket.socket, take: Callable[[], None]) -> Iterator[None]:
    done = threading.Event()

    def serve() -> None:
        while not done.is_set():
            if select.select([sock], [], [], 0.1)[0]:
                take()

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
