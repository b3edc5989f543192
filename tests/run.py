"""Tests the binary in $SEALION among C tor nodes, in one private network for each EnclaveMode."""

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import lifecycle
import orport
from tornet import Failure, Network, NodeSpec, Role, enter_private_network, interop

MODES = ("emulated", "none")
INTEROP = (
    "listed",
    "guard",
    "middle",
    "exit",
    "resolve",
    "exit-policy",
    "begin-dir",
    "stock-client",
)
CHECKS: dict[str, interop.Check] = {
    **{name: interop.RELAY_CHECKS[name] for name in INTEROP},
    "three-hops": interop.carries(("foreign1", "foreign2", interop.FOREIGN)),
    **orport.CHECKS,
    **lifecycle.CHECKS,
}
LOG_LINES = 25


def run_mode(command: Sequence[str], names: Sequence[str], keep: Path | None) -> int:
    """Prints a line for each check, and returns how many passed."""
    relays = [
        *interop.relays_for(command, names),
        *(NodeSpec(name, Role.RELAY, command) for name in ("foreign1", "foreign2")),
    ]
    with contextlib.ExitStack() as stack:
        try:
            network = stack.enter_context(Network(relays, keep=keep))
        except Failure as error:
            print(f"FAIL no network: {error}", flush=True)
            return 0
        passed = sum(interop.run_one(network, name, CHECKS[name]) for name in names)
        if passed < len(names):
            show_logs(network)
        return passed


def show_logs(network: Network) -> None:
    for name, node in network.nodes.items():
        if node.spec.foreign:
            lines = node.process.log.read_text(errors="replace").splitlines()
            print(f"--- the end of {name}'s log", *lines[-LOG_LINES:], sep="\n", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--mode", choices=MODES, help="test only this EnclaveMode")
    add("--only", metavar="NAME,...", default=",".join(CHECKS), help=", ".join(CHECKS))
    add("--keep", type=Path, metavar="DIR", help="leave torrcs and logs in this new folder")
    args = parser.parse_args()
    names = args.only.split(",")
    if unknown := set(names) - set(CHECKS):
        parser.error(f"no such check: {', '.join(sorted(unknown))}")
    if "SEALION" not in os.environ:
        parser.error("set SEALION to the binary, or run tools/test")

    enter_private_network()
    modes = [args.mode] if args.mode else MODES
    passed = 0
    for mode in modes:
        print(f"EnclaveMode {mode}", flush=True)
        command = [os.environ["SEALION"], "--EnclaveMode", mode]
        passed += run_mode(command, names, args.keep and args.keep / mode)
    failed = len(modes) * len(names) - passed
    print(f"{passed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
