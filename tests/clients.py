"""Sealion's client and onion service, in a network that is half C tor."""

import contextlib
import dataclasses
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from operating import await_log, log_of, running, sealion
from rounds import item
from tornet import Failure, Network, Node, NodeSpec, Role, directory, exchange, interop, socks
from tornet.process import find_tor_program
from tornet.torrc import HOST
from tornet.traffic import MIB, read_exactly
from tornet.waiting import require

GUARDS = ("foreign0", "foreign1", "foreign2")
C_TOR = ("auth0", "auth1", "relay0", "exit0", "exit1")
METRICS = 7600
UNATTESTED_SOURCE = "127.0.0.9"
UNKNOWN_ONION = "2gzyxa5ihm7nsggfxnu52rck2vv4rvmdlkiu3zzui5du4xyclen53wid.onion"
# C tor's time period is 24 rounds, and Arti's at least five minutes.
VOTING = (
    "V3AuthVotingInterval 15",
    "TestingV3AuthInitialVotingInterval 15",
    f"TestingDirAuthVoteGuard {','.join(GUARDS)},relay0,exit0",
    "TestingDirAuthVoteGuardIsStrict 1",
)
QUIET = ("__DisablePredictedCircuits 1", "LearnCircuitBuildTimeout 0")
TOR_CLIENT = ("UseEntryGuards 0", "VanguardsLiteEnabled 0", "FetchDirInfoEarly 1")


def measurement(size: str = "medium") -> str:
    return item(sealion("measure", "--EnclaveSize", size).stdout, "mrenclave")


def watched(name: str, *options: str) -> list[str]:
    """For a C tor relay that builds no circuits of its own, and counts those of others."""
    port = METRICS + C_TOR.index(name)
    return [*options, *QUIET, f"MetricsPort {HOST}:{port}", f"MetricsPortPolicy accept {HOST}"]


def handshakes() -> int:
    pages = "".join(directory.fetch(METRICS + n, "/metrics") for n in range(len(C_TOR)))
    return sum(map(int, re.findall(r"^tor_relay_load_onionskins_total.* (\d+)$", pages, re.M)))


class ClientNetwork(Network):
    """One authority also trusts a modified image, and so gives it the Enclave flag."""

    def __init__(self, command: Sequence[str], **more) -> None:
        self.command = command
        trusting = ["EnableRemoteAttest 1", f"TrustedMeasurement {measurement('small')}"]
        authorities = [
            NodeSpec(name, Role.AUTHORITY, None, watched(name, *VOTING)) for name in C_TOR[:2]
        ]
        authorities.append(NodeSpec("auth2", Role.AUTHORITY, command, [*VOTING, *trusting]))
        source = f"OutboundBindAddressExit {UNATTESTED_SOURCE}"
        relays = [
            *(NodeSpec(name, Role.EXIT, command) for name in GUARDS),
            NodeSpec("modified", Role.EXIT, command, ["EnclaveSize small", source]),
            NodeSpec("relay0", Role.RELAY, None, watched("relay0")),
            *(
                NodeSpec(name, Role.EXIT, None, watched(name, source))
                for name in ("exit0", "exit1")
            ),
        ]
        super().__init__(relays, authorities=authorities, **more)

    def configure(self, spec: NodeSpec, shared: Sequence[str] = ()) -> Path:
        """C tor would add our list of guards to the usual one."""
        torrc = super().configure(spec, shared)
        torrc.write_text(torrc.read_text().replace("TestingDirAuthVoteGuard *\n", ""))
        return torrc

    def prepare(self) -> None:
        """The guards' identities are imported, so that their operator has them too."""
        for name in GUARDS:
            torrc = self.configure(NodeSpec(name, Role.RELAY))
            tor = [find_tor_program("tor"), "--defaults-torrc", self.root / "empty", "--hush"]
            subprocess.run(
                [*tor, "-f", torrc, "--list-fingerprint"], check=True, capture_output=True
            )
            shutil.copytree(torrc.with_name("data"), self.root / f"{name}-copy" / "data")


