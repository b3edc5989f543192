"""What an operator does to a node: read its log and descriptor, and change its torrc."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from tornet import Network, Node, NodeSpec
from tornet.waiting import require


def sealion(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    """Runs a command of the binary's to its end. Its errors are in its output too."""
    return subprocess.run(
        [os.environ["SEALION"], *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # The search for an RSA key's primes has a long tail, on a busy machine.
        timeout=600,
        check=False,
    )


def log_of(network: Network, name: str) -> str:
    return (network.root / name / "log").read_text(errors="replace")


def await_log(network: Network, name: str, text: str, start: int = 0) -> str:
    """The first line with `text`, after `start` characters of the log."""

    def find() -> str:
        found = [line for line in log_of(network, name)[start:].splitlines() if text in line]
        require(found, "its log does not say so")
        return found[0].partition("] ")[2]

    return network.wait(f"{name} to say {text!r}", find)


def await_descriptor(network: Network, name: str, text: str = "") -> str:
    """The descriptor that the first authority holds, once it has `text` in it."""

    def fetch() -> str:
        descriptor = network.fetch(f"/tor/server/fp/{fingerprint(network, name)}")
        require(text in descriptor, "the authority's copy lacks it")
        return descriptor

    return network.wait(f"{name} to publish {text!r}", fetch)


def is_published(network: Network, name: str) -> bool:
    return f"router {name} " in network.fetch("/tor/server/all")


def fingerprint(network: Network, name: str) -> str:
    path = network.root / name / "data" / "fingerprint"
    return network.wait(f"{name}'s fingerprint", path.read_text).split()[1]


def reload(network: Network, name: str, first_lines: Sequence[str]) -> None:
    """Puts lines at the top of the node's torrc, and has it take them up."""
    torrc, start = network.root / name / "torrc", len(log_of(network, name))
    torrc.write_text("\n".join([*first_lines, torrc.read_text()]))
    os.kill(network.nodes[name].process.pid, signal.SIGHUP)
    await_log(network, name, "new configuration is in force", start)


@contextlib.contextmanager
def running(network: Network, spec: NodeSpec) -> Iterator[Node]:
    """A node that joins the network for one check."""
    try:
        yield network.start(spec)
    finally:
        network.stop(spec.name)
