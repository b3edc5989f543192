"""Searches of all that the host of each role is shown, for what it must not learn.

Each search is also run on the emulated enclave's memory, where it has to find its secret.
"""

import base64
import contextlib
import dataclasses
import random
import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import enclaves
import host_view
import raw
from host_view import Host, holds
from operating import await_descriptor
from rounds import get, item
from tornet import Network, NodeSpec, Role, exchange, interop
from tornet.interop import FOREIGN
from tornet.torrc import HOST
from tornet.waiting import require

MIDDLE, SERVICE = "middle", "service0"


class Recording(Network):
    """Each of our nodes has a host that keeps everything."""

    def start(self, spec: NodeSpec, shared: Sequence[str] = ()):
        if spec.foreign:
            options = host_view.recorded(len(self.nodes), self.root / spec.name)
            spec = dataclasses.replace(spec, options=[*spec.options, *options])
        node = super().start(spec, shared)
        if spec.foreign:
            self.hosts = {**getattr(self, "hosts", {}), spec.name: Host(self, spec.name)}
        return node


class RecordedNetwork(Recording, enclaves.EnclaveNetwork):
    def __init__(self, command: Sequence[str], **more) -> None:
        super().__init__(command, hsdirs=[FOREIGN, MIDDLE, *enclaves.NAMES], **more)
        self.command = command
        self.relays.append(NodeSpec(MIDDLE, Role.RELAY, command))


def require_kept(
    hosts: Iterable[Host], what: str, finds: Callable[[bytes], bool], plant=None
) -> int:
    """Gives the bytes that were searched. `plant` is for what other traffic soon overwrites."""
    hosts = list(hosts)

    def is_in_memory(host: Host) -> bool:
        if plant:
            plant()
        return finds(host.memory())

    looks = hosts * (4 if plant else 1)
    require(any(map(is_in_memory, looks)), f"the search misses {what} in memory")
    views = [host.sees() for host in hosts]
    require(not any(map(finds, views)), f"a host has seen {what}")
    return sum(map(len, views))


def planted_cells(circuit: raw.Circuit) -> list[bytes]:
    """Parts of some cells, as they come to the second hop and as they leave it."""
    sent = [circuit.send(raw.DROP, 0, secrets.token_bytes(498)) for _ in range(40)]
    circuit.send(raw.RESOLVE, 1, b"127.0.0.1\0")
    circuit.receive()
    return [stages[hop][100:124] for stages in sent[-10:] for hop in (1, 2)]


def planted_ids(link: raw.Link) -> Callable[[bytes], bool]:
    """Opens circuits, and gives a search for their ids. Four bytes alone can match by chance."""
    ids = []
    for _ in range(8):
        link.last_id = random.randrange(1 << 31, (1 << 32) - 2)
        ids.append(raw.Circuit(link).id)

    def spellings(number: int) -> list[bytes]:
        varint = bytes(number >> 7 * at & 0x7F | (0x80 if at < 4 else 0) for at in range(5))
        texts = (f"{number:{form}}".encode() for form in "dxX")
        return [number.to_bytes(4), number.to_bytes(4, "little"), varint, *texts]

    return lambda seen: sum(any(form in seen for form in spellings(each)) for each in ids) > 4


@contextlib.contextmanager
def planted_descriptor(network: Network) -> Iterator[tuple[str, list[bytes]]]:
    """A C tor onion service's address and parts of its descriptor, which `visitor` has fetched."""
    options = ["UseEntryGuards 0", "VanguardsLiteEnabled 0", "FetchDirInfoEarly 1"]
    service, visitor = "service", "visitor"
    with interop.running_client(network, visitor, options):
        with interop.running_client(network, service, options):
            network.await_directory(service)
            network.await_directory(visitor)
            reply = network.control(service).command("ADD_ONION NEW:ED25519-V3 Port=80")
            address = reply[0].removeprefix("ServiceID=")

            def fetch() -> str:
                for hsdir in network.fingerprints.values():
                    network.control(visitor).command(f"HSFETCH {address} SERVER={hsdir}")
                time.sleep(1)
                return network.control(visitor).get_info(f"hs/client/desc/id/{address}")

            lines = re.findall(r"^\S{64}$", network.wait("the descriptor", fetch), re.M)
        yield address, [base64.b64decode(line) for line in lines[10:13]]


