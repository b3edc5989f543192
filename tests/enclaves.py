"""Three attested Sealion authorities, alone with C tor's relays and clients."""

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path

import rounds
from operating import await_log, log_of, reload, sealion
from rounds import get, good_round, item
from tornet import Failure, Network, NodeSpec, Role, exchange, interop, socks
from tornet.interop import FOREIGN
from tornet.torrc import HOST
from tornet.traffic import MIB
from tornet.waiting import require

NAMES = ("auth0", "auth1", "auth2")
OPTIONS = ("EnableRemoteAttest 1", "AuthoritySGXOnly 1", "AuthDirEnclaveBandwidthCap 1 KB")


def _succeeds(*arguments: str | Path) -> str:
    done = sealion(*arguments)
    require(done.returncode == 0, f"{shlex.join(map(str, arguments))}: {done.stdout}")
    return done.stdout


class EnclaveNetwork(Network):
    """The voting keys are born in the enclaves, and certified by `tor-gencert`'s identities."""

    def __init__(self, command: Sequence[str], **more) -> None:
        authorities = [NodeSpec(name, Role.AUTHORITY, command, OPTIONS) for name in NAMES]
        relays = [*interop.relays_for(command, []), NodeSpec("relay1", Role.RELAY)]
        super().__init__(relays, authorities=authorities, **more)

    def prepare(self) -> None:
        for spec in self.authorities:
            (self.root / spec.name / "data" / "keys" / "authority_signing_key").unlink()
            self.certify(spec)

    def certify(self, spec: NodeSpec, *more: str) -> None:
        torrc, keys = self.configure(spec), self.root / spec.name / "data" / "keys"
        _succeeds(*(spec.command or ())[1:], "-f", torrc, "--request-certificate")
        files = (keys / f"authority_{name}" for name in ("identity_key", "request", "certificate"))
        _succeeds("certify", *files, "--no-passphrase", *more)


def check_network(network: Network) -> str:
    def is_attested() -> None:
        found = rounds.next_round(network, NAMES)
        flagged = {name for name, one in found.parsed.relays.items() if "Enclave" in one.flags}
        require(flagged == {FOREIGN, *NAMES}, f"{flagged} have the Enclave flag")
        weights = {name: item(entry, "w") for name, entry in rounds.entries(found.full).items()}
        believed = [name for name, weight in weights.items() if "Unmeasured" not in weight]
        require(believed == [FOREIGN], f"the weights are {weights}")
        require(found.parsed.relays[FOREIGN].weight <= 1, "its own count is not capped")

    network.wait("a round with every quote", is_attested, pause=0)
    interop.carries(("relay0", "relay1", "exit0"))(network)
    try:
        raise AssertionError(get(network, "auth0", "status-vote/current/authority"))
    except Failure as refusal:
        require("403" in str(refusal), str(refusal))
    return "C tor's client and relays carry data; enclaves have their flag; no vote is served"


def check_onion(network: Network) -> str:
    options = ["UseEntryGuards 0", "VanguardsLiteEnabled 0", "FetchDirInfoEarly 1"]
    with (
        interop.running_client(network, "service", options),
        interop.running_client(network, "visitor", options) as visitor,
    ):
        network.await_directory("service")
        network.await_directory("visitor")
        service = network.control("service")
        service.command("SETEVENTS HS_DESC")
        reply = service.command(f"ADD_ONION NEW:ED25519-V3 Port=80,{HOST}:{network.traffic.port}")
        address = reply[0].removeprefix("ServiceID=") + ".onion"
        for _ in range(2 * len(network.fingerprints)):
            service.wait_for(
                "an upload", lambda e: e.starts("HS_DESC", "UPLOADED"), network.timeout
            )
        with network.wait(
            "the service", lambda: socks.connect(visitor.ports.socks, address, 80), pause=1
        ) as sock:
            exchange(sock, MIB, MIB)
    return "1 MiB each way between a C tor client and a C tor onion service"


def check_rotation(network: EnclaveNetwork) -> str:
    name = NAMES[1]
    old, start = get(network, name, "keys/authority"), len(log_of(network, name))
    network.certify(network.nodes[name].spec, "--months", "1")
    reload(network, name, [])
    warning = await_log(network, name, "certificate ends in", start)

    def is_in_use() -> None:
        rounds.next_round(network, NAMES)
        new = get(network, name, "keys/authority")
        require(new != old and new in get(network, "auth0", "keys/all"), "the old key is in use")

    network.wait("a round under the new key", is_in_use, pause=0)
    return f"a reload took the next key, and the others attested it. {warning.partition('.')[0]}"


def check_modified(network: EnclaveNetwork) -> str:
    """Another EnclaveSize is another image."""
    *true, name = NAMES
    spec, start = network.nodes[name].spec, len(log_of(network, true[0]))
    network.stop(name)
    good_round(network, true)
    interop.carries(("relay0", "relay1", "exit0"))(network)

    # It trusts the true image, and so does send its vote.
    trusted = f"TrustedMeasurement {item(_succeeds('measure'), 'mrenclave')}"
    spec = dataclasses.replace(spec, options=[*OPTIONS, "EnclaveSize small", trusted])
    network.certify(spec)
    network.start(spec)
    refusal = (
        f"Refused a vote in the name of {name}: the authority is not attested: the measurement"
    )
    warning = await_log(network, true[0], refusal, start)
    found = good_round(network, true)
    require(network.v3_identities[name] not in found.full, "its vote has been counted")
    return f"two went on without the third, and then without its modified image. {warning}"


CHECKS = {
    "enclaves": check_network,
    "enclave-onion": check_onion,
    "voting-key": check_rotation,
    "modified": check_modified,
}
