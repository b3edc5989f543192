"""Watches authorities' rounds, and compares what they publish."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from tornet import Failure, Network, directory
from tornet.directory import Consensus
from tornet.torrc import VOTING_INTERVAL
from tornet.waiting import require

FLAVOURS = ("consensus", "consensus-microdesc")


@dataclass(frozen=True)
class Round:
    full: str
    microdesc: str

    @property
    def parsed(self) -> Consensus:
        return Consensus.parse(self.full)


def get(network: Network, name: str, path: str) -> str:
    return directory.fetch(network.nodes[name].ports.dirport, f"/tor/{path}")


def item(document: str, keyword: str) -> str:
    """The arguments of the first such line, or nothing."""
    found = re.search(f"^{keyword} (.*)$", document, re.MULTILINE)
    return found[1] if found else ""


def round_end(network: Network, interval: int = VOTING_INTERVAL) -> int:
    """When the present round ends."""
    now = int(time.time())
    return now + interval - (now - network.voting_offset) % interval


def sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.time()))


def stamp(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(moment))


def next_round(network: Network, names: Sequence[str]) -> Round:
    """Waits for the round to end. These authorities must all have signed and published the same."""
    end = round_end(network)
    sleep_until(end + 1)
    network.require_alive()
    texts = []
    for flavour in FLAVOURS:
        first, *others = (get(network, name, f"status-vote/current/{flavour}") for name in names)
        parsed = Consensus.parse(first)
        require(parsed.valid_after == stamp(end), f"{names[0]} has no {flavour} for {stamp(end)}")
        require(all(other == first for other in others), f"the {flavour} of {stamp(end)} differs")
        expected = {network.v3_identities[name] for name in names}
        require(parsed.signers == expected, f"{len(parsed.signers)} have signed at {stamp(end)}")
        texts.append(first)
    return Round(*texts)


def good_round(network: Network, names: Sequence[str]) -> Round:
    """The next round that `next_round` accepts: a busy machine may spoil one of ten seconds."""
    return network.wait("a round that all sign", lambda: next_round(network, names), pause=0)


def entries(document: str) -> dict[str, str]:
    """A vote's or a consensus's lines on each relay, by nickname."""
    body = document.partition("\ndirectory-footer")[0]
    return {entry.split()[0]: f"r {entry}\n" for entry in body.split("\nr ")[1:]}


def compare_votes(network: Network, ours: str, theirs: str) -> int:
    """Where two current votes name one descriptor, they must make the same of it."""
    own, other = (get(network, name, "status-vote/current/authority") for name in (ours, theirs))
    derived = re.compile(r"^(?:(?:r|v|pr|p|id|m) .*|w Bandwidth=\d+)", re.MULTILINE)
    compared, others = 0, entries(other)
    for name, entry in entries(own).items():
        if item(entry, "r") == item(others.get(name, ""), "r"):
            if sorted(derived.findall(entry)) != sorted(derived.findall(others[name])):
                raise Failure(f"{ours} votes\n{entry}and {theirs}\n{others[name]}")
            compared += 1
    return compared
