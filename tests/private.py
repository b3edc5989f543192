"""A network with ClientSGXOnly, whose relays only enclaves may know."""

import base64
import re
from collections.abc import Sequence

import enclaves
from clients import carry, client, measurement
from operating import await_log, fingerprint, log_of, running
from secrets_kept import Recording, require_kept
from tornet import Failure, Network, NodeSpec, Role, directory
from tornet.torrc import HOST
from tornet.waiting import require

PRIVATE = "ClientSGXOnly 1"
GUARD = "foreign0"
UNSEEN = ("unseen1", "unseen2")
DOCUMENTS = (
    "status-vote/current/consensus",
    "status-vote/current/consensus-microdesc.z",
    f"status-vote/current/consensus/diff/{'0' * 64}/all",
    "status-vote/current/authority",
    "status-vote/next/consensus",
    "server/all",
    "server/authority",
    "extra/all",
    f"micro/d/{'A' * 43}",
)


class PrivateNetwork(Recording, enclaves.EnclaveNetwork):
    def __init__(self, command: Sequence[str], **more) -> None:
        guard = (f"TestingDirAuthVoteGuard {GUARD}", "TestingDirAuthVoteGuardIsStrict 1")
        options = [*enclaves.OPTIONS, "RelaySGXOnly 1", PRIVATE, *guard]
        authorities = [NodeSpec(name, Role.AUTHORITY, command, options) for name in enclaves.NAMES]
        relays = [NodeSpec(name, Role.EXIT, command, [PRIVATE]) for name in UNSEEN]
        relays.append(NodeSpec(GUARD, Role.RELAY, command, [PRIVATE, f"DirPort {HOST}:7500"]))
        Network.__init__(self, relays, authorities=authorities, **more)

    def populate(self) -> None:
        for spec in [*self.authorities, *self.relays]:
            self.start(spec)
        await_log(self, "auth0", "Published a consensus of 6 relays")


def marks(network: Network, name: str) -> list[bytes]:
    """The ways in which a document or a frame could name a relay."""
    line = (network.root / name / "data" / "fingerprint-ed25519").read_text()
    identities = bytes.fromhex(fingerprint(network, name)), base64.b64decode(line.split()[1] + "=")
    port = network.nodes[name].ports.orport
    address = bytes([127, 0, 0, 1, port & 0x7F | 0x80, port >> 7])
    found = [name.encode(), address, f"{HOST}:{port}".encode()]
    for raw in identities:
        found += [raw, raw.hex().encode(), raw.hex().upper().encode(), base64.b64encode(raw)[:24]]
    return found


def check_true_client(network: Network) -> str:
    folder = network.root / "true"
    with client(network, "true", "RemoteAttestServer 1", "AttestedRelaysOnly 1") as node:
        carry(network, node)
        # Long enough to take the next consensus from its guard, and to store its state.
        await_log(network, "auth0", "Published a consensus", len(log_of(network, "auth0")))
        carry(network, node, size=1)
    files = [path for path in folder.rglob("*") if path.is_file()]
    seen = b"".join(path.read_bytes() for path in files)
    found = {name for name in network.nodes if any(mark in seen for mark in marks(network, name))}
    require(found == {*enclaves.NAMES, GUARD}, f"its host can find {found}")
    require(folder / "data" / "keys" / "guards.sealed" in files, "it has stored no guards")
    return (
        f"it works, and {len(seen)} bytes of frames and files name only its guard and authorities"
    )


def check_outsiders(network: Network) -> str:
    for port in (*(network.nodes[name].ports.dirport for name in enclaves.NAMES), 7500):
        for path in DOCUMENTS:
            try:
                raise AssertionError(
                    f"{port} serves {path}: {directory.fetch(port, f'/tor/{path}')}"
                )
            except Failure as refusal:
                require("403" in str(refusal), f"{path}: {refusal}")

    with running(network, NodeSpec("tor", Role.CLIENT, options=["Log info stdout"])):
        await_log(network, "tor", "Only attested enclaves may know")
    require(not list((network.root / "tor" / "data").glob("*consensus")), "C tor has a consensus")

    small = ["RemoteAttestServer 1", "EnclaveSize small"]
    outsiders = {
        "shy": ([], "403 Only attested enclaves"),
        "modified": ([*small, f"TrustedMeasurement {measurement()}"], "403 Not attested: the meas"),
        "wary": (small, "it is not attested: the measurement"),
    }
    for name, (options, refusal) in outsiders.items():
        with client(network, name, *options, "Log info stdout", awaits=refusal):
            log = log_of(network, name)
            require(not re.search("Verified a .* consensus", log), f"{name} has a consensus")
            require(options or "quote" not in log, f"{name} has got a quote")
    return "403 on each DirPort; C tor, a modified image and a client with no proof get nothing"


def check_documents(network: PrivateNetwork) -> str:
    hosts = [network.hosts[name] for name in (*enclaves.NAMES, GUARD)]
    for what, mark in {
        "a vote": rb"vote-status vote\nconsensus-methods \d",
        "a consensus": rb"vote-status consensus\nconsensus-method \d",
        "another relay's entry": rb"r unseen\d [\w+/]{27} ",
    }.items():
        size = require_kept(hosts, what, lambda seen, mark=mark: bool(re.search(mark, seen)))
    return f"no vote, consensus or other relay's entry is in {size >> 20} MiB that the hosts saw"


CHECKS = {
    "kept-votes": check_documents,
    "private-client": check_true_client,
    "outsiders": check_outsiders,
}