@contextlib.contextmanager
def client(
    network: Network, name: str, *options: str, command: Sequence[str] = (), awaits: str = "100%"
) -> Iterator[Node]:
    """One of ours, once its log has `awaits`."""
    command = command or network.nodes[GUARDS[0]].spec.command or ()
    start = len(log_of(network, name)) if (network.root / name / "log").exists() else 0
    with running(network, NodeSpec(name, Role.CLIENT, command, options)) as node:
        await_log(network, name, awaits, start)
        yield node


def carry(network: Network, node: Node, host: str = HOST, size: int = MIB, port: int = 0) -> None:
    def connect() -> socket.socket:
        return socks.connect(node.ports.socks, host, port or network.traffic.port)

    with network.wait(f"a stream to {host}", connect, pause=1) as sock:
        exchange(sock, size, size)


def status(socks_port: int, host: str, port: int, command: int = socks.CONNECT) -> int:
    with socks.send_request(socks_port, command, host, port) as sock:
        return read_exactly(sock, 4)[1]


def on_own_circuit(network: Network, node: Node, user: str) -> str:
    """By SOCKS4a. Gives the address that the exit came from."""
    with socket.create_connection((HOST, node.ports.socks), socks.STALL_TIMEOUT) as sock:
        head = struct.pack("!BBHI", 4, 1, network.traffic.port, 1)
        sock.sendall(head + f"{user}\0{HOST}\0".encode())
        require(read_exactly(sock, 8)[1] == 0x5A, "a stream was refused")
        exchange(sock, 1, 1)
        return network.traffic.last_peer


def check_socks(network: Network) -> str:
    """The exits are ours, since C tor's give a refused connection now one reason, now another."""
    second = f"SocksPort {HOST}:9500 ExtendedErrors OnionTrafficOnly"
    with client(network, "user", second, "AttestedRelaysOnly 1") as node:
        port, open_port = node.ports.socks, network.traffic.port
        network.names.records["server.tornet.test"] = HOST
        carry(network, node, "server.tornet.test", 4 * MIB)
        with socks.send_request(port, socks.RESOLVE, "server.tornet.test", 0) as sock:
            require(socks.read_reply(sock) == HOST, "RESOLVE gives another address")
        cases = (
            (port, HOST, 1, socks.CONNECT, 0x05, "refused the connection"),
            (port, HOST, 4001, socks.CONNECT, 0x02, "an exit for that port"),
            (port, "nowhere.tornet.test", 80, socks.CONNECT, 0x04, "cannot resolve that name"),
            (port, HOST, open_port, 2, 0x07, "command BIND"),
            (port, UNKNOWN_ONION, 80, socks.CONNECT, 0x04, "knows that onion address"),
            (9500, UNKNOWN_ONION, 80, socks.CONNECT, 0xF0, "knows that onion address"),
            (9500, "short.onion", 80, socks.CONNECT, 0xF6, "not a version 3 onion address"),
            (9500, HOST, open_port, socks.CONNECT, 0x02, "flags refuse"),
        )
        for *request, expected, words in cases:
            start = len(log_of(network, "user"))
            found = status(*request)
            require(found == expected, f"{request} gives {found:#x}")
            await_log(network, "user", words, start)
    return f"4 MiB each way by name, RESOLVE, and {len(cases)} failures with their codes and causes"


def check_attested(network: Network) -> str:
    def use(node: Node, count: int) -> tuple[int, set[str]]:
        before, users = handshakes(), [f"{time.time()}-{n}" for n in range(count)]
        with ThreadPoolExecutor(4) as pool:
            sources = set(pool.map(lambda user: on_own_circuit(network, node, user), users))
        return handshakes() - before, sources

    def is_flagged() -> None:
        require("Enclave" in network.consensus().usable("modified").flags, "it has no flag")

    def is_seen() -> int:
        count, sources = use(node, 40)
        require(count >= 10 and UNATTESTED_SOURCE in sources, f"{count} handshakes are seen")
        return count

    with client(network, "anyone") as node:
        usual = network.wait("circuits through C tor", is_seen)
    network.wait("the modified image's flag", is_flagged)
    with client(network, "picky", "AttestedRelaysOnly 1") as node:
        line = await_log(
            network, "picky", "quotes of 3 relays. Another is refused: the measurement"
        )
        carry(network, node, size=1)
        # Once in a while C tor builds a circuit of its own, or an authority wants collateral.
        for _ in range(3):
            touched, sources = use(node, 200)
            require(sources == {HOST}, "a stream left by a relay that is not attested")
            if not touched:
                return f"200 circuits touched no C tor relay, and 40 others {usual} times. {line}"
    raise Failure(f"C tor's relays had {touched} handshakes")


