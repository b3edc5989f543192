"""Sealion's authorities and C tor's in one network, with opinions of their own."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import rounds
from operating import await_log, fingerprint, log_of, reload, running, sealion
from rounds import entries, get, good_round, item
from tornet import Failure, Network, NodeSpec, Role, directory, interop
from tornet.interop import FOREIGN
from tornet.waiting import require

NAMES = ("auth0", "auth1", "auth2")
OURS = NAMES[2]
# No two authorities agree on everything.
OPINIONS = (
    ("ConsensusParams a=1 cbtmin=10 solo=1", "AuthDirListBadExits 1", "AuthDirBadExit *:5005"),
    ("ConsensusParams a=2 a1=5 cbtmin=20", "TestingDirAuthVoteExit relay0"),
    ("ConsensusParams a=3 a1=6 cbtmin=5", "TestingDirAuthVoteExit relay0,auth0"),
)
RELAY_OPTIONS = (
    "ExitRelay 1",
    "IPv6Exit 1",
    "ExitPolicy reject 10.0.0.0/8:*, reject 8.0.0.0/6:22, accept *:20-23, accept *:443, reject *:*",
    f"MyFamily ${'ab' * 20},SomeName",
)


class MixedNetwork(Network):
    """The last `ours` of the three authorities are Sealion, with `tor-gencert`'s keys."""

    def __init__(self, command: Sequence[str], ours: int = 1, agree: bool = False, **more) -> None:
        self.command, self.agree = command, agree
        authorities = [
            NodeSpec(name, Role.AUTHORITY, command if n >= 3 - ours else None, OPINIONS[n])
            for n, name in enumerate(NAMES)
        ]
        if agree:
            authorities = [dataclasses.replace(spec, options=()) for spec in authorities]
        relays = [
            *interop.relays_for(command, []),
            NodeSpec("odd", Role.RELAY, None, RELAY_OPTIONS),
        ]
        super().__init__(relays, authorities=authorities, **more)

    def prepare(self) -> None:
        self.measure({})
        for n, spec in enumerate([] if self.agree else self.authorities):
            options = [*spec.options, f"V3BandwidthsFile {self.root}/bandwidths{n}"]
            self.authorities[n] = dataclasses.replace(spec, options=options)
        family = sealion("--keygen-family", self.root / "kin").stdout.splitlines()[-1]
        options = [*RELAY_OPTIONS, family, f"FamilyKeyDirectory {self.root}"]
        self.relays[-1] = dataclasses.replace(self.relays[-1], options=options)

    def measure(self, speeds: dict[str, int]) -> None:
        """Each authority's scanner finds a different multiple of these."""
        for n in range(3):
            lines = [f"{int(time.time())}", "version=1.4.0", "=====", f"bw=1 node_id=${'0' * 40}"]
            for name, speed in speeds.items():
                lines.append(f"bw={speed * (n + 1)} node_id=${self.fingerprints[name]}")
            draft = self.root / "draft"
            draft.write_text("\n".join(lines) + "\n")
            draft.rename(self.root / f"bandwidths{n}")

    def restart(self, name: str, options: Sequence[str] = ()) -> int:
        """Gives the length of its log before."""
        spec, start = self.nodes[name].spec, len(log_of(self, name))
        self.stop(name)
        self.start(dataclasses.replace(spec, options=[*spec.options, *options]))
        return start


def check_agreement(network: MixedNetwork) -> str:
    network.measure({FOREIGN: 700, "relay0": 300, "exit0": 500, OURS: 900})

    def measured() -> tuple[rounds.Round, int]:
        found = rounds.next_round(network, NAMES)
        require(item(entries(found.full)[FOREIGN], "w") == "Bandwidth=1400", "it is unmeasured")
        compared = rounds.compare_votes(network, OURS, "auth0")
        require(compared >= 5, f"the votes share only {compared} descriptors")
        return found, compared

    found, compared = network.wait("a round with measurements", measured, pause=0)
    relays = found.parsed.relays
    params = "AuthDirMaxServersPerAddr=0 a1=5 a=2 cbtmin=10"
    require(item(found.full, "params") == params, item(found.full, "params"))
    require("Exit" in relays["relay0"].flags - relays["auth0"].flags, "Exit is not by majority")
    require(
        "BadExit" in relays["exit0"].flags, "the only authority that lists bad exits is ignored"
    )
    digest = item(entries(found.microdesc)["odd"], "m")
    served = get(network, OURS, f"micro/d/{digest}")
    require(served == get(network, "auth0", f"micro/d/{digest}"), f"it serves {served}")
    require(all(item(served, word) for word in ("family", "family-ids", "p6")), served)
    interop.warm_up(network, ("relay0", "exit0", FOREIGN))
    return f"both flavours the same and signed by all; {compared} relays read as C tor reads them"


def check_audit(network: Network) -> str:
    def audit() -> None:
        found = rounds.next_round(network, NAMES)
        votes = network.root / "votes"
        identities = "+".join(network.v3_identities.values())
        votes.write_text(get(network, OURS, f"status-vote/current/{identities}"))
        for flavour, text in (("ns", found.full), ("microdesc", found.microdesc)):
            made = sealion("consensus", votes, "--flavor", flavour).stdout
            require(text.startswith(made + "directory-signature "), f"it gives {made}")
        copy = network.root / "consensus"
        for text, status in ((found.microdesc, 0), (found.full.replace(" Fast", "", 2), 1)):
            copy.write_text(text)
            done = sealion("consensus", votes, "--check", copy)
            require(done.returncode == status, done.stdout)

    network.wait("a round to audit", audit, pause=0)
    return "`sealion consensus` gives both flavours from the votes, and finds a changed flag"


