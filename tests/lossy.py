"""Reardon and Goldberg's experiment: goodput and delay over TLS and over DTLS, as packets are lost.

It prints a table and draws a chart. Run it as root, with $SEALION set to a release build.
"""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import chart
from lossy_network import CLIENTS, Case, LossyNetwork, Result
from tornet import Failure, enter_private_network
from tornet.links import Links

TRANSPORTS = {"cubic": "TLS, CUBIC", "bbr": "TLS, BBR", "dtls": "DTLS"}
LOSSES = (0.1, 1)
CHARTED = {
    "none": Case(CLIENTS),
    **{f"shared {loss}%": Case(CLIENTS, shared_loss=loss) for loss in LOSSES},
    **{f"others {loss}%": Case(CLIENTS, other_loss=loss) for loss in LOSSES},
}
CASES = {
    "idle": Case(0),
    **CHARTED,
    "one circuit": Case(1),
    **{f"one circuit, shared {loss}%": Case(1, shared_loss=loss) for loss in LOSSES},
    **{f"beside {name.upper()}": Case(CLIENTS, rival=name) for name in ("cubic", "bbr")},
}

Results = dict[str, dict[str, Result]]
"""By case, and then by transport."""


def run_transport(args: argparse.Namespace) -> None:
    """Prints each case's name and result, as a line of JSON."""
    enter_private_network()
    command, is_dtls = [os.environ["SEALION"], "--EnclaveMode", args.mode], args.alone == "dtls"
    with (
        Links("cubic" if is_dtls else args.alone) as links,
        LossyNetwork(command, is_dtls, links, args.keep and args.keep / args.alone) as network,
    ):
        for name in args.cases:
            case = CASES[name]
            times = (args.settle, args.seconds) if case.circuits else (1, 3)
            print(json.dumps([name, asdict(network.measure(case, *times))]), flush=True)


def run_all(args: argparse.Namespace) -> Results:
    results: Results = {name: {} for name in args.cases}
    for transport in args.transports:
        command = [sys.executable, *sys.argv, "--alone", transport]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            for name, fields in map(json.loads, child.stdout):
                result = results[name][transport] = Result(**fields)
                print(f"{TRANSPORTS[transport]}, {name}: {describe(result)}", file=sys.stderr)
        if child.returncode:
            sys.exit(child.returncode)
    return results


def describe(result: Result) -> str:
    rival = f" (TCP {result.rival_mbit:.1f})" if result.rival_mbit else ""
    delays = " / ".join(f"{result.delay(percentile):.0f}" for percentile in (50, 95, 99))
    return f"{result.mbit:.1f}{rival}; {delays}"


def print_table(results: Results, transports: list[str]) -> None:
    peers = [name for name in transports if name != "dtls" and "dtls" in transports]
    titles = [TRANSPORTS[name] for name in transports] + [f"To {name.upper()}" for name in peers]
    print("Goodput in Mbit/s; then a quiet circuit's delay in ms, as median / p95 / p99.\n")
    print("| Case |", " | ".join(titles), "|\n|---" + "|---" * len(titles) + "|")
    for name, row in results.items():
        ratios = [f"{row['dtls'].mbit / row[p].mbit:.2f}" if row[p].mbit else "" for p in peers]
        print(f"| {name} |", " | ".join([*map(describe, row.values()), *ratios]), "|")


def draw(results: Results, transports: list[str]) -> str:
    rows = {name: row.values() for name, row in results.items() if name in CHARTED}
    goodput = {name: [(each.mbit,) for each in row] for name, row in rows.items()}
    delay = {name: [(each.delay(50), each.delay(95)) for each in row] for name, row in rows.items()}
    panels = {
        "Goodput of eight circuits in Mbit/s, by where packets are lost": goodput,
        "A quiet circuit's delay in ms: the median, and a line to the 95th percentile": delay,
    }
    return chart.bars([TRANSPORTS[name] for name in transports], panels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--mode", choices=("emulated", "none"), default="emulated", help="the EnclaveMode")
    add("--transports", nargs="+", choices=TRANSPORTS, default=list(TRANSPORTS))
    add("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    add("--settle", type=float, default=10, help="seconds before each measurement (10)")
    add("--seconds", type=float, default=20, help="the length of each measurement (20)")
    add("--svg", type=Path, default=Path("lossy.svg"), help="the chart (lossy.svg)")
    add("--keep", type=Path, metavar="DIR", help="leave torrcs and logs in this new folder")
    add("--alone", choices=TRANSPORTS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if "SEALION" not in os.environ:
        parser.error("set SEALION to the binary")
    if args.alone:
        run_transport(args)
        return
    results = run_all(args)
    print_table(results, args.transports)
    if set(results) & set(CHARTED):
        args.svg.write_text(draw(results, args.transports))
        print(f"\nThe chart is in {args.svg}.")


if __name__ == "__main__":
    try:
        main()
    except (Failure, OSError) as error:
        sys.exit(f"lossy.py: {error}")