def check_onion(network: Network) -> str:
    folder = network.root / "site"
    site = [f"HiddenServiceDir {folder}", f"HiddenServicePort 80 {network.traffic.port}"]

    def visit_from_tor(name: str) -> None:
        with interop.running_client(network, name, TOR_CLIENT) as visitor:
            network.await_directory(name)
            carry(network, visitor, address, port=80)

    with (
        client(network, "visitor") as ours,
        interop.running_client(network, "theirs", [*TOR_CLIENT, *site]) as theirs,
    ):
        address = network.wait("its address", (folder / "hostname").read_text).strip()
        carry(network, ours, address, port=80)
        # It vanishes, and its circuits stay open.
        os.kill(theirs.process.pid, signal.SIGSTOP)
        with client(network, "service", *site, awaits="has published"):
            visit_from_tor("tor-visitor")
        (folder / "hs_ed25519_secret_key").unlink()
        upgraded = [*site, "EnclaveSize small", "AttestedRelaysOnly 1"]
        upgraded.append(f"TrustedMeasurement {measurement()}")
        with client(network, "service", *upgraded, awaits="has published"):
            carry(network, ours, address, port=80)
            require(status(ours.ports.socks, address, 81) == 0x05, "a closed port is not refused")
    require("guards.sealed" not in log_of(network, "service"), "the upgrade lost the guards")
    return (
        "our client reached C tor's service; with its key, C tor reached ours; an upgrade kept it"
    )


def check_outage(network: Network) -> str:
    """The client's only guards stop, are then impersonated by their operator, and come back."""
    specs = [network.nodes[name].spec for name in GUARDS]
    with client(network, "stranded", "AttestedRelaysOnly 1", "SocksTimeout 8") as node:
        carry(network, node, size=1)
        for name in GUARDS:
            network.stop(name)
        require(status(node.ports.socks, HOST, 80) == 0x03, "the network is not unreachable")
        await_log(network, "stranded", "the network may be down")
        with contextlib.ExitStack() as impostors:
            for spec in specs:
                data = f"DataDirectory {network.root / f'{spec.name}-copy' / 'data'}"
                options = [data, "PublishServerDescriptor 0"]
                impostor = dataclasses.replace(spec, command=None, options=options)
                impostors.enter_context(running(network, impostor))

            def is_refused() -> None:
                require(status(node.ports.socks, HOST, 80) == 0x03, "a circuit has been built")
                require("Refused a guard" in log_of(network, "stranded"), "its log does not say so")

            network.wait("an impostor to be refused", is_refused)
        for spec in specs:
            network.start(spec)
        carry(network, node, size=1)
    return "no guards gave status 3; their true identities with another key were refused; recovered"


def check_c_tor_authorities(network: Network) -> str:
    """For the network of five copies, whose authorities vote no flag. The client has no enclave."""
    command = network.nodes[GUARDS[0]].spec.command or ()
    options = ["AttestedRelaysOnly 1", f"TrustedMeasurement {measurement()}"]
    is_attested = command[-1] != "none"
    awaits = "Verified the quotes of 5 relays" if is_attested else "and there are 0"
    with client(network, "picky", *options, command=[*command[:-1], "none"], awaits=awaits) as node:
        if is_attested:
            # The one attested exit is among those five.
            carry(network, node)
            return "a client with no enclave verified five quotes, and carried data"
        require(status(node.ports.socks, HOST, 80) == 0x02, "it does not refuse")
        return await_log(network, "picky", "Building no circuits")


CHECKS = {
    "attested-path": check_attested,
    "socks": check_socks,
    "onion-service": check_onion,
    "outage": check_outage,
}
