"""What it costs an authority to turn nine votes into both consensuses, beside C tor and Arti."""

import argparse
import os
import subprocess

import mixed
from made_up_votes import Election
from puppets import OURS, REAL, THEIRS, PuppetNetwork
from rounds import entries, get
from tornet import enter_private_network

VOTES = 9
# Long enough for C tor and for a flood to have their share of two cores.
INTERVAL = 60


def with_identities(vote: str) -> str:
    """tor-netdoc refuses an entry with no Ed25519 identity, and checks no signature here."""
    head, *entries = vote.replace("id ed25519 none\n", "").split("\nr ")
    line = f"\nid ed25519 {'A' * 43}\n"
    return "\nr ".join([head, *(e if "\nid " in e else e.replace("\n", line, 1) for e in entries)])


def measure(network: PuppetNetwork, relays: int, flooders: int) -> str:
    """One round. The two real authorities' own votes, of two relays, count too."""
    election = Election(1, relays, 35, 0.03)
    parts = [election.vote(n) for n in range(VOTES)]
    end = network.fresh_round()
    votes = [network.vote(n, part, 35, end) for n, part in enumerate(parts)]
    processes = [network.nodes[name].process for name in (OURS, THEIRS)]
    before = [(process.cpu_seconds(), process.rss_mib()) for process in processes]
    with mixed.flood(network, OURS, flooders) as answers:
        network.cast(votes, REAL)
        network.pending(end)
    costs = [
        (process.cpu_seconds() - seconds, process.peak_rss_mib() - mib)
        for process, (seconds, mib) in zip(processes, before, strict=True)
    ]
    listed = len(entries(get(network, OURS, "status-vote/next/consensus")))
    if flooders:
        return f"{relays} relays: both signed the same in time, through {sum(answers)} requests"
    files = [network.root / f"vote{n}" for n in range(VOTES)]
    for file, vote in zip(files, votes, strict=True):
        file.write_text(with_identities(vote))
    parsing = float(subprocess.check_output([os.environ["PARSE_VOTES"], *files]))
    (ours, our_mib), (theirs, their_mib) = costs
    return (
        f"{relays} relays ({listed} listed, {sum(map(len, votes)) / 2**20:.1f} MiB of votes): "
        f"{ours:.2f} CPU s, {ours / parsing:.2f} of tor-netdoc's parsing ({parsing:.2f} s) and "
        f"{ours / theirs:.2f} of C tor's ({theirs:.2f} s); {our_mib:.0f} MiB more ({their_mib:.0f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=("emulated", "none"), default="emulated")
    parser.add_argument("--relays", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--flood", type=int, default=0, metavar="CLIENTS")
    args = parser.parse_args()
    enter_private_network()
    command = [os.environ["SEALION"], "--EnclaveMode", args.mode, "--EnclaveSize", "small"]
    for relays in args.relays:
        with PuppetNetwork(command, VOTES, INTERVAL) as network:
            print(measure(network, relays, args.flood), flush=True)


if __name__ == "__main__":
    main()
