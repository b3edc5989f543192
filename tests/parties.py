"""Servers, parties and circuits for the checks of sealion-eval."""

import contextlib
import os
import re
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from tornet.process import ProcessTree
from tornet.waiting import require, retry
from web import expect, run, started

ROOT = Path(__file__).resolve().parent.parent
PUBLISHED = ROOT.parent / "shared/data/circuits"
EXAMPLE = ROOT / "crates/secure-eval/examples/clients.sfe"
CELLS = 256
# A party sends its hello, a record for old middleboxes, its key, its request and its inputs.
REQUEST, INPUTS = 3, 4


def command(*arguments, mode="emulated") -> list[str]:
    return [os.environ["SEALION_EVAL"], "--enclave-mode", mode, *map(str, arguments)]


def evaluate(*arguments, **more) -> str:
    return run(*command(*arguments), **more)


def hash_of(circuit: Path) -> str:
    return evaluate("inspect", circuit).split()[-1]


def automaton(path: Path, gates: int) -> Callable[[int, int], str]:
    """Writes at least so many gates of rule 30, each with a new wire. Gives what they compute."""
    steps, half = -(-gates // (2 * CELLS)), CELLS // 2
    with path.open("w") as file:
        for letter, first in (("S", 0), ("C", half)):
            print(letter, *range(first, first + half), file=file)
        for old in range(0, 2 * CELLS * steps, 2 * CELLS):
            file.writelines(
                f"V {old + at} {old + (at + 1) % CELLS} {old + CELLS + at}\n"
                f"X {old + (at - 1) % CELLS} {old + CELLS + at} {old + 2 * CELLS + at}\n"
                for at in range(CELLS)
            )
        print("O", *range(2 * CELLS * steps, 2 * CELLS * steps + CELLS), file=file)

    def compute(low: int, high: int) -> str:
        row, last = high << half | low, CELLS - 1
        for _ in range(steps):
            row = ((row << 1 | row >> last) ^ (row | row >> 1 | row << last)) % (1 << CELLS)
        return f"{row:0{CELLS // 4}x}"

    return compute


class Party(subprocess.Popen):
    """It starts at once."""

    def __init__(self, arguments: list[str]) -> None:
        super().__init__(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def outputs(self) -> list[str]:
        printed, self.said = self.communicate(timeout=200)
        require(self.returncode == 0, f"a party ends with {self.returncode}: {self.said}")
        return printed.split()

    def refused(self, *causes: str) -> None:
        printed, said = self.communicate(timeout=200)
        require((self.returncode, printed) == (1, ""), f"{self.returncode}, {printed!r}: {said}")
        expect(said, *causes)


class Table:
    """A folder, a server, and a key for each role."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.address, self.keys = folder, "", {}

    def key(self, holder: str) -> str:
        if holder not in self.keys:
            self.keys[holder] = evaluate("keygen", self.folder / f"{holder}.pem").strip()
        return self.keys[holder]

    @contextlib.contextmanager
    def serving(self, *arguments) -> Iterator[ProcessTree]:
        serve = command("serve", "--listen", "127.0.0.1:0", *arguments)
        with started(serve, self.folder, "listening on") as tree:
            self.address = re.search(r"listening on (\S+)", tree.log.read_text())[1]
            yield tree

    def party(self, role, roles, *options, task="join", holder=None, via=None, **more) -> Party:
        """It names the other roles with their own keys."""
        others = [f"--party={other}={self.key(other)}" for other in roles if other != role]
        self.key(holder := holder or role)
        own = ("--key", self.folder / f"{holder}.pem", "--role", role, "--timeout", 180)
        return Party(command(task, via or self.address, *own, *others, *options, **more))


@contextlib.contextmanager
def table() -> Iterator[Table]:
    with tempfile.TemporaryDirectory(prefix="eval-") as folder:
        yield Table(Path(folder))


class Tap:
    """Passes on one party's TLS records, and keeps them.

    `change` is given those that it has sent so far, and gives what goes in place of its inputs.
    """

    def __init__(self, server: str, change=None) -> None:
        self.records = {"up": [], "down": []}
        self.listener, self.change = socket.create_server(("127.0.0.1", 0)), change
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.thread = threading.Thread(target=self._serve, args=[server], daemon=True)
        self.thread.start()

    def await_records(self, way: str, count: int) -> None:
        retry("records", lambda: require(len(self.records[way]) >= count, "too few"), 120, 0.02)

    def _serve(self, server: str) -> None:
        with self.listener, self.listener.accept()[0] as near, connect(server) as far:
            down = threading.Thread(target=self._pass, args=("down", far, near), daemon=True)
            down.start()
            self._pass("up", near, far)
            down.join(200)

    def _pass(self, way: str, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError), source.makefile("rb") as stream:
            while head := stream.read(5):
                record = head + stream.read(int.from_bytes(head[3:]))
                if self.change and (way, len(self.records[way])) == ("up", INPUTS):
                    record = self.change(self.records[way])
                sink.sendall(record)
                self.records[way].append(record)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


def connect(address: str) -> socket.socket:
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=200)
