"""Measures two relays under a rate limit: what they carry, and how long a quiet circuit waits."""

import contextlib
import socket
import socketserver
import statistics
import threading
import time
from collections.abc import Sequence
from dataclasses import replace

from . import cost
from .interop import warm_up
from .network import Network
from .torrc import HOST, NodeSpec
from .traffic import MIB, read_exactly, request

RATE = 2 * MIB
_BUSY_CIRCUITS = 8
_ECHO_PORT = 4007
# Long enough to use up the burst, and for congestion control to settle.
_SETTLE_SECONDS = 5
_MEASURE_SECONDS = 10
_PING_PAUSE_SECONDS = 0.1
_ROUNDS = 2


class _Echo(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        with contextlib.suppress(OSError):
            while data := self.request.recv(1):
                self.request.sendall(data)


class _Drain(threading.Thread):
    """Reads a stream until it ends, and counts."""

    def __init__(self, sock: socket.socket) -> None:
        super().__init__(daemon=True)
        self.sock = sock
        self.received = 0

    def run(self) -> None:
        with contextlib.suppress(OSError):
            while data := self.sock.recv(65536):
                self.received += len(data)


def relays_for(command: Sequence[str]) -> list[NodeSpec]:
    limit = [f"RelayBandwidthRate {RATE}", f"RelayBandwidthBurst {RATE}"]
    relays = cost.relays_for(command)
    return [replace(spec, options=limit) if spec.foreign else spec for spec in relays]


def measure(network: Network) -> dict[str, cost.Figure]:
    """Each relay is the middle of eight downloads, and of one circuit that echoes single bytes."""
    network.slow_voting()
    echo = socketserver.ThreadingTCPServer((HOST, _ECHO_PORT), _Echo)
    echo.daemon_threads = True
    network.serve(echo)
    rates: dict[str, list[float]] = {cost.FOREIGN: [], cost.REFERENCE: []}
    delays: dict[str, list[float]] = {cost.FOREIGN: [], cost.REFERENCE: []}
    for relay in cost.turns(_ROUNDS):
        rates[relay].append(_run(network, ("relay0", relay, "exit0"), delays[relay]))
    network.require_alive()
    return {
        "payload_percent_of_limit": cost.both(lambda r: 100 * statistics.mean(rates[r]) / RATE),
        "quiet_median_ms": cost.both(lambda r: 1000 * statistics.median(delays[r])),
        "quiet_90th_percentile_ms": cost.both(
            lambda r: 1000 * statistics.quantiles(delays[r], n=10)[-1]
        ),
    }


def _run(network: Network, path: Sequence[str], delays: list[float]) -> float:
    """Adds the quiet circuit's round trips to `delays`, and returns the bytes a second."""
    warm_up(network, path)
    with contextlib.ExitStack() as stack:

        def stream(port: int) -> socket.socket:
            circuit = stack.enter_context(network.client.circuit(path, ordinary=True))
            return stack.enter_context(network.client.stream(circuit, HOST, port))

        quiet = stream(_ECHO_PORT)
        drains = [_Drain(stream(network.traffic.port)) for _ in range(_BUSY_CIRCUITS)]
        for drain in drains:
            drain.sock.sendall(request(0, 1024 * MIB))
            drain.start()
        time.sleep(_SETTLE_SECONDS)
        began, before = time.monotonic(), sum(drain.received for drain in drains)
        while (sent := time.monotonic()) < began + _MEASURE_SECONDS:
            quiet.sendall(b"x")
            read_exactly(quiet, 1)
            delays.append(time.monotonic() - sent)
            time.sleep(_PING_PAUSE_SECONDS)
        return (sum(drain.received for drain in drains) - before) / (time.monotonic() - began)
