"""Checks that a foreign program works among C tor nodes.

Each check returns a short account of what it saw, or raises `Failure`.
"""

import contextlib
import secrets
from collections.abc import Callable, Iterator, Sequence

from . import socks
from .client import StreamRefused
from .control import Event
from .directory import Consensus
from .network import Network, Node
from .torrc import FORBIDDEN_PORT, HOST, NodeSpec, Role
from .traffic import MIB, TrafficServer, exchange
from .waiting import Failure, require

FOREIGN = "foreign0"
_AS_GUARD = (FOREIGN, "relay0", "exit0")
_AS_MIDDLE = ("relay0", FOREIGN, "exit0")
_AS_EXIT = ("relay0", "exit0", FOREIGN)
# Many times every flow-control window, and not a whole number of cells.
_PAYLOAD = 4 * MIB + 1
_CARRIED = "4 MiB up and 4 MiB down, checksums match"
# An onion service's longest circuits have four hops; one more relay leaves a choice.
_ONION_RELAYS = 5

Check = Callable[[Network], str]


def relays_for(command: Sequence[str], checks: Sequence[str]) -> list[NodeSpec]:
    """The relays that these checks need."""
    copies = _ONION_RELAYS if "onion" in checks else 1
    return [
        NodeSpec(FOREIGN, Role.EXIT, command),
        *(NodeSpec(f"foreign{n}", Role.RELAY, command) for n in range(1, copies)),
        NodeSpec("relay0", Role.RELAY),
        NodeSpec("exit0", Role.EXIT),
    ]


def warm_up(network: Network, path: Sequence[str]) -> None:
    """Wait until one byte gets through `path`: a new relay may still lack the directory."""

    def probe() -> None:
        with (
            network.client.circuit(path) as circuit,
            network.client.stream(circuit, HOST, network.traffic.port) as sock,
        ):
            exchange(sock, 1, 1)

    network.wait("a first stream", probe, pause=1)


def check_listed(network: Network) -> str:
    relay = network.consensus().usable(FOREIGN)
    return f"{' '.join(sorted(relay.flags))}; {relay.version or 'no version'}"


def carries(path: Sequence[str]) -> Check:
    """A check that data crosses these three relays intact."""

    def check(network: Network) -> str:
        warm_up(network, path)
        # The two kinds of circuit differ in handshake and cell format at the first two hops.
        for ordinary in (False, True):
            with (
                network.client.circuit(path, ordinary) as circuit,
                network.client.stream(circuit, HOST, network.traffic.port) as sock,
            ):
                exchange(sock, _PAYLOAD, _PAYLOAD)
        return f"{','.join(path)}: {_CARRIED}, on a pinned and an ordinary circuit"

    return check


def check_resolve(network: Network) -> str:
    warm_up(network, _AS_EXIT)
    known, unknown, server = (f"{secrets.token_hex(6)}.tornet.test" for _ in range(3))
    address = f"192.0.2.{1 + secrets.randbelow(254)}"
    network.names.records.update({known: address, server: HOST})
    with network.client.circuit(_AS_EXIT) as circuit:
        answer = network.client.resolve(circuit, known)
        require(answer == address, f"{known} resolved to {answer}, not {address}")
        answer = network.client.resolve(circuit, unknown)
        require(answer is None, f"a name that does not exist resolved to {answer}")
        with network.client.stream(circuit, server, network.traffic.port) as sock:
            exchange(sock, 1, 1)
    return "RESOLVE gives the right address, and an error for no such name; BEGIN by name works"