def check_cells(network: RecordedNetwork) -> str:
    hops = (raw.Relay.listed(network, name) for name in (MIDDLE, FOREIGN))
    with raw.Link(network.nodes["relay0"].ports.orport) as link:
        own, cells = raw.Circuit(link, *hops), []
        size = require_kept(
            network.hosts.values(),
            "a cell",
            lambda seen: holds(seen, cells),
            lambda: cells.extend(planted_cells(own)),
        )
    with (
        network.client.circuit(("relay0", MIDDLE, FOREIGN)) as circuit,
        network.client.stream(circuit, HOST, network.traffic.port) as stream,
    ):
        exchange(stream, 7777, 8888)
    request = (7777).to_bytes(8) + (8888).to_bytes(8)
    told = {name for name, host in network.hosts.items() if request in host.sees()}
    require(told == {FOREIGN}, f"an exit stream's bytes were seen at {told}")
    return f"none in {size >> 20} MiB; only the exit's host sees a stream's bytes"


def check_circuit_ids(network: RecordedNetwork) -> str:
    for name in (MIDDLE, FOREIGN, "auth0"):
        with raw.Link(network.nodes[name].ports.orport) as link:
            require_kept([network.hosts[name]], f"{name}'s circuit ids", planted_ids(link))
    return "none at a guard, an exit or an authority"


def check_descriptors(network: RecordedNetwork) -> str:
    with planted_descriptor(network) as (_, parts):
        require_kept(network.hosts.values(), "an onion descriptor", lambda seen: holds(seen, parts))
    return "no HSDir's host has any part of one"


def signing_key(descriptor: str) -> bytes:
    return base64.b64decode(re.findall(r"-----BEGIN ED25519 CERT-----([^-]+)", descriptor)[0])[7:39]


def relay_keys(descriptor: str, memory: bytes) -> dict[str, bytes | None]:
    def key(keyword: str) -> bytes:
        return base64.b64decode(item(descriptor, keyword) + "=")

    return {
        "ntor key": host_view.x25519_secret(memory, key("ntor-onion-key")),
        "signing key": host_view.ed25519_seed(memory, signing_key(descriptor)),
        "master key": host_view.ed25519_scalar(memory, key("master-key-ed25519")),
        "RSA identity": host_view.rsa_prime(
            memory, host_view.rsa_modulus(descriptor, "signing-key")
        ),
    }


def check_keys(network: RecordedNetwork) -> str:
    folder = network.root / SERVICE / "onion"
    options = [f"HiddenServiceDir {folder}", "HiddenServicePort 80"]
    network.start(NodeSpec(SERVICE, Role.CLIENT, network.command, options))
    address = network.wait("the service's address", (folder / "hostname").read_text)
    voting = host_view.rsa_modulus(get(network, "auth0", "keys/authority"), "dir-signing-key")
    memories = {name: network.hosts[name].memory() for name in (FOREIGN, "auth0", SERVICE)}
    keys = {
        **relay_keys(await_descriptor(network, FOREIGN), memories[FOREIGN]),
        "voting key": host_view.rsa_prime(memories["auth0"], voting),
        "service's key": host_view.ed25519_scalar(
            memories[SERVICE], base64.b32decode(address[:56].upper())[:32]
        ),
    }
    seen = b"".join(host.sees() for host in network.hosts.values())
    network.stop(SERVICE)
    del network.hosts[SERVICE]
    for name, key in keys.items():
        require(key, f"the search misses the {name} in memory")
        # Clamping and reduction change a scalar's ends.
        require(not holds(seen, [(key or b"")[1:31]]), f"a host has seen the {name}")
    return f"no host has seen the {', '.join(keys)}"


CHECKS = {
    "kept-cells": check_cells,
    "kept-ids": check_circuit_ids,
    "kept-onions": check_descriptors,
    "kept-keys": check_keys,
}
