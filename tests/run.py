"""Tests the binary in $SEALION among C tor nodes, in private networks."""

import argparse
import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import arti
import attacks
import attestation
import clients
import companions
import dtls
import enclaves
import eval_program
import exit_rules
import floods
import habits
import identity
import library
import lifecycle
import mixed
import orport
import presence
import private
import protocols
import puppets
import release
import secrets_kept
import testnet
import tls_program
import web
import web_servers
import workers
from tornet import Failure, Network, NodeSpec, Role, enter_private_network, interop
from tornet.interop import FOREIGN

MODES = ("emulated", "none")
LOG_LINES = 25
NETWORKS_AT_ONCE = 4


@dataclass(frozen=True)
class Suite:
    """Checks that share a network."""

    name: str
    network: Callable[..., Network]
    """Takes the command, and `keep`."""
    checks: dict[str, interop.Check]
    modes: Sequence[str] = MODES[:1]
    """Those that it runs in, unless --mode names one."""
    needs_enclave: bool = False
    runs_alone: bool = False
    """It takes all of the machine's CPU and socket memory."""


def among_c_tor(relays: Callable[[Sequence[str]], list[NodeSpec]]) -> Callable[..., Network]:
    def network(command: Sequence[str], keep: Path | None) -> Network:
        specs = relays(command)
        return Network(specs, hsdirs=[spec.name for spec in specs if spec.foreign], keep=keep)

    return network


def five_copies(command: Sequence[str]) -> list[NodeSpec]:
    return interop.relays_for(command, ["onion"])


def full_exit(command: Sequence[str]) -> list[NodeSpec]:
    return [
        NodeSpec(FOREIGN, Role.EXIT, command, exit_rules.OPTIONS),
        NodeSpec(floods.VICTIM, Role.RELAY, command, floods.OPTIONS),
        # C tor extends over IPv6 only if it has such an ORPort itself.
        NodeSpec("relay0", Role.RELAY, options=["ORPort [::1]:5500"]),
        NodeSpec("exit0", Role.EXIT),
    ]


SUITES = (
    Suite(
        "interop",
        among_c_tor(five_copies),
        {
            **interop.RELAY_CHECKS,
            "three-hops": interop.carries(("foreign1", "foreign2", FOREIGN)),
            "attested-client": clients.check_c_tor_authorities,
            **protocols.CHECKS,
            **orport.CHECKS,
            **lifecycle.CHECKS,
        },
        MODES,
    ),
    Suite(
        "operation",
        among_c_tor(full_exit),
        {
            **exit_rules.CHECKS,
            "ipv6-links": protocols.check_ipv6_links,
            **presence.CHECKS,
            "family": protocols.check_family,
        },
    ),
    Suite("floods", among_c_tor(full_exit), floods.CHECKS, runs_alone=True),
    Suite(
        "attestation",
        among_c_tor(lambda command: interop.relays_for(command, [])),
        {**attestation.CHECKS, **identity.CHECKS},
        needs_enclave=True,
    ),
    Suite("dtls", dtls.DtlsNetwork, dtls.CHECKS),
    Suite("workers", workers.network, workers.CHECKS),
    Suite(
        "clients",
        clients.ClientNetwork,
        {**clients.CHECKS, **eval_program.IN_NETWORK},
        needs_enclave=True,
    ),
    Suite(
        "habits", habits.OperatedNetwork, {**habits.CHECKS, **companions.CHECKS}, needs_enclave=True
    ),
    Suite("mixed", mixed.MixedNetwork, mixed.CHECKS, needs_enclave=True),
    Suite("enclaves", enclaves.EnclaveNetwork, enclaves.CHECKS, needs_enclave=True),
    Suite("private", private.PrivateNetwork, private.CHECKS, needs_enclave=True),
    Suite("recorded", secrets_kept.RecordedNetwork, secrets_kept.CHECKS, needs_enclave=True),
    Suite("attacks", attacks.OperatorNetwork, attacks.CHECKS, MODES),
    Suite("testnet", testnet.NoNetwork, {**testnet.CHECKS, **release.CHECKS}, needs_enclave=True),
    Suite("library", testnet.NoNetwork, library.CHECKS, needs_enclave=True),
    Suite("web", web.Web, web_servers.CHECKS, needs_enclave=True),
    Suite("tls", web.Web, tls_program.CHECKS, needs_enclave=True),
    Suite("eval", testnet.NoNetwork, eval_program.CHECKS, needs_enclave=True),
    Suite("puppets", puppets.PuppetNetwork, puppets.CHECKS),
    Suite(
        "arti",
        among_c_tor(lambda command: [spec for spec in five_copies(command) if spec.foreign]),
        {"arti": arti.check_arti},
    ),
)
NAMES = [name for suite in SUITES for name in suite.checks]