def check_exit_policy(network: Network) -> str:
    warm_up(network, _AS_EXIT)
    forbidden = network.serve(TrafficServer(FORBIDDEN_PORT))
    with network.client.circuit(_AS_EXIT) as circuit:
        try:
            with network.client.stream(circuit, HOST, FORBIDDEN_PORT):
                raise Failure(f"the exit connected to port {FORBIDDEN_PORT}, which it must reject")
        except StreamRefused as refusal:
            require(refusal.reason == "EXITPOLICY", f"wrong END reason: {refusal}")
        with network.client.stream(circuit, HOST, network.traffic.port) as sock:
            exchange(sock, 1, 1)
    require(forbidden.connections == 0, "the exit refused the stream, but did connect")
    return "END reason EXITPOLICY, no connection made, circuit still usable"


def check_begin_dir(network: Network, client: str = "bridged") -> str:
    """A client whose only bridge is the relay can get documents only by BEGIN_DIR to it."""
    fingerprint = network.fingerprints[FOREIGN]
    bridge = f"Bridge {HOST}:{network.nodes[FOREIGN].ports.orport} {fingerprint}"
    warm_up(network, _AS_GUARD)
    with running_client(network, client, ["UseBridges 1", bridge]):
        control = network.control(client)

        def has_descriptor() -> None:
            held = control.get_info("desc/all-recent")
            require(f"router {FOREIGN} " in held, "the client has not been given it")

        network.wait("the relay's descriptor", has_descriptor)
        network.await_directory(client)
        text = control.get_info("dir/status-vote/current/consensus-microdesc")
        Consensus.parse(text).usable(FOREIGN)
        peers = {line[1:41] for line in control.get_info("orconn-status").splitlines()}
        require(peers == {fingerprint}, f"the client also talked to {peers - {fingerprint}}")
    return "a new client got its descriptor, the consensus, certificates and microdescriptors"


def check_stock_client(network: Network) -> str:
    """A client left to itself, but for its choice of exit, uses conflux if that is on offer."""
    fingerprint = network.fingerprints[FOREIGN]
    warm_up(network, _AS_EXIT)
    with running_client(network, "stock", [f"ExitNodes ${fingerprint}"]) as node:
        network.await_directory("stock")
        control = network.control("stock")
        wanted = "GENERAL"
        if "Conflux=" in network.consensus().usable(FOREIGN).protocols:
            wanted = "CONFLUX_LINKED"
            network.wait(
                "two linked conflux legs",
                lambda: require(control.get_info("circuit-status").count(wanted) >= 2, "too few"),
            )
        control.command("SETEVENTS STREAM")
        with socks.connect(node.ports.socks, HOST, network.traffic.port) as sock:
            used = _circuit_of_stream(network, "stock", f"{HOST}:{network.traffic.port}")
            exchange(sock, _PAYLOAD, _PAYLOAD)
    require(used.relays[-1] == fingerprint, "the client used another exit")
    return f"as exit of a {used.get('PURPOSE')} circuit: {_CARRIED}"


def check_onion(network: Network) -> str:
    """Both ends avoid C tor relays, and their events show who took each role."""
    foreign = {network.fingerprints[s.name]: s.name for s in network.relays if s.foreign}
    others = ",".join(f"${fp}" for fp in network.fingerprints.values() if fp not in foreign)
    options = [
        f"ExcludeNodes {others}",
        "UseEntryGuards 0",
        "VanguardsLiteEnabled 0",
        "FetchDirInfoEarly 1",
        "Log [circ]info notice stdout",
    ]
    with (
        running_client(network, "service", options),
        running_client(network, "visitor", options) as node,
    ):
        network.await_directory("service")
        network.await_directory("visitor")
        service, visitor = network.control("service"), network.control("visitor")
        service.command("SETEVENTS HS_DESC")
        visitor.command("SETEVENTS HS_DESC CIRC CIRC_MINOR STREAM")
        reply = service.command(f"ADD_ONION NEW:ED25519-V3 Port=80,{HOST}:{network.traffic.port}")
        address = reply[0].removeprefix("ServiceID=") + ".onion"
        # Two descriptors, for two time periods, go to every HSDir.
        for _ in range(2 * len(foreign)):
            service.wait_for(
                "the service to publish", lambda e: e.starts("HS_DESC", "UPLOADED"), network.timeout
            )
        with socks.connect(node.ports.socks, address, 80) as sock:
            rendezvous = _circuit_of_stream(network, "visitor", f"{address}:80")
            exchange(sock, _PAYLOAD, _PAYLOAD)
        roles = {
            "HSDir": visitor.wait_for("a fetch", lambda e: e.starts("HS_DESC", "RECEIVED"), 10),
            "intro": visitor.wait_for("an ack", lambda e: e.get("HS_STATE") == "HSCI_DONE", 10),
            "rendezvous": rendezvous,
        }
    for role, event in roles.items():
        require(event.relays[-1] in foreign, f"a C tor relay took the {role} role")
    cast = ", ".join(f"{role} {foreign[event.relays[-1]]}" for role, event in roles.items())
    return f"{cast}: {_CARRIED}"


