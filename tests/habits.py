"""What an operator who comes from C tor relies on: its options, reloads, and a gentle stop."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import companions
from operating import await_descriptor, await_log, log_of, reload, running, sealion
from tornet import Failure, Network, NodeSpec, Role, StreamRefused, interop
from tornet.interop import FOREIGN
from tornet.process import find_tor_program
from tornet.torrc import HOST
from tornet.traffic import MIB, read_exactly, request
from tornet.waiting import require, retry

SAMPLES = Path(__file__).parents[1] / "crates/host-runner/tests/torrcs"


class OperatedNetwork(Network):
    def __init__(self, command: Sequence[str], keep: Path | None = None) -> None:
        super().__init__(interop.relays_for(command, []), keep=keep)

    def prepare(self) -> None:
        options = [*companions.options(), f"ControlSocket {self.root / FOREIGN / 'control'}"]
        self.relays[0] = replace(self.relays[0], options=options)


def check_options(network: Network) -> str:
    tor = [find_tor_program("tor"), "--defaults-torrc", network.root / "empty", "--quiet"]

    def theirs(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run([*tor, *arguments], capture_output=True, text=True, check=False)

    names = set(theirs("--list-torrc-options").stdout.split())
    missing = names - set(sealion("--list-torrc-options").stdout.split())
    require(len(names) > 300 and not missing, f"the table lacks {sorted(missing)}")
    # Older releases lack some options of the samples.
    if "FamilyId" not in names:
        return f"all {len(names)} options; this C tor is too old to compare the samples with"
    samples = [path for path in sorted(SAMPLES.glob("*.torrc")) if "bom" not in path.name]
    with contextlib.chdir(SAMPLES):
        for path in samples:
            arguments = ("-f", path.name, "--dump-config", "short")
            their, our = theirs(*arguments), sealion(*arguments)
            same = our.stdout == their.stdout if their.returncode == 0 else our.returncode == 1
            require(same, f"{path.name}: C tor has {their.stdout!r}, and we {our.stdout!r}")
    return f"all {len(names)} options, and C tor's very dump or refusal for {len(samples)} files"


@contextlib.contextmanager
def _download(network: Network, relay: str) -> Iterator[None]:
    """One that starts before the block, and has to end after it."""
    path, size = ("relay0", "exit0", relay), 6 * MIB
    interop.warm_up(network, path)
    with (
        network.client.circuit(path) as circuit,
        network.client.stream(circuit, HOST, network.traffic.port) as sock,
    ):
        sock.sendall(request(0, size))
        read_exactly(sock, 1)
        yield
        read_exactly(sock, size + 63)


def _spec(network: Network, name: str, *options: str) -> NodeSpec:
    limit = ["RelayBandwidthRate 100 KBytes"]
    return NodeSpec(name, Role.EXIT, network.nodes[FOREIGN].spec.command, [*limit, *options])


def check_reload(network: Network) -> str:
    name, spec = "reloaded", _spec(network, "reloaded", "OfflineMasterKey 1")
    torrc, safe = network.root / name / "torrc", network.root / "safe"
    keys = torrc.with_name("data") / "keys"

    def renew() -> None:
        done = sealion("--keygen", "--no-passphrase", "--DataDirectory", safe)
        require(done.returncode == 0, done.stdout)
        keys.mkdir(parents=True, exist_ok=True)
        for file in ("secret_id_key", "ed25519_signing_cert", "ed25519_signing_secret_key"):
            shutil.copy(safe / "keys" / file, keys)

    def refused(cause: str) -> None:
        start = len(log_of(network, name))
        os.kill(node.process.pid, signal.SIGHUP)
        said = await_log(network, name, "Keeping the old configuration", start)
        require(cause in said, f"it said: {said}")

    def certificate() -> str:
        return re.search(r"CERT-----\n([^-]+)", await_descriptor(network, name))[1]

    renew()
    with running(network, spec) as node:
        network.admit(name)
        good, first = torrc.read_text(), certificate()
        with _download(network, name):
            for text, cause in [
                (f"RelayBandwithRate 1 MB\n{good}", "line 1: unknown option"),
                (f"{good}ControlPort 1", "ControlPort needs a restart"),
                ("\0", "not a text file"),
            ]:
                torrc.write_text(text)
                refused(cause)
            torrc.unlink()
            refused("No such file")
            torrc.mkdir()
            refused("Is a directory")
            torrc.rmdir()
            torrc.write_text(good.replace("100 KBytes", "9 MBytes"))
            renew()
            reload(network, name, [f"ExitPolicy reject *:{network.traffic.port}"])
        await_descriptor(network, name, f"\nbandwidth {9 * MIB} ")
        network.wait("the new key", lambda: require(certificate() != first, "it has the old one"))
        with network.client.circuit(("relay0", "exit0", name)) as circuit:
            try:
                with network.client.stream(circuit, HOST, network.traffic.port):
                    raise Failure("the new exit policy is not in force")
            except StreamRefused:
                pass
    return "a download outlasted five refused reloads, and a new policy, rate and signing key"


def check_drain(network: Network) -> str:
    name = "draining"
    spec = _spec(network, name, "RelayBandwidthRate 1 MBytes", "ShutdownWaitLength 10 minutes")
    with running(network, spec) as node:
        network.admit(name)
        with _download(network, name):
            os.kill(node.process.pid, signal.SIGINT)
            await_log(network, name, "Taking no new connections or circuits")
            time.sleep(1)
            took_one = False
            with contextlib.suppress(Failure), network.client.circuit(("relay0", name)):
                took_one = True
            require(not took_one, "a draining relay took a circuit")
        # Others may have built circuits of their own through it.
        os.kill(node.process.pid, signal.SIGINT)
        retry("a clean exit", lambda: require(node.process.exit_status() == 0, "none"), 30, 0.1)
    return "after SIGINT a download finished and a circuit was refused; a second one stopped it"


CHECKS = {"options": check_options, "reload": check_reload, "drain": check_drain}
