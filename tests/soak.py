"""Long runs of Sealion's authorities and onion service. Each takes up to a quarter of an hour."""

import argparse
import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import clients
import mixed
import puppets
import rounds
from mixed import NAMES, MixedNetwork
from operating import await_log, fingerprint, reload
from rounds import entries, get, item
from tornet import Failure, NodeSpec, Role, directory, enter_private_network, interop
from tornet.interop import FOREIGN
from tornet.torrc import HOST
from tornet.waiting import require

ROUNDS = 30
VISITS = 20
# A value that all have revealed takes the rest of a run of 24 rounds, and at worst half of another.
LONGEST_WAIT = 40
QUIET = "quiet"
VALUE = "shared-rand-current-value"


def reject(network: MixedNetwork, authority: str, relay: str) -> None:
    with (network.root / authority / "data" / "approved-routers").open("a") as file:
        file.write(f"!reject {fingerprint(network, relay)}\n")
    os.kill(network.nodes[authority].process.pid, signal.SIGHUP)


def disturb(network: MixedNetwork, number: int, stack: contextlib.ExitStack) -> str:
    """Does what is due before this round, and says what that was."""
    if number in (2, 5):
        command, options = (
            (network.command, []) if number == 2 else (None, ["ShutdownWaitLength 9"])
        )
        network.start(NodeSpec(f"late{number}", Role.EXIT, command, options))
        return "a relay joins"
    if number == 8:
        reload(network, FOREIGN, ["ExitPolicy reject *:25"])
        network.control("relay0").command("SETCONF Nickname=renamed")
        return "two relays change"
    if number == 12:
        network.restart(NAMES[2])
        return "Sealion restarts"
    if number == 16:
        # Left alone, a relay that has stopped stays Running for 45 minutes.
        for name in NAMES:
            reject(network, name, "late5")
        network.stop("late5")
        network.stop("late2")
        return "two relays leave"
    if number == 20:
        stack.enter_context(mixed.flood(network, NAMES[2], 20))
        return "a flood of requests starts"
    if number == 23:
        stack.close()
        return "it ends"
    if number == 25 and not network.agree:
        reject(network, NAMES[2], "odd")
        return "one authority rejects a relay"
    return ""


def tell_one_authority(network: MixedNetwork, number: int) -> None:
    """The others hear of this descriptor only from its vote, and so a round later."""
    reload(network, QUIET, [f"MyFamily member{number}"])
    port = network.nodes[NAMES[number % 4 // 2 * 2]].ports.dirport
    time.sleep(1)
    directory.post(port, "/tor/", get(network, QUIET, "server/authority").encode())


def describe(network: MixedNetwork, found: rounds.Round) -> tuple[bool, bool]:
    """Whether the votes disagree on some flag, and on some descriptor."""
    votes = [get(network, name, "status-vote/current/authority") for name in NAMES]
    require(len({item(vote, VALUE) for vote in votes}) == 1, "the votes' random values differ")
    rounds.compare_votes(network, NAMES[2], NAMES[0])
    opinions = [[entries(vote).get(name, "") for vote in votes] for name in entries(found.full)]
    flags, descriptors = (
        any(len({item(entry, keyword) for entry in relay if entry}) > 1 for relay in opinions)
        for keyword in ("s", "r")
    )
    return flags, descriptors


def agreement(network: MixedNetwork) -> str:
    network.measure({FOREIGN: 700, "relay0": 300, "exit0": 500})
    if not network.agree:
        options = ["PublishServerDescriptor 0", f"DirPort {HOST}:{7000 + len(network.nodes)}"]
        network.start(NodeSpec(QUIET, Role.RELAY, network.command, options))
        await_log(network, QUIET, "Verified a full consensus")
        tell_one_authority(network, 0)
    for _ in range(LONGEST_WAIT):
        if item(rounds.good_round(network, NAMES).full, VALUE).startswith("3 "):
            break
    values, listed, disputes = set(), [], [0, 0]
    with contextlib.ExitStack() as stack:
        for number in range(ROUNDS):
            event = disturb(network, number, stack)
            if number % 6 == 3 and not network.agree:
                tell_one_authority(network, number)
            found = rounds.next_round(network, NAMES)
            require(
                item(found.full, VALUE).startswith("3 "),
                f"the value is {item(found.full, VALUE)!r}",
            )
            values.add(item(found.full, VALUE))
            listed.append(set(found.parsed.relays))
            disputes = [
                count + has for count, has in zip(disputes, describe(network, found), strict=True)
            ]
            print(f"round {number + 1}: {len(listed[-1])} relays. {event}", flush=True)
    require(len(values) > 1, "no new random value was made")
    require(
        {"late2", "late5", "renamed"} <= set().union(*listed), "a relay never joined or changed"
    )
    require("late5" not in listed[-1], "a relay never left")
    require(network.agree or all(disputes), "the votes never disagreed")
    return (
        f"{ROUNDS} rounds in a row identical and signed by all, with {len(values)} random values; "
        f"votes differed on flags in {disputes[0]} and on descriptors in {disputes[1]}"
    )


def elections(network: puppets.PuppetNetwork) -> str:
    weights = [
        item(puppets.hold_election(network, seed), "bandwidth-weights") for seed in range(4, 64)
    ]
    return f"{len(weights)} elections gave C tor's bytes, with {len(set(weights))} sets of weights"


def periods(network: clients.ClientNetwork) -> str:
    """A time period is six minutes here. Each visitor is new, and so has to fetch a descriptor."""
    folder = network.root / "site"
    site = [f"HiddenServiceDir {folder}", f"HiddenServicePort 80 {network.traffic.port}"]
    with clients.client(network, "service", *site, awaits="has published"):
        address = (folder / "hostname").read_text().strip()
        for visit in range(VISITS):
            began, name = time.time(), f"visitor{visit}"
            with interop.running_client(network, name, clients.TOR_CLIENT) as visitor:
                network.await_directory(name)
                clients.carry(network, visitor, address, port=80)
            print(f"visit {visit + 1}: {time.time() - began:.0f} s", flush=True)
            rounds.sleep_until(began + 30)
    return f"{VISITS} new C tor clients reached the service, over two time periods or more"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "run", choices=("one", "two", "elections", "periods"), help="docs/testing.md has each"
    )
    parser.add_argument("--agree", action="store_true", help="give all three the same options")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave torrcs and logs here")
    args = parser.parse_args()
    enter_private_network()
    command = [os.environ["SEALION"], "--EnclaveMode", "emulated"]
    try:
        if args.run == "elections":
            with puppets.PuppetNetwork(command, keep=args.keep) as network:
                print("PASS", elections(network))
        elif args.run == "periods":
            with clients.ClientNetwork(command, keep=args.keep) as network:
                print("PASS", periods(network))
        else:
            with MixedNetwork(
                command, 1 + (args.run == "two"), args.agree, keep=args.keep
            ) as network:
                print("PASS", agreement(network))
    except Failure as error:
        print("FAIL", error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