def check_admission(network: Network) -> str:
    port, name = network.nodes[OURS].ports.dirport, "relay0"
    descriptor = get(network, OURS, f"server/fp/{network.fingerprints[name]}")
    extra_info = get(network, OURS, f"extra/fp/{network.fingerprints[name]}")
    require(extra_info.startswith(f"extra-info {name} "), extra_info)

    def refused(text: str, reason: str) -> None:
        answer = directory.post(port, "/tor/", text.encode())
        require(answer.startswith("400 ") and reason in answer, answer)

    refused(descriptor.replace("\nuptime ", "\nuptime 1"), "a signature is bad")
    refused(descriptor.replace("\npublished 20", "\npublished 10"), "published line is malformed")
    refused(extra_info.replace("\npublished ", "\nx\npublished "), "names another")
    refused("router \x1b[31m\r\nX-Planted: 1\r\n", "not a descriptor")
    approvals = network.root / OURS / "data" / "approved-routers"
    approvals.write_text(f"!reject {network.fingerprints[name]}\n")
    reload(network, OURS, [])
    refused(descriptor, "has rejected its identity")

    def is_voted(expected: bool) -> None:
        rounds.next_round(network, NAMES).parsed.usable(name)
        vote = get(network, OURS, "status-vote/current/authority")
        require((name in entries(vote)) == expected, "our vote is as it was")

    network.wait("a vote without it", lambda: is_voted(False), pause=0)
    approvals.unlink()
    reload(network, OURS, [])
    network.wait("a vote with it", lambda: is_voted(True), pause=0)
    return "five refusals, each with its reason; a pardoned relay was fetched from another's vote"


@contextlib.contextmanager
def flood(network: Network, name: str, clients: int) -> Iterator[list[int]]:
    """Asks for everything, and posts junk, until the block ends. Counts the answers."""
    port, done, answers = network.nodes[name].ports.dirport, threading.Event(), [0] * clients
    forged = get(network, name, "server/authority").replace("\nuptime ", "\nuptime 1").encode()
    requests = (
        lambda: directory.fetch(port, "/tor/server/all"),
        lambda: directory.fetch(port, "/tor/keys/all"),
        lambda: directory.fetch(port, "/tor/status-vote/next/authority"),
        lambda: directory.post(port, "/tor/", forged),
        lambda: directory.post(port, "/tor/post/vote", forged),
    )

    def ask(client: int) -> None:
        while not done.is_set() and answers[client] < 100_000:
            with contextlib.suppress(Failure, OSError):
                requests[client % len(requests)]()
            answers[client] += 1

    with ThreadPoolExecutor(clients or 1) as pool:
        pool.map(ask, range(clients))
        try:
            yield answers
        finally:
            done.set()


def check_restart(network: MixedNetwork) -> str:
    def figures() -> tuple[int, str]:
        good_round(network, NAMES)
        vote = get(network, OURS, "status-vote/current/authority")
        known = item(entries(vote)["exit0"], "stats").split()[1].removeprefix("tk=")
        return int(known), vote

    before, _ = figures()
    start = network.restart(OURS)
    await_log(network, OURS, "Voting on", start)
    after, vote = figures()
    require(after > before > 0, f"a relay was known for {before} s, and is now for {after} s")
    require("Running" in item(entries(vote)["exit0"], "s"), "it has not tested the relays again")
    data = network.root / OURS / "data"
    for path in (path for path in data.rglob("*") if path.is_file()):
        require(b"shared-rand-" not in path.read_bytes(), f"{path} has a vote in clear")
    return f"after SIGKILL it signed again, and had known a relay for {after} s; no vote in clear"


def check_sgx_only(network: MixedNetwork) -> str:
    network.restart(OURS, ["EnableRemoteAttest 1", "RelaySGXOnly 1"])
    network.await_dirport(OURS)
    port = network.nodes[OURS].ports.dirport
    native = [*network.command[:-1], "none"]
    with (
        running(network, NodeSpec("native", Role.RELAY, native)),
        running(network, NodeSpec("modified", Role.RELAY, network.command, ["EnclaveSize small"])),
    ):
        await_log(network, "native", "only attested relays are admitted, and the descriptor has no")
        await_log(network, "modified", "is not a trusted one")
        descriptor = network.fetch(f"/tor/server/fp/{fingerprint(network, 'relay0')}")
        answer = directory.post(port, "/tor/", descriptor.encode())
        require(answer.startswith("400 ") and "has no quote" in answer, answer)

        def is_listed() -> None:
            relays = rounds.next_round(network, NAMES).parsed.relays
            flagged = [name for name, relay in relays.items() if "Enclave" in relay.flags]
            voted = list(entries(get(network, OURS, "status-vote/current/authority")))
            require(flagged == voted == [FOREIGN], f"{voted} are voted on, and {flagged} flagged")

        network.wait("the true relay to be listed", is_listed, pause=0)
    return f"the true relay alone is listed as Enclave. C tor's was told: {answer}"


CHECKS = {
    "agreement": check_agreement,
    "audit": check_audit,
    "admission": check_admission,
    "auth-restart": check_restart,
    "sgx-only": check_sgx_only,
}
