"""Drives the example `load` against one relay, and measures what that costs the relay."""

import contextlib
import os
import resource
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tornet import Network, NodeSpec, Role
from tornet.torrc import HOST
from tornet.traffic import MIB
from tornet.waiting import require

GIB = 1024 * MIB
METRICS_PORT = 6200


@dataclass(frozen=True)
class Turn:
    """What a relay did in one stretch of load."""

    gib: float
    cpu: float
    seconds: float
    crossings: int

    @property
    def cpu_per_gib(self) -> float:
        return self.cpu / self.gib


class Load:
    """A generator whose circuits have been built."""

    def __init__(self, network: Network, name: str, generator: "subprocess.Popen[str]") -> None:
        self._node = network.nodes[name]
        self._generator = generator
        self.process = self._node.process
        require(self._answer() == "ready", "the load generator did not start")

    def run(self, seconds: float) -> Turn:
        crossings, cpu, began = self._crossings(), self.process.cpu_seconds(), time.monotonic()
        print(seconds, file=self._generator.stdin, flush=True)
        gib = int(self._answer()) / GIB
        seconds = time.monotonic() - began
        return Turn(gib, self.process.cpu_seconds() - cpu, seconds, self._crossings() - crossings)

    def open_files(self) -> int:
        return len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))

    def _answer(self) -> str:
        line = self._generator.stdout.readline().strip() if self._generator.stdout else ""
        require(bool(line), f"the load generator has failed at {self._node.spec.name}")
        return line

    def _crossings(self) -> int:
        """0 without an enclave."""
        ports = [line.split()[1] for line in self._node.spec.options if "MetricsPort " in line]
        if not ports:
            return 0
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{HOST}:{ports[0]}/metrics", timeout=30) as page:
            lines = [line.split() for line in page.read().decode().splitlines()]
        return sum(
            int(line[1]) for line in lines if line[:1] == ["sealion_enclave_crossings_total"]
        )


@contextlib.contextmanager
def load(network: Network, name: str, channels: int, circuits: int, *more: str) -> Iterator[Load]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    relay = [str(network.nodes[name].ports.orport), network.fingerprints[name]]
    command = [
        os.path.join(os.environ["EXAMPLES"], "load"),
        *relay,
        str(channels),
        str(circuits),
        *more,
    ]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as generator:
        try:
            yield Load(network, name, generator)
        finally:
            generator.kill()


def floor() -> float:
    """CPU seconds for a GiB."""
    return float(
        subprocess.check_output([os.path.join(os.environ["EXAMPLES"], "load"), "floor"], text=True)
    )


def sealion(name: str, number: int, mode: str, options: Sequence[str] = ()) -> NodeSpec:
    """With one worker, unless the options say otherwise."""
    metrics = [f"MetricsPort {METRICS_PORT + number}", f"MetricsPortPolicy accept {HOST}"]
    command = [os.environ["SEALION"], "--EnclaveMode", mode]
    return NodeSpec(name, Role.RELAY, command, [*metrics, "NumCPUs 1", *options])


def check_churn(network: Network, name: str) -> str:
    """The generator fails at the first cell that is lost, changed or out of order."""
    with load(network, name, 8, 64, "churn") as busy:
        return f"{busy.run(5).gib * 1024:.0f} MiB came through whole"