def run_suite(suite: Suite, command: Sequence[str], names: Sequence[str], keep: Path | None) -> int:
    """Prints a line for each check, and returns how many passed."""
    with contextlib.ExitStack() as stack:
        try:
            network = stack.enter_context(suite.network(command, keep=keep))
        except Failure as error:
            print(f"FAIL no network: {error}", flush=True)
            return 0
        passed = sum(interop.run_one(network, name, suite.checks[name]) for name in names)
        if passed < len(names) and not keep:
            show_logs(network)
        return passed


def run_apart(mode: str, names: Sequence[str], keep: Path | None) -> list[str]:
    """Runs one suite in a process and a namespace of its own, and gives its verdicts."""
    command = [sys.executable, __file__, "--mode", mode, "--only", ",".join(names)]
    command += ["--keep", str(keep)] if keep else []
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
    lines = [line for line in output.splitlines() if not re.fullmatch(r"\d+ passed, .*", line)]
    print("\n".join(lines), flush=True)
    return [line for line in lines if line.startswith(("PASS ", "FAIL "))]


def show_logs(network: Network) -> None:
    for name, node in network.nodes.items():
        if node.spec.foreign:
            lines = node.process.log.read_text(errors="replace").splitlines()
            print(f"--- the end of {name}'s log", *lines[-LOG_LINES:], sep="\n", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--mode", choices=MODES, help="run every suite in this EnclaveMode, and in no other")
    add("--only", metavar="NAME,...", default=",".join(NAMES), help=", ".join(NAMES))
    add("--keep", type=Path, metavar="DIR", help="leave torrcs and logs in this new folder")
    args = parser.parse_args()
    wanted = set(args.only.split(","))
    if unknown := wanted - set(NAMES):
        parser.error(f"no such check: {', '.join(sorted(unknown))}")
    if "SEALION" not in os.environ:
        parser.error("set SEALION to the binary, or run tools/test")

    for names, is_possible, advice in [
        ({"arti"}, "ARTI" in os.environ, "set ARTI to what tools/get-arti prints"),
        (
            companions.CHECKS,
            os.getenv("COMPANIONS"),
            "set COMPANIONS to what tools/get-companions prints",
        ),
        (
            {"workers-churn", "eval-leaks", *library.EXAMPLES},
            "EXAMPLES" in os.environ,
            "set EXAMPLES to the folder of the built examples",
        ),
        (
            {*web_servers.CHECKS, *tls_program.CHECKS},
            os.getenv("SEALION_TLS") and os.getenv("WEB_SERVERS"),
            "set SEALION_TLS to that binary, and WEB_SERVERS to what tools/get-web-servers prints",
        ),
        (
            {*eval_program.CHECKS, *eval_program.IN_NETWORK},
            "SEALION_EVAL" in os.environ,
            "set SEALION_EVAL to that binary",
        ),
        (release.CHECKS, release.can_run(), f"it needs {', '.join(release.TOOLS)}"),
    ]:
        if not is_possible and (skipped := wanted.intersection(names)):
            print(f"SKIP {', '.join(sorted(skipped))}: {advice}")
            wanted -= skipped
    runs = []
    for suite in SUITES:
        names = [name for name in suite.checks if name in wanted]
        for mode in ([args.mode] if args.mode else suite.modes) if names else ():
            if suite.needs_enclave and mode == "none":
                print(f"SKIP {suite.name}: it needs an enclave")
            else:
                runs.append((suite, mode, names))

    if len(runs) == 1:
        enter_private_network()
        [(suite, mode, names)] = runs
        print(f"{suite.name}, EnclaveMode {mode}", flush=True)
        command = [os.environ["SEALION"], "--EnclaveMode", mode]
        passed = run_suite(suite, command, names, args.keep and args.keep / suite.name / mode)
    else:
        verdicts = []
        for alone, at_once in ((False, NETWORKS_AT_ONCE), (True, 1)):
            chosen = [run for run in runs if run[0].runs_alone == alone]
            with ThreadPoolExecutor(at_once) as pool:
                for lines in pool.map(lambda run: run_apart(*run[1:], args.keep), chosen):
                    verdicts += lines
        passed = sum(line.startswith("PASS ") for line in verdicts)
        print(*(line for line in verdicts if line.startswith("FAIL ")), sep="\n")
    total = sum(len(names) for _, _, names in runs)
    print(f"{passed} passed, {total - passed} failed")
    return 0 if passed == total else 1


if __name__ == "__main__":
    sys.exit(main())
