"""A relay's quote in a network of C tor, and what `verify-relay` makes of it."""

import http.server
import json
import re
import subprocess
import urllib.parse
from datetime import UTC, datetime, timedelta
from typing import ClassVar

from operating import await_descriptor, await_log, log_of, reload, running, sealion
from tornet import Network, NodeSpec, Role, interop
from tornet.interop import FOREIGN
from tornet.torrc import HOST
from tornet.waiting import require

PCCS_PORT = 5800


def _verify(network: Network, name: str, *flags: str) -> subprocess.CompletedProcess[str]:
    return sealion("verify-relay", f"{HOST}:{network.nodes[name].ports.orport}", *flags)


def _await_accepted(network: Network, name: str) -> str:
    def accepted() -> str:
        done = _verify(network, name, "--test-network")
        require(done.returncode == 0, done.stdout)
        return done.stdout.splitlines()[-1]

    return network.wait(f"{name}'s quote to be accepted", accepted, pause=1)


def _in_days(days: float) -> str:
    return (datetime.now(UTC) + timedelta(days)).isoformat()


def _ntor_key(descriptor: str) -> str:
    return re.findall(r"^ntor-onion-key (.*)$", descriptor, re.MULTILINE)[0]


def check_quote(network: Network) -> str:
    verdict = _await_accepted(network, FOREIGN)
    copy = network.root / "descriptor"
    copy.write_text(await_descriptor(network, FOREIGN, "BEGIN SGX QUOTE"))
    found = json.loads(sealion("verify-relay", copy, "--test-network", "--json").stdout)
    require(found["accepted"], f"the authority's copy: {found}")
    require(found["fingerprint"] == network.fingerprints[FOREIGN], f"it is of another: {found}")
    require(found["measurement"] in sealion("measure").stdout, f"another image: {found}")
    for name, flags, reason in (
        (FOREIGN, ["--test-network", "--measurement", "0" * 64], "is not a trusted one"),
        (FOREIGN, [], "under the test root"),
        (FOREIGN, ["--test-network", "--at", _in_days(4)], "the quote is stale"),
        ("relay0", ["--test-network"], "has no quote"),
    ):
        done = _verify(network, name, *flags)
        require(done.returncode == 1 and reason in done.stdout, f"{flags}: {done.stdout}")
    return f"from its ORPort and from C tor's copy, {verdict}; four refusals, each with its reason"


class Pccs(http.server.BaseHTTPRequestHandler):
    """Serves the emulator's collateral, or 503 while there is none."""

    collateral: ClassVar[dict[str, str]] = {}

    @classmethod
    def issue(cls, days: float) -> None:
        cls.collateral = json.loads(sealion("test-collateral", "--at", _in_days(days)).stdout)

    def do_GET(self) -> None:
        parts = self.collateral
        if not parts:
            self.send_error(503)
            return
        part, field, header = {
            "tcb": ("tcb_info", "tcbInfo", "TCB-Info"),
            "qe/identity": ("qe_identity", "enclaveIdentity", "SGX-Enclave-Identity"),
            "pckcrl": ("pck_crl", "", "SGX-PCK-CRL"),
            "rootcacrl": ("root_ca_crl", "", ""),
        }[self.path.removeprefix("/sgx/certification/v4/").partition("?")[0]]
        body = parts[part]
        if field:
            body = f'{{"{field}":{body},"signature":"{parts[part + "_signature"]}"}}'
        self.send_response(200)
        if header:
            chain = urllib.parse.quote(parts[part + "_issuer_chain"])
            self.send_header(f"{header}-Issuer-Chain", chain)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        pass


def check_collateral(network: Network) -> str:
    Pccs.issue(-40)
    network.serve(http.server.HTTPServer((HOST, PCCS_PORT), Pccs))
    command = network.nodes[FOREIGN].spec.command
    spec = NodeSpec("lapsed", Role.RELAY, command, [f"PCCS http://{HOST}:{PCCS_PORT}"])
    with running(network, spec):
        warning = await_log(network, "lapsed", "claiming nothing")
        require("expired" in warning, warning)
        descriptor = await_descriptor(network, "lapsed")
        require("x-sgx-" not in descriptor, "it claims something")
        network.admit("lapsed")
        interop.carries(("relay0", "lapsed", "exit0"))(network)
        Pccs.issue(0)
        _await_accepted(network, "lapsed")
        await_descriptor(network, "lapsed", "BEGIN SGX QUOTE")
    Pccs.collateral = {}
    with running(network, spec):
        await_log(network, "lapsed", "Using the collateral in")
        _await_accepted(network, "lapsed")
    del network.fingerprints["lapsed"]
    return f"it relayed, recovered unaided, and outlasted the PCCS. It said: {warning}"


def check_upgrade(network: Network) -> str:
    """Another EnclaveSize is another image."""
    old = _ntor_key(await_descriptor(network, FOREIGN, "BEGIN SGX QUOTE"))
    reload(network, FOREIGN, ["PrepareUpgrade 1"])

    def moved_from(key: str, text: str = "") -> str:
        descriptor = await_descriptor(network, FOREIGN, text)
        require(_ntor_key(descriptor) != key, "the authority has the old key")
        return descriptor

    interim = network.wait("an interim key", lambda: moved_from(old))
    require("x-sgx-" not in interim, "a quote vouches for the interim key")
    key = _ntor_key(interim)

    def client_has(key: str) -> None:
        known = network.control("client").get_info(f"md/id/{network.fingerprints[FOREIGN]}")
        require(key in known, "it has another")

    network.wait("the client to have that key", lambda: client_has(key))

    # The new image publishes nothing at first, so the client cannot learn its key.
    spec, start = network.nodes[FOREIGN].spec, len(log_of(network, FOREIGN))
    network.stop(FOREIGN)
    options = ["EnclaveSize small", "PublishServerDescriptor 0"]
    network.start(NodeSpec(FOREIGN, spec.role, spec.command, options))
    await_log(network, FOREIGN, "Making new working keys", start)
    interop.carries(("relay0", FOREIGN, "exit0"))(network)
    client_has(key)
    _await_accepted(network, FOREIGN)

    torrc = network.root / FOREIGN / "torrc"
    torrc.write_text(torrc.read_text().replace(options[1], ""))
    reload(network, FOREIGN, [])
    new = network.wait("a new key", lambda: moved_from(key, "SGX QUOTE"))
    require(_ntor_key(new) != old, "it has the first key")
    return "a new image took a client's circuits under the interim key, and has a quote for its own"


CHECKS: dict[str, interop.Check] = {
    "quote": check_quote,
    "collateral": check_collateral,
    "upgrade": check_upgrade,
}