def check_authority(network: Network) -> str:
    identity = network.v3_identities["auth2"]
    network.wait(
        "the foreign authority's signature",
        lambda: require(identity in network.consensus().signers, "it has not signed"),
    )
    return "the C tor authorities publish a consensus that it has signed"


def client_check(command: Sequence[str]) -> Check:
    def check(network: Network) -> str:
        with running_client(network, "foreignclient", command=command) as node:
            port = network.traffic.port
            with network.wait(
                "a first stream", lambda: socks.connect(node.ports.socks, HOST, port), pause=1
            ) as sock:
                exchange(sock, _PAYLOAD, _PAYLOAD)
        return f"through its SocksPort: {_CARRIED}"

    return check


RELAY_CHECKS: dict[str, Check] = {
    "listed": check_listed,
    "guard": carries(_AS_GUARD),
    "middle": carries(_AS_MIDDLE),
    "exit": carries(_AS_EXIT),
    "resolve": check_resolve,
    "exit-policy": check_exit_policy,
    "begin-dir": check_begin_dir,
    "stock-client": check_stock_client,
    "onion": check_onion,
}


def run(network: Network, checks: dict[str, Check]) -> bool:
    """Bring `network` up, print one line for each check, and say whether all passed."""
    passed = 0
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(network)
        except Failure as error:
            for name in checks:
                print(f"FAIL {name:<13} no network: {error}")
        else:
            print(f"network up in {network.bootstrap_seconds:.1f} s", flush=True)
            passed = sum(run_one(network, name, check) for name, check in checks.items())
    print(f"{passed} passed, {len(checks) - passed} failed")
    return passed == len(checks)


def run_one(network: Network, name: str, check: Check) -> bool:
    """Print one line for the check, and say whether it passed."""
    try:
        try:
            account = check(network)
        finally:
            network.require_alive()  # A crash fails a check, and is the better explanation.
    except (Failure, OSError) as error:
        print(f"FAIL {name:<13} {error}", flush=True)
        return False
    print(f"PASS {name:<13} {account}", flush=True)
    return True


@contextlib.contextmanager
def running_client(
    network: Network, name: str, options: Sequence[str] = (), command: Sequence[str] | None = None
) -> Iterator[Node]:
    """One more client, for as long as it is needed."""
    node = network.start(NodeSpec(name, Role.CLIENT, command, options))
    try:
        yield node
    finally:
        network.stop(name)


def _circuit_of_stream(network: Network, client: str, target: str) -> Event:
    """The status line of the circuit that carries the stream just opened to `target`."""
    control = network.control(client)
    circuit_id = control.wait_for(
        "the stream to be reported",
        lambda e: e.starts("STREAM") and e.words[2] == "SUCCEEDED" and e.words[4] == target,
        network.timeout,
    ).words[3]
    for line in control.get_info("circuit-status").splitlines():
        if (status := Event(tuple(line.split()))).starts(circuit_id):
            return status
    raise Failure("the stream's circuit has closed")
