"""Gives the paths between some loopback addresses a delay, a rate limit and losses.

Packets between two addresses of `NETWORK` are routed to a TUN device. A process holds each for a
while and then writes it back to that same device, so none leaves the namespace. It needs iproute2.
"""

import collections
import contextlib
import fcntl
import multiprocessing
import os
import random
import select
import socket
import struct
import subprocess
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Self

from .netns import HAIRPIN, require_private_network
from .waiting import require

NETWORK = "127.0.1.0/24"
_TUNSETIFF, _IFF_TUN_NO_PI = 0x400454CA, 0x1001
_ADDRESSES = slice(12, 20)
"""The source and the destination, in an IPv4 header."""


def address(number: int) -> str:
    return NETWORK.replace("0/24", str(number))


@dataclass(frozen=True)
class Shape:
    """Each direction of a link: a drop-tail queue, the bottleneck, random loss, the delay."""

    mbit: float
    """Of whole IP packets."""
    delay_ms: float
    queue_ms: float
    loss_percent: float = 0


class Links:
    """Use it in `with`, before any thread starts. `congestion` is the kernel's, on these links."""

    def __init__(self, congestion: str) -> None:
        self._congestion = congestion

    def __enter__(self) -> Self:
        require_private_network()
        with open("/dev/net/tun", "r+b", buffering=0) as device:
            fcntl.ioctl(
                device, _TUNSETIFF, struct.pack("16sH22x", HAIRPIN.encode(), _IFF_TUN_NO_PI)
            )
            for setting in ("route_localnet", "accept_local"):
                Path(f"/proc/sys/net/ipv4/conf/{HAIRPIN}/{setting}").write_text("1")
            _ip(
                f"link set {HAIRPIN} txqlen 10000 up",
                f"route add {NETWORK} dev {HAIRPIN} congctl {self._congestion} table 100",
                "rule add pref 2 lookup local",
                f"rule add pref 1 from {NETWORK} to {NETWORK} iif lo lookup 100",
                "rule del pref 0",
            )
            orders, self._orders = multiprocessing.Pipe(duplex=False)
            self._process = multiprocessing.get_context("fork").Process(
                target=_forward, args=(device.fileno(), orders, self._orders)
            )
            self._process.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()

    def shape(self, one: str, other: str, shape: Shape) -> None:
        """Make or change the link between two addresses. Without one, packets pass at once."""
        for source, destination in ((one, other), (other, one)):
            self._orders.send((socket.inet_aton(source) + socket.inet_aton(destination), shape))


class _Direction:
    def __init__(self, seed: bytes) -> None:
        self.shape = Shape(mbit=1e6, delay_ms=0, queue_ms=1000)
        self.in_flight: collections.deque[tuple[float, bytes]] = collections.deque()
        self._random = random.Random(seed)
        self._busy_until = 0.0

    def admit(self, packet: bytes, now: float) -> None:
        leaves = max(now, self._busy_until) + len(packet) * 8e-6 / self.shape.mbit
        if leaves - now <= self.shape.queue_ms / 1000:
            self._busy_until = leaves
            if self._random.random() * 100 >= self.shape.loss_percent:
                self.in_flight.append((leaves + self.shape.delay_ms / 1000, packet))


def _forward(device: int, orders: Connection, parents_end: Connection) -> None:
    """Runs until the parent has gone."""
    parents_end.close()
    # Time that this spent waiting for a CPU would count as the link's delay.
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    directions: dict[bytes, _Direction] = {}

    def direction(key: bytes) -> _Direction:
        return directions.get(key) or directions.setdefault(key, _Direction(key))

    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            due = [each.in_flight[0][0] for each in directions.values() if each.in_flight]
            wait = max(0, min(due) - time.monotonic()) if due else None
            ready = select.select([device, orders.fileno()], [], [], wait)[0]
            if device in ready and (packet := os.read(device, 1 << 16))[0] >> 4 == 4:
                direction(packet[_ADDRESSES]).admit(packet, time.monotonic())
            if orders.fileno() in ready:
                key, shape = orders.recv()
                direction(key).shape = shape
            now = time.monotonic()
            for each in directions.values():
                while each.in_flight and each.in_flight[0][0] <= now:
                    os.write(device, each.in_flight.popleft()[1])


def _ip(*commands: str) -> None:
    done = subprocess.run(
        ["ip", "-batch", "-"],
        input="\n".join(commands),
        text=True,
        capture_output=True,
        check=False,
    )
    require(done.returncode == 0, f"cannot route through a TUN device: {done.stderr.strip()}")
