"""Protocols that tornet's own checks do not show, with C tor as the other end."""

import re
import subprocess
from dataclasses import replace

import raw
from operating import await_descriptor, await_log, log_of, reload, running
from tornet import Network, NodeSpec, Role, directory, interop
from tornet.interop import FOREIGN
from tornet.process import find_tor_program
from tornet.torrc import HOST
from tornet.waiting import require

# Link 3 has two-byte circuit ids, and no client or relay that the network accepts needs it.
OBSOLETE = {"Link=3"}


def _versions(line: str) -> set[str]:
    found = set()
    for name, ranges in (entry.split("=") for entry in line.split()):
        for low, _, high in (part.partition("-") for part in ranges.split(",")):
            found |= {f"{name}={n}" for n in range(int(low), int(high or low) + 1)}
    return found


def check_proto_line(network: Network) -> str:
    ours, theirs = (network.consensus().usable(name).protocols for name in (FOREIGN, "relay0"))
    missing = _versions(theirs) - _versions(ours) - OBSOLETE
    require(not missing, f"C tor also has {sorted(missing)}")
    return ours


def check_circuit_padding(network: Network) -> str:
    """The client in the onion check has only Sealion relays to ask for padding."""
    if not (network.root / "visitor").exists():
        interop.check_onion(network)
    log = log_of(network, "visitor")
    cells = log.count("Got padding cell on origin circuit")
    require(cells > 0, "C tor got no padding")
    complaints = re.findall(r".*\[warn\].*padding.*", log, re.IGNORECASE)
    require(not complaints, f"C tor says {complaints}")
    return f"C tor started the machines for onion circuits, and took {cells} cells of padding"


def check_link_padding(network: Network) -> str:
    with raw.Link(network.nodes[FOREIGN].ports.orport) as link:
        raw.Circuit(link, raw.Relay.listed(network, "relay0"))
        require(link.receive()[:2] == (0, raw.PADDING), "the next cell was not padding")
    return "a client's silent channel got PADDING"


def check_diffs(network: Network) -> str:
    bridge = f"{HOST}:{network.nodes[FOREIGN].ports.orport} {network.fingerprints[FOREIGN]}"
    options = ["UseBridges 1", f"Bridge {bridge}", "FetchDirInfoEarly 1", "Log [dir]info stdout"]
    with interop.running_client(network, "follower", options):
        return "C tor says: " + await_log(network, "follower", "Applied consensus diff")[:70]


def check_family(network: Network) -> str:
    keys = network.root / FOREIGN / "data" / "keys"
    keygen = [find_tor_program("tor"), "--keygen-family", "ours"]
    made = subprocess.run(keygen, cwd=keys, capture_output=True, text=True, timeout=60)
    require(made.returncode == 0, f"C tor made no family key: {made.stdout[-200:]}")
    family_id = (keys / "ours.public_family_id").read_text().strip()
    member = network.fingerprints["relay0"]
    reload(network, FOREIGN, [f"FamilyId {family_id}", f"MyFamily {member}"])
    await_descriptor(network, FOREIGN, "family-cert")

    def microdescriptor() -> None:
        text = network.control("client").get_info(f"md/id/{network.fingerprints[FOREIGN]}")
        require(f"family-ids ed25519:{family_id}" in text and f"${member}" in text, "not yet")

    network.wait("the family in the microdescriptor", microdescriptor)
    return "after a reload, the authorities verified the certificate and a client has the family"


def check_ipv6_links(network: Network) -> str:
    """Both relays are new and unpublished, so no channel over IPv4 can stand in."""
    sealion = network.nodes[FOREIGN].spec.command
    for first, name, command, port in (
        (FOREIGN, "six", None, 5600),
        ("relay0", "dual", sealion, 5601),
    ):
        options = [
            f"ORPort [::1]:{port}",
            f"DirPort {HOST}:{port + 10}",
            "PublishServerDescriptor 0",
        ]
        with running(network, NodeSpec(name, Role.RELAY, command, options)):
            descriptor = network.wait(
                f"{name}'s descriptor",
                lambda port=port: directory.fetch(port + 10, "/tor/server/authority"),
            )
            require(f"or-address [::1]:{port}" in descriptor, f"{name} has no or-address line")
            with raw.Link(network.nodes[first].ports.orport) as link:
                raw.Circuit(link, replace(raw.Relay.parse(descriptor), address="::1", port=port))
    return "extended over IPv6 from Sealion to C tor, and from C tor to Sealion"


CHECKS: dict[str, interop.Check] = {
    "proto-line": check_proto_line,
    "circuit-padding": check_circuit_padding,
    "link-padding": check_link_padding,
    "diffs": check_diffs,
}
