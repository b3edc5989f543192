"""Clients that try to exhaust the relay, while an honest one carries on."""

import collections
import contextlib
import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import raw
from operating import await_log
from tornet import Network, directory, exchange, interop
from tornet.interop import FOREIGN
from tornet.torrc import HOST
from tornet.traffic import MIB, request
from tornet.waiting import require

VICTIM = "victim"
HEAP = 256 * MIB
DIRPORT = 7701
# In an enclave the heap sets the limit. Without one, the second option gives the same.
OPTIONS = ("EnclaveSize small", "MaxMemInQueues 128 MBytes", f"DirPort {HOST}:{DIRPORT}")
# What an exit sends on a circuit that acknowledges nothing: two streams' windows.
STREAM_CELLS, STREAMS = 500, 2
LINKS = 8
HANDSHAKES = 40_000
RESOURCELIMIT = 5


@contextlib.contextmanager
def _honest_client(network: Network) -> Iterator[None]:
    """Carries checked data through the victim, on one circuit, until the block has ended."""
    path, done = (VICTIM, "relay0", "exit0"), threading.Event()
    interop.warm_up(network, path)
    with network.client.circuit(path) as circuit, ThreadPoolExecutor(1) as pool:

        def carry() -> None:
            for _ in range(10_000):
                is_last = done.is_set()
                with network.client.stream(circuit, HOST, network.traffic.port) as sock:
                    exchange(sock, MIB // 4, MIB // 4)
                if is_last:
                    return

        transfer = pool.submit(carry)
        try:
            yield
        finally:
            done.set()
        transfer.result()


@contextlib.contextmanager
def never_reading(
    network: Network, guard: str, exit_name: str, size: int
) -> Iterator[tuple[list[raw.Link], int]]:
    """Asks for `size` bytes. Gives the links and the number of circuits, once the exit is done."""
    exit_relay, port = raw.Relay.listed(network, exit_name), network.nodes[guard].ports.orport
    count = -(-size // (STREAMS * STREAM_CELLS * 514))
    with contextlib.ExitStack() as stack:
        links = [stack.enter_context(raw.Link(port)) for _ in range(LINKS)]
        circuits = [raw.Circuit(links[n % LINKS], exit_relay) for n in range(count)]
        before = network.traffic.connections
        for circuit in circuits:
            for stream in range(1, STREAMS + 1):
                circuit.begin(stream, network.traffic.port)
                circuit.send(raw.DATA, stream, request(0, STREAM_CELLS * 498))
        network.wait(
            "every download to start",
            lambda: require(network.traffic.connections >= before + STREAMS * count, "too few"),
        )
        _await_idle(network, exit_name)
        yield links, count


def check_never_reading(network: Network) -> str:
    # The exit serves only relays that its own consensus lists.
    interop.warm_up(network, ("relay0", VICTIM, FOREIGN))
    with (
        _honest_client(network),
        never_reading(network, VICTIM, FOREIGN, 2 * HEAP) as (links, count),
    ):
        await_log(network, VICTIM, "Queues have reached their memory limit")
        lost = sum(_closed_circuits(link, count // LINKS) for link in links)
        require(lost > count // 4, f"only {lost} of {count} circuits were closed")
    peak = network.nodes[VICTIM].process.peak_rss_mib()

    def shows_overload() -> None:
        # An authority may keep the descriptor before, if this is the only difference.
        own = directory.fetch(DIRPORT, "/tor/server/authority")
        require("\noverload-general 1 " in own, "it has no overload-general line")

    # The relay looks for news for its descriptor only every ten seconds.
    network.wait("the descriptor to show the overload", shows_overload)
    return (
        f"{2 * HEAP // MIB} MiB asked for and not read; {lost} of {count} circuits closed, "
        f"peak {peak:.0f} MiB, overload in the descriptor"
    )


def _await_idle(network: Network, exit_name: str) -> None:
    """Until the exit, which the honest client does not use, has sent all that it may."""
    process, readings = network.nodes[exit_name].process, [-1.0] * 3

    def is_idle() -> None:
        readings.append(process.cpu_seconds())
        require(readings[-1] - readings[-4] < 0.05, "it is still busy")

    network.wait("the exit to finish", is_idle, pause=1)


def _closed_circuits(link: raw.Link, carried: int) -> int:
    """Reads at last, until the link falls silent. The relay may have closed it whole."""
    closed = 0
    link.socket.settimeout(1)
    try:
        for _ in range(2 * HEAP // 514):
            _, command, body = link.receive()
            closed += command == raw.DESTROY and body[0] == RESOURCELIMIT
    except TimeoutError:
        pass
    except ConnectionError:
        return carried
    return closed


def check_handshake_flood(network: Network) -> str:
    victim = raw.Relay.listed(network, VICTIM)

    def flood(_: int) -> collections.Counter[int]:
        with raw.Link(victim.port) as link:
            for _ in range(HANDSHAKES // LINKS):
                link.send(link.new_id(), raw.CREATE2, victim.onionskin(secrets.token_bytes(32)))
            return collections.Counter(link.receive()[1] for _ in range(HANDSHAKES // LINKS))

    with _honest_client(network), ThreadPoolExecutor(LINKS) as pool:
        answers = sum(pool.map(flood, range(LINKS)), collections.Counter())
    require(answers[raw.DESTROY] > 0, "the relay kept up, so its limit was not tested")
    interop.warm_up(network, (VICTIM, "relay0", "exit0"))
    return f"of {HANDSHAKES} CREATE2, {answers[raw.CREATED2]} answered and the rest refused"


CHECKS: dict[str, interop.Check] = {
    "never-reading": check_never_reading,
    "handshake-flood": check_handshake_flood,
}
