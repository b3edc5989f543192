"""Sealion beside C tor under the load generator: saturated, with many channels, and for long."""

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import chart
from loading import Turn, floor, load, sealion
from tornet import Network, NodeSpec, Role, enter_private_network
from tornet.process import find_tor_program
from tornet.waiting import require

REFERENCE = "ctor"
TITLES = {
    REFERENCE: "C tor",
    "emulated": "Emulated",
    "charged": "Charged (model)",
    "emulated2": "Emulated, 2 workers",
    "none": "None",
    "none2": "None, 2 workers",
}
HARDWARE_CYCLES = 8400
ROUNDS = 3
SIZES = ((1_000, 5_000), (10_000, 50_000))
"""Channels, and circuits."""


def relays(names: Sequence[str]) -> list[NodeSpec]:
    every = [
        NodeSpec(REFERENCE, Role.RELAY, [find_tor_program("tor")]),
        sealion("emulated", 0, "emulated"),
        sealion("charged", 1, "emulated", [f"EmulatedCrossingCycles {HARDWARE_CYCLES}"]),
        sealion("emulated2", 2, "emulated", ["NumCPUs 2"]),
        sealion("none", 3, "none"),
        sealion("none2", 4, "none", ["NumCPUs 2"]),
    ]
    return [*(spec for spec in every if spec.name in names), NodeSpec("exit0", Role.EXIT)]


def median(turns: Sequence[Turn], value: Callable[[Turn], float]) -> float:
    return statistics.median(map(value, turns))


def show(head: Sequence[str], rows: Mapping[str, Sequence[float]]) -> None:
    print(f"{'':<28}" + "".join(f"{title:>16}" for title in head))
    for name, row in rows.items():
        print(f"{name:<28}" + "".join(f"{value:>16.2f}" for value in row), flush=True)


def saturated(args: argparse.Namespace) -> None:
    """Each relay in turn, three times over."""
    turns: dict[str, list[Turn]] = {name: [] for name in TITLES}
    floors = []
    with Network(relays(list(TITLES))) as network, contextlib.ExitStack() as stack:
        network.slow_voting()
        loads = {name: stack.enter_context(load(network, name, 16, 256)) for name in TITLES}
        for _ in range(ROUNDS):
            floors.append(floor())
            for name, busy in loads.items():
                busy.run(0.5)
                turns[name].append(busy.run(args.seconds))
    costs = {TITLES[name]: median(turns[name], lambda turn: turn.cpu_per_gib) for name in TITLES}
    costs["Floor"] = statistics.median(floors)
    rows = {title: [cost, costs[TITLES[REFERENCE]] / cost] for title, cost in costs.items()}
    for name, title in TITLES.items():
        rows[title] += [
            median(turns[name], lambda turn: turn.gib * 1024 / turn.seconds),
            median(turns[name], lambda turn: turn.cpu / turn.seconds),
            median(turns[name], lambda turn: turn.crossings / (turn.gib * 1024)),
        ]
    show(["CPU s per GiB", "times C tor", "MiB a second", "cores busy", "crossings/MiB"], rows)
    if args.svg:
        panel = {title: [[1024 / cost]] for title, cost in costs.items()}
        args.svg.write_text(chart.bars([], {"MiB relayed for each CPU second": panel}))


def scale(args: argparse.Namespace) -> None:
    """Memory is the whole process's. The smaller load's channels have gone before the larger's."""
    names, rows = [REFERENCE, "emulated", "none"], {}
    with Network(relays(names)) as network:
        network.slow_voting()
        for name in names:
            for channels, circuits in SIZES:
                with load(network, name, channels, circuits) as busy:
                    turns = [busy.run(args.seconds) for _ in range(ROUNDS)]
                    cost = median(turns, lambda turn: turn.cpu_per_gib)
                    memory, cpu = busy.process.rss_mib(), busy.process.cpu_seconds()
                    time.sleep(10)
                    idle = (busy.process.cpu_seconds() - cpu) * 100
                    rows[f"{TITLES[name]}, {channels} channels"] = [cost, memory, idle]
            network.stop(name)
    show(["CPU s per GiB", "MiB of memory", "idle CPU ms/s"], rows)


def churn(args: argparse.Namespace) -> None:
    """Two workers, whose circuits and channels are replaced all the time."""
    memory, files = [], []
    with Network(relays(["emulated2"])) as network:
        network.slow_voting()
        with load(network, "emulated2", 200, 1000, "churn") as busy:
            for minute in range(1, args.minutes + 1):
                gib = busy.run(60).gib
                memory.append(busy.process.rss_mib())
                files.append(busy.open_files())
                print(
                    f"{minute:>3} min {gib:6.1f} GiB {memory[-1]:6.1f} MiB {files[-1]} files",
                    flush=True,
                )
    settled = len(memory) // 3
    require(memory[-1] <= 1.1 * memory[settled], "memory has grown")
    require(files[-1] <= 1.1 * files[settled], "the open files have grown")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    runs = {run.__name__: run for run in (saturated, scale, churn)}
    add = parser.add_argument
    add("run", choices=runs, nargs="?", default="saturated")
    add("--seconds", type=float, default=4, help="of each turn")
    add("--minutes", type=int, default=30, help="of churn")
    add("--svg", type=Path, help="where to draw the saturated relays")
    args = parser.parse_args()
    enter_private_network()
    runs[args.run](args)


if __name__ == "__main__":
    main()
