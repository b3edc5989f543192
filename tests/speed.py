"""Sealion beside C tor under the load generator: saturated, with many channels, and for long."""

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import chart
from loading import Load, Turn, floor, load, sealion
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
ROUNDS = 15
"""A shared CPU's speed changes from second to second, so the turns are short and many."""
SIZES = ((1_000, 5_000), (10_000, 50_000))
"""Channels, and circuits."""
EXIT = NodeSpec("exit0", Role.EXIT)


def c_tor(name: str) -> NodeSpec:
    return NodeSpec(name, Role.RELAY, [find_tor_program("tor")])


def relays(names: Sequence[str]) -> list[NodeSpec]:
    every = [
        c_tor(REFERENCE),
        sealion("emulated", 0, "emulated"),
        sealion("charged", 1, "emulated", [f"EmulatedCrossingCycles {HARDWARE_CYCLES}"]),
        sealion("emulated2", 2, "emulated", ["NumCPUs 2"]),
        sealion("none", 3, "none"),
        sealion("none2", 4, "none", ["NumCPUs 2"]),
    ]
    return [*(spec for spec in every if spec.name in names), EXIT]


def median(turns: Sequence[Turn], value: Callable[[Turn], float]) -> float:
    return statistics.median(map(value, turns))


def show(head: Sequence[str], rows: Mapping[str, Sequence[float]]) -> None:
    print(f"{'':<28}" + "".join(f"{title:>16}" for title in head))
    for name, row in rows.items():
        print(f"{name:<28}" + "".join(f"{value:>16.2f}" for value in row), flush=True)


def in_turn(
    loads: Mapping[str, Load], seconds: float, after_each_round: Callable[[], None] = lambda: None
) -> dict[str, list[Turn]]:
    turns: dict[str, list[Turn]] = {name: [] for name in loads}
    for _ in range(ROUNDS):
        for name, busy in loads.items():
            turns[name].append(busy.run(seconds))
        after_each_round()
    return turns


def saturated(args: argparse.Namespace) -> None:
    """Each relay in turn."""
    with Network(relays(list(TITLES))) as network, contextlib.ExitStack() as stack:
        network.slow_voting()
        loads = {name: stack.enter_context(load(network, name, 16, 256)) for name in TITLES}
        floors: list[float] = []
        turns = in_turn(loads, args.seconds, lambda: floors.append(floor()))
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
    """Two relays of a kind take turns, one with each load. Memory is the whole process's."""
    rows, names = {}, ("few", "many")
    for kind in (REFERENCE, "emulated", "none"):
        specs = [
            c_tor(name) if kind == REFERENCE else sealion(name, number, kind)
            for number, name in enumerate(names)
        ]
        with Network([*specs, EXIT]) as network, contextlib.ExitStack() as stack:
            network.slow_voting()
            loads = {
                name: stack.enter_context(load(network, name, *size))
                for name, size in zip(names, SIZES, strict=True)
            }
            turns = in_turn(loads, args.seconds)
            before = {name: busy.process.cpu_seconds() for name, busy in loads.items()}
            time.sleep(10)
            for (name, busy), (channels, _) in zip(loads.items(), SIZES, strict=True):
                rows[f"{TITLES[kind]}, {channels} channels"] = [
                    median(turns[name], lambda turn: turn.cpu_per_gib),
                    busy.process.rss_mib(),
                    (busy.process.cpu_seconds() - before[name]) * 100,
                ]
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
    add("--seconds", type=float, default=1, help="of each turn")
    add("--minutes", type=int, default=30, help="of churn")
    add("--svg", type=Path, help="where to draw the saturated relays")
    args = parser.parse_args()
    enter_private_network()
    runs[args.run](args)


if __name__ == "__main__":
    main()
