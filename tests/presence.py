"""A relay's life in the network: finding its address, being reached, its quota, and bridges."""

import contextlib
import os
import re
import select
import signal
import socket
import socketserver
import time

from operating import await_descriptor, await_log, fingerprint, is_published, log_of, running
from tornet import Failure, Network, NodeSpec, Role, exchange, interop, socks
from tornet.interop import FOREIGN
from tornet.torrc import HOST
from tornet.traffic import MIB
from tornet.waiting import require

OUTSIDE, INSIDE = 5700, 5701


class Forwarder(socketserver.BaseRequestHandler):
    """What a home router does for a forwarded port."""

    def handle(self) -> None:
        with contextlib.suppress(OSError), socket.create_connection((HOST, INSIDE)) as inner:
            other = {self.request: inner, inner: self.request}
            while ready := select.select(other, [], [], 60)[0]:
                if not (data := ready[0].recv(65536)):
                    return
                other[ready[0]].sendall(data)


def _sealion(network: Network, name: str, *options: str, without: tuple[str, ...] = ()) -> NodeSpec:
    return NodeSpec(name, Role.RELAY, network.nodes[FOREIGN].spec.command, options, without)


def check_self_test(network: Network) -> str:
    ports = (f"ORPort {OUTSIDE} NoListen IPv4Only", f"ORPort {HOST}:{INSIDE} NoAdvertise")
    spec = _sealion(network, "home", *ports, without=("Address", "ORPort", "AssumeReachable"))
    with running(network, spec) as node:
        await_log(network, "home", f"address is {HOST}")
        await_log(network, "home", "No other relay has reached")
        require(not is_published(network, "home"), "it published while it could not be reached")

        # An authority that has helped in a failed test would skip its own for a minute, and then
        # not try again for twenty.
        os.kill(node.process.pid, signal.SIGSTOP)
        time.sleep(63)
        router = socketserver.ThreadingTCPServer((HOST, OUTSIDE), Forwarder)
        router.daemon_threads = True
        network.serve(router)
        os.kill(node.process.pid, signal.SIGCONT)
        await_log(network, "home", "is reachable from the outside")
        await_descriptor(network, "home", f"router home {HOST} {OUTSIDE} ")
        network.wait("it to be listed", lambda: network.consensus().usable("home"))
    return "behind NAT it found its address, and published only once its port was forwarded"


def _carry_through(network: Network, bridge: str, client: str, size: int) -> None:
    line = f"Bridge {HOST}:{network.nodes[bridge].ports.orport} {fingerprint(network, bridge)}"
    await_log(network, bridge, "Verified a microdescriptor consensus")
    with interop.running_client(network, client, ["UseBridges 1", line]) as node:
        network.await_directory(client)
        with socks.connect(node.ports.socks, HOST, network.traffic.port) as sock:
            exchange(sock, 1, size)


def check_bridge(network: Network) -> str:
    with running(
        network, _sealion(network, "hidden", "BridgeRelay 1", "PublishServerDescriptor 0")
    ):
        _carry_through(network, "hidden", "censored", MIB)
        require(not is_published(network, "hidden"), "the bridge has published")
        identity = fingerprint(network, "hidden")
        for name in ("auth0", "auth1", "auth2", "relay0", "exit0"):
            peers = network.control(name).get_info("orconn-status")
            require(identity not in peers, f"the bridge told {name} who it is")
    return "a C tor client fetched 1 MiB through it, and no relay learnt its identity"


def check_hibernation(network: Network) -> str:
    spec = _sealion(
        network,
        "frugal",
        "AccountingMax 4 MBytes",
        "BandwidthRate 2 MBytes",
        "BandwidthBurst 2 MBytes",
    )
    with running(network, spec):
        try:
            _carry_through(network, "frugal", "greedy", 20 * MIB)
        except (Failure, OSError):
            notice = await_log(network, "frugal", "Hibernating for")
        else:
            raise Failure("it carried five times its quota")
        await_descriptor(network, "frugal", "hibernating 1")
    start = len(log_of(network, "frugal"))
    with running(network, spec):
        await_log(network, "frugal", "Hibernating for", start)
    return f"it published that, and after SIGKILL again said: {notice}"


def check_bandwidth(network: Network) -> str:
    interop.carries(("relay0", FOREIGN, "exit0"))(network)

    def observed() -> int:
        descriptor = await_descriptor(network, FOREIGN)
        rate = int(re.findall(r"^bandwidth \d+ \d+ (\d+)", descriptor, re.MULTILINE)[0])
        # At least half of the 16 MiB fell within some ten seconds.
        require(rate > 0.4 * MIB, f"it is {rate}")
        return rate

    return f"the descriptor says {network.wait('the observed bandwidth', observed)} bytes a second"


CHECKS: dict[str, interop.Check] = {
    "self-test": check_self_test,
    "bridge": check_bridge,
    "hibernation": check_hibernation,
    "bandwidth": check_bandwidth,
}
