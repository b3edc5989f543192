"""A gate's cost in the enclave of sealion-eval, beside a plain native loop.

It needs SEALION_EVAL and EXAMPLES from a release build, and ../shared/data/circuits.
"""

import os
import re
import statistics
from pathlib import Path

from parties import PUBLISHED, Table, hash_of, table
from tornet import enter_private_network
from tornet.waiting import require, retry
from web import run

GATES = 10_000_000
ROUNDS = 7
# The input that takes each copy's output.
CIRCUITS = {"aes_128": 1, "sha256": 1, "mult64": 0}


def chain(source: Path, fed: int, path: Path) -> int:
    """Writes copies of a circuit with two inputs, one after another, and gives their gates."""
    lines = [line.split() for line in source.read_text().splitlines() if line.strip()]
    (count, wires), widths = map(int, lines[0]), list(map(int, lines[1][1:]))
    gates = [(" ".join(row[:2]), list(map(int, row[2:-1])), row[-1]) for row in lines[3:]]
    copies, inputs, start = -(-GATES // count), sum(widths), sum(widths[:fed])
    names = list(range(wires))
    with path.open("w") as file:
        print(copies * count, inputs + copies * count, file=file)
        print(*lines[1], "\n", *lines[2], file=file)
        for copy in range(1, copies + 1):
            file.writelines(
                f"{counts} {' '.join([str(names[wire]) for wire in used])} {kind}\n"
                for counts, used, kind in gates
            )
            names[start : start + widths[fed]] = names[-widths[fed] :]
            names[inputs:] = range(inputs + copy * count, wires + copy * count)
    return copies * count


def seconds(at: Table, log: Path, circuit: str, batch: int) -> float:
    """From a job's request to its outputs, as the host logs it."""

    def times(least=0):
        found = re.findall(r"has ended after (\S+) s", log.read_text())
        require(len(found) >= least, "it has not ended")
        return found

    before = len(times())
    job = ("--circuit", circuit, "--role", 2, "--batch", batch, "--input", "1234567", "89abcdef")
    at.party("1", [], *job).outputs()
    return float(retry("the job's line", lambda: times(before + 1), 10)[-1])


def main() -> None:
    enter_private_network()
    print("| Circuit | Plain loop | Enclave | Ratio | Batch of 256 | Less for each instance |")
    print("|---|---|---|---|---|---|")
    for name, fed in CIRCUITS.items():
        with table() as at:
            source, path = PUBLISHED / f"bristol/{name}.txt", at.folder / name
            gates, circuit, rounds = chain(source, fed, path), hash_of(path), []
            with at.serving(path) as server:
                for _ in range(ROUNDS):
                    plain = float(run(Path(os.environ["EXAMPLES"]) / "plain", source))
                    costs = [seconds(at, server.log, circuit, n) * 1e9 / gates for n in (1, 256)]
                    rounds.append([plain, *costs])
        plain, one, batch = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"| {name} | {plain:.2f} ns | {one:.2f} ns | {one / plain:.1f} | {batch:.2f} ns"
            f" | {256 * one / batch:.0f} times |"
        )


if __name__ == "__main__":
    main()
