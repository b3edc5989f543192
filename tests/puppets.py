"""One authority of C tor's and one of Sealion's, among others that are played from here."""

import time
from collections.abc import Sequence

import rounds
from forgery import Voter
from made_up_votes import Election
from operating import await_log, sealion
from rounds import get, item, round_end, sleep_until, stamp
from tornet import Failure, Network, NodeSpec, Role, directory
from tornet.waiting import require

THEIRS, OURS = "auth0", "auth1"
REAL = (THEIRS, OURS)
METHODS = (32, 33, 34, 35)


class PuppetNetwork(Network):
    """It has no relays and no client, and no consensus unless the puppets sign one."""

    def __init__(
        self, command: Sequence[str], puppets: int = 7, interval: int = 10, **more
    ) -> None:
        self.puppets, self.interval = [f"puppet{n}" for n in range(puppets)], interval
        self.delay = interval // 5
        options = [
            f"{prefix}{name} {value}"
            for prefix in ("V3Auth", "TestingV3AuthInitial")
            for name, value in (
                ("VotingInterval", interval),
                ("VoteDelay", self.delay),
                ("DistDelay", self.delay),
            )
        ]
        authorities = [
            NodeSpec(name, Role.AUTHORITY, command if name == OURS else None, options)
            for name in (*REAL, *self.puppets)
        ]
        super().__init__([], authorities=authorities, **more)

    def populate(self) -> None:
        for spec in self.authorities[: len(REAL)]:
            self.start(spec)
        for name in REAL:
            self.await_dirport(name)

    def post(self, name: str, kind: str, text: str) -> str:
        return directory.post(self.nodes[name].ports.dirport, f"/tor/post/{kind}", text.encode())

    def votes(self, election: Election, end: int) -> list[str]:
        return [
            self.vote(n, election.vote(n), election.method, end) for n in range(len(self.puppets))
        ]

    def vote(self, puppet: int, parts: tuple[str, str, str], method: int, end: int) -> str:
        return self._voter(self.puppets[puppet]).vote(parts, method, end, self.interval, puppet)

    def signature(self, name: str, digest: bytes) -> str:
        return self._voter(name).signature(digest)

    def _voter(self, name: str) -> Voter:
        return Voter(name, self.v3_identities[name], self.root / name / "data" / "keys")

    def fresh_round(self) -> int:
        """Waits, unless the round has only just begun, and gives its end."""
        end = round_end(self, self.interval)
        if time.time() > end - 0.6 * self.interval:
            end += self.interval
        sleep_until(end - self.interval + 1.2)
        return end

    def cast(self, votes: Sequence[str], names: Sequence[str] = REAL) -> None:
        for name in names:
            for vote in votes:
                answer = self.post(name, "vote", vote)
                require(answer.startswith("200 "), f"{name} answers {answer}")

    def pending(self, end: int) -> str:
        """Our signatures, once C tor's are among them, which shows that both flavours match."""
        sleep_until(end - self.delay / 2)
        signatures = get(self, OURS, "status-vote/next/consensus-signatures")
        if signatures.count(self.v3_identities[THEIRS]) != 2:
            self._explain()
        return signatures

    def _explain(self) -> None:
        texts = [get(self, name, "status-vote/next/consensus") for name in REAL]
        voters = {
            tuple(
                text.split("\nvote-digest ")[n][:40]
                for n in range(1, text.count("\nvote-digest ") + 1)
            )
            for text in texts
        }
        require(len(voters) == 1, "the two did not get the same votes")
        data = self.root / THEIRS / "data"
        for flavour in ("ns", "microdesc"):
            votes, made = data / "v3-status-votes", data / f"my-consensus-{flavour}"
            done = sealion(
                "consensus", votes, "--check", made, "--authorities", str(len(self.authorities))
            )
            if done.returncode:
                raise Mismatch(done.stdout)
        raise Failure("C tor's signatures have not come")


class Mismatch(Exception):
    """The same votes have given two consensuses, which no second try may excuse."""


def hold_election(network: PuppetNetwork, seed: int) -> str:
    """Gives the consensus that both made, and that `sealion consensus` makes from C tor's votes."""
    election = Election(seed, 150, METHODS[seed % len(METHODS)], 0.2 + 0.1 * (seed % 3))

    def attempt() -> str:
        end = network.fresh_round()
        # In some rounds a puppet or two stay away.
        network.cast(network.votes(election, end)[seed % 5 // 2 * (election.method == 35) :])
        network.pending(end)
        return get(network, OURS, "status-vote/next/consensus")

    try:
        consensus = network.wait("a round in time", attempt, pause=0)
    except Mismatch as mismatch:
        raise Failure(f"with seed {seed}: {mismatch}") from None
    require(item(consensus, "consensus-method") == str(election.method), "the method is another")
    return consensus


def check_methods(network: PuppetNetwork) -> str:
    counts = [len(rounds.entries(hold_election(network, seed))) for seed in range(len(METHODS))]
    require(min(counts) > 10, f"the consensuses have {counts} relays")
    return f"under methods 32 to 35, discordant votes gave C tor's bytes for {counts} relays"


def check_refusals(network: PuppetNetwork) -> str:
    def refused(answer: str, reason: str) -> None:
        require(answer.startswith("4") and reason in answer, f"for {reason!r}: {answer}")

    def attempt() -> None:
        end, election = network.fresh_round(), Election(9, 20, 35, 0.05)
        *votes, only_theirs, late = network.votes(election, end)
        forged = votes[0].replace("\ncontact ", "\ncontact x")
        refused(network.post(OURS, "vote", forged), "its signature is bad")
        network.cast(votes)
        network.cast([only_theirs], [THEIRS])
        second = network.vote(0, election.vote(1), 35, end)
        refused(network.post(OURS, "vote", second), "already cast another vote")
        old = network.vote(0, election.vote(0), 35, end - network.interval)
        refused(network.post(OURS, "vote", old), "this round is for")
        for path, size in (("/tor/post/vote", 16 << 20), ("/tor/", 80_000)):
            refused(
                directory.post(network.nodes[OURS].ports.dirport, path, b"x" * 999, size),
                "too long",
            )

        signatures = network.pending(end)
        refused(network.post(OURS, "vote", late), "too late")
        head = signatures.partition("additional-signature")[0]
        full, microdesc = (
            bytes.fromhex(item(head, word))
            for word in ("consensus-digest", "additional-digest microdesc sha256")
        )
        wrong = f"{head}directory-signature {network.signature('puppet0', bytes(20))}"
        refused(network.post(OURS, "consensus-signature", wrong), "signature of puppet0 is bad")
        for name in network.puppets[:3]:
            text = (
                f"{head}additional-signature microdesc sha256 {network.signature(name, microdesc)}"
            )
            text += f"directory-signature {network.signature(name, full)}"
            for authority in REAL:
                network.post(authority, "consensus-signature", text)
        sleep_until(end + 1)
        ours, theirs = (
            get(network, name, "status-vote/current/consensus") for name in reversed(REAL)
        )
        require(ours == theirs and item(ours, "valid-after") == stamp(end), "the round has failed")
        require(ours.count("\nvote-digest ") == 8, "the vote that only C tor got was not fetched")

    network.wait("a round with bad votes", attempt, pause=0)
    await_log(network, OURS, "Refused a vote in the name of puppet0: its signature is bad")
    return (
        "a forged, a second, an old, a late and two oversized uploads refused; the round completed"
    )


CHECKS = {"methods": check_methods, "bad-votes": check_refusals}
