"""Replays attacks on our own nodes, unprotected and then in the enclave, and prints a table."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import attempts
from attempts import FLIPPED, MARKED, READ, intercept
from operator_network import OperatorNetwork
from tornet import enter_private_network, interop
from tornet.waiting import require

MODES = ("none", "emulated")
NEVER, UNPROTECTED, ALWAYS = (), MODES[:1], MODES


class Way(NamedTuple):
    words: str
    attempt: Callable[[OperatorNetwork], bool]
    works_in: Sequence[str]
    """What the threat model claims. The table shows what happened."""


# Pumping needs a relay that has carried little, and the last two leave the network the worse.
ATTACKS = {
    "pumping": [Way("sends traffic through his own relay", attempts.pump, ALWAYS)],
    "circuit-ids": [
        Way("looks for them in all that he has", attempts.read_circuit_ids, UNPROTECTED)
    ],
    "answering": [
        Way("answers the link from our client", intercept(READ, False), UNPROTECTED),
        Way("from C tor, knowing the identity", intercept(READ, True), ALWAYS),
    ],
    "tagging": [
        Way("flips a bit from our client", intercept(FLIPPED, False), UNPROTECTED),
        Way("marks a cell to it RELAY_EARLY", intercept(MARKED, False), UNPROTECTED),
        Way("flips a bit from C tor", intercept(FLIPPED, True), ALWAYS),
        Way("marks a cell to it RELAY_EARLY", intercept(MARKED, True), ALWAYS),
    ],
    "harvesting": [Way("looks for an onion descriptor", attempts.read_descriptor, UNPROTECTED)],
    "withholding": [
        Way("spoils one service's descriptor", attempts.spoil_one_descriptor, UNPROTECTED),
        Way("loses them all by a restart", attempts.lose_all_descriptors, ALWAYS),
    ],
    "linking": [
        Way("reads an exit's BEGIN cells", attempts.read_streams, UNPROTECTED),
        Way("sees which streams end together", attempts.watch_streams_end, ALWAYS),
    ],
    "looping": [
        Way("builds three laps of three relays", attempts.loop(3), ALWAYS),
        Way("builds a fourth", attempts.loop(4), NEVER),
    ],
    "sniper": [Way("asks for data and never reads", attempts.snipe, NEVER)],
    "holding": [Way("holds one socket, and sees which stalls", attempts.hold_back, ALWAYS)],
    "voting": [
        Way("signs another vote", attempts.forge_vote, UNPROTECTED),
        Way("has his authority leave a relay out", attempts.reject_relay, ALWAYS),
    ],
    "inflating": [Way("signs a higher bandwidth", attempts.forge_bandwidth, UNPROTECTED)],
}


def check(ways: Sequence[Way]) -> interop.Check:
    def run(network) -> str:
        outcomes = [(way, way.attempt(network)) for way in ways]
        account = "; ".join(f"{way.words}: {word(worked)}" for way, worked in outcomes)
        mode = network.command[-1]
        require(all(worked == (mode in way.works_in) for way, worked in outcomes), account)
        return account

    return run


def word(worked: bool) -> str:
    return "works" if worked else "fails"


def verdict(outcomes: Sequence[tuple[bool, bool]]) -> str:
    if not any(enclave for _, enclave in outcomes):
        return "stopped"
    return "harder" if any(plain and not enclave for plain, enclave in outcomes) else "not stopped"


def main() -> None:
    enter_private_network()
    found = []
    for mode in MODES:
        with OperatorNetwork([os.environ["SEALION"], "--EnclaveMode", mode]) as network:
            found.append({n: [way.attempt(network) for way in ATTACKS[n]] for n in ATTACKS})
    row = "{:<13}{:<42}{:<13}{:<9}{}".format
    print(row("Attack", "The operator", "Unprotected", "Enclave", "Verdict"))
    for name, ways in ATTACKS.items():
        outcomes = list(zip(*(run[name] for run in found), strict=True))
        for at, (way, outcome) in enumerate(zip(ways, outcomes, strict=True)):
            title, result = ("", "") if at else (name, verdict(outcomes))
            print(row(title, way.words, *map(word, outcome), result).rstrip())


CHECKS = {name: check(ways) for name, ways in ATTACKS.items()}

if __name__ == "__main__":
    main()
