"""All that a node's host is shown, and what it could read if there were no enclave."""

import base64
import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import libcrypto
from tornet import Failure, Network, directory
from tornet.control import Controller
from tornet.torrc import HOST

_PAGE = 4096
_EVENTS = "BW CONF_CHANGED DEBUG DESCCHANGED ERR INFO NEWCONSENSUS NOTICE STATUS_SERVER WARN"
_FIELD = 2**255 - 19
_ORDER = 2**252 + 27742317777372353535851937790883648493
_NEARBY = 512


def recorded(number: int, folder: Path) -> list[str]:
    """The options under which a host keeps everything."""
    return [
        f"TestingRecordLinks {folder / 'links'}",
        f"MetricsPort {HOST}:{6400 + number}",
        f"MetricsPortPolicy accept {HOST}",
        f"ControlPort {HOST}:{6500 + number}",
        "Log debug stdout",
        "SafeLogging 0",
    ]


class Host:
    """That of a node with the `recorded` options."""

    def __init__(self, network: Network, name: str) -> None:
        self._folder, self._pid = network.root / name, network.nodes[name].process.pid
        torrc = (self._folder / "torrc").read_text()
        self._metrics, control = (
            int(re.findall(rf"^{port} .*:(\d+)$", torrc, re.M)[0])
            for port in ("MetricsPort", "ControlPort")
        )
        self._control = network.wait(f"{name}'s control port", lambda: Controller(control))
        self._control.command(f"SETEVENTS {_EVENTS}")

    def sees(self) -> bytes:
        """Every frame, file, log line and event so far, and the metrics and replies of now."""
        said = [directory.fetch(self._metrics, "/metrics")]
        for line in self._control.get_info("info/names").splitlines():
            with contextlib.suppress(Failure):
                said.append(self._control.get_info(line.split()[0]))
        said += [" ".join(event.words) for event in self._control.events]
        files = []
        for path in self._folder.rglob("*"):
            # Sled replaces its files, and some are folders.
            with contextlib.suppress(OSError):
                files.append(path.read_bytes())
        return b"".join(files) + "\n".join(said).encode()

    def memory(self) -> bytes:
        """The pages in use. The emulator leaks here all that an enclave would keep."""
        return b"".join(pages for _, pages in self._pages())

    def rewrite_memory(self, old: bytes, new: bytes) -> None:
        with Path(f"/proc/{self._pid}/mem").open("r+b", 0) as memory:
            for address, pages in self._pages():
                for found in re.finditer(re.escape(old), pages):
                    memory.seek(address + found.start())
                    memory.write(new)

    def rewrite_files(self, old: bytes, new: bytes) -> None:
        for path in (self._folder / "data").rglob("*"):
            with contextlib.suppress(OSError):
                if old in (contents := path.read_bytes()):
                    path.write_bytes(contents.replace(old, new))

    def _pages(self) -> Iterator[tuple[int, bytes]]:
        process = Path(f"/proc/{self._pid}")
        spans = re.findall(r"^(\w+)-(\w+) rw", (process / "maps").read_text(), re.M)
        with (
            (process / "mem").open("rb", 0) as memory,
            (process / "pagemap").open("rb", 0) as table,
        ):
            for start, end in ((int(edge, 16) // _PAGE for edge in span) for span in spans):
                table.seek(8 * start)
                flags = table.read(8 * (end - start))[7::8]
                for run in re.finditer(rb"[\x80-\xff]+", flags):
                    with contextlib.suppress(OSError):
                        address = memory.seek((start + run.start()) * _PAGE)
                        yield address, memory.read(len(run[0]) * _PAGE)


def forms(secret: bytes) -> list[bytes]:
    """The ways in which a frame, a file or a line of text could hold it."""
    in_base64 = (base64.b64encode(secret[skip:])[:-4] for skip in range(3))
    return [secret, secret[::-1], secret.hex().encode(), secret.hex().upper().encode(), *in_base64]


def holds(seen: bytes, secrets: Iterable[bytes]) -> bool:
    return any(form in seen for secret in secrets for form in forms(secret))


def _around(memory: bytes, public: bytes) -> Iterator[bytes]:
    """A secret key is kept beside its public one."""
    for found in re.finditer(re.escape(public), memory):
        for start in range(max(found.start() - _NEARBY, 0), found.end() + _NEARBY, 8):
            yield memory[start : start + 32]


def x25519_secret(memory: bytes, public: bytes) -> bytes | None:
    pairs = (
        each for each in set(_around(memory, public)) if libcrypto.X25519(each).public == public
    )
    return next(pairs, None)


def ed25519_seed(memory: bytes, public: bytes) -> bytes | None:
    seeds = set(_around(memory, public))
    return next((seed for seed in seeds if libcrypto.Ed25519(seed).public == public), None)


def ed25519_scalar(memory: bytes, public: bytes) -> bytes | None:
    """Of a key that has no seed. X25519 checks it, as a multiple of 8 in the right range."""
    y = int.from_bytes(public, "little") % 2**255
    wanted = ((1 + y) * pow(1 - y, -1, _FIELD) % _FIELD).to_bytes(32, "little")
    for candidate in set(_around(memory, public)):
        for scalar in (sign * int.from_bytes(candidate, "little") for sign in (1, -1)):
            clamped = scalar * pow(8, -1, _ORDER) % _ORDER * 8
            if (
                clamped >> 254 == 1
                and libcrypto.X25519(clamped.to_bytes(32, "little")).public == wanted
            ):
                return candidate
    return None


def rsa_modulus(document: str, keyword: str) -> int:
    """Of the key in the object that follows this keyword."""
    text = re.findall(rf"^{keyword}\n-----BEGIN.*\n([^-]+)", document, re.M)[0]
    der = base64.b64decode(text)
    return int.from_bytes(der[-5 - (256 if len(der) > 256 else 128) : -5])


def rsa_prime(memory: bytes, modulus: int) -> bytes | None:
    """In the order of bytes that DER has."""
    size = modulus.bit_length() // 16
    ends = re.finditer(rb"[\xc0-\xff]", memory[size - 1 :: 8])
    for start in (8 * end.start() for end in ends if memory[8 * end.start()] & 1):
        if modulus % int.from_bytes(memory[start : start + size], "little") == 0:
            return memory[start : start + size][::-1]
    return None
