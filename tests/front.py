"""An operator's own program on his relay's ORPort. It passes bytes on, until told otherwise."""

import contextlib
import select
import socket
import socketserver
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import raw
from tornet import Failure
from tornet.torrc import HOST

ADVERTISED, HIDDEN = 6600, 6601
OPTIONS = (f"ORPort {HOST}:{ADVERTISED} NoListen", f"ORPort {HOST}:{HIDDEN} NoAdvertise")


def ports_of(pid: int) -> set[int]:
    """The local ports of a process's TCP sockets."""
    own = set()
    for file in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            own.add(str(file.readlink()))
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    return {int(row[1][-4:], 16) for row in rows if f"socket:[{row[9]}]" in own}


class Front(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    block_on_close = False

    def __init__(self) -> None:
        super().__init__((HOST, ADVERTISED), socketserver.BaseRequestHandler)
        self.held: set[int] = set()
        """The ports of the callers whose bytes are kept back."""
        self.refusals = 0
        """How many callers have left a handshake that it answered."""
        self._passing: dict[int, socket.socket] = {}
        self._victim: tuple[int, Callable[[socket.socket], None]] | None = None

    @contextlib.contextmanager
    def answering(
        self, pid: int, link: tuple[ssl.SSLContext, bytes], serve: Callable[[raw.Cells], None]
    ) -> Iterator[None]:
        """Cuts this process off, and itself answers the channels that it opens next."""
        context, certificates = link

        def answer(caller: socket.socket) -> None:
            with context.wrap_socket(caller, server_side=True) as tls:
                try:
                    cells = raw.Cells(tls)
                    cells.send(0, raw.CERTS, certificates)
                    cells.send(0, raw.AUTH_CHALLENGE, bytes(32) + b"\0\1\0\3")
                    cells.send(0, raw.NETINFO, int(time.time()).to_bytes(4) + raw.LOOPBACK[4:])
                    cells.receive_on(0)
                except OSError:
                    self.refusals += 1
                    raise
                serve(cells)

        self.refusals, self._victim = 0, (pid, answer)
        for port in ports_of(pid):
            with contextlib.suppress(KeyError, OSError):
                self._passing[port].shutdown(socket.SHUT_RDWR)
        try:
            yield
        finally:
            self._victim = None

    def finish_request(self, request, client_address) -> None:
        port, victim = client_address[1], self._victim
        with contextlib.suppress(OSError, Failure):
            if victim and port in ports_of(victim[0]):
                victim[1](request)
            else:
                self._pass(request, port)

    def _pass(self, caller: socket.socket, port: int) -> None:
        def copy(source: socket.socket, target: socket.socket) -> None:
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with contextlib.suppress(OSError):
                while data := source.recv(1 << 16):
                    while port in self.held:
                        time.sleep(0.05)
                    target.sendall(data)
            with contextlib.suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)

        self._passing[port] = caller
        with socket.create_connection((HOST, HIDDEN)) as relay:
            threading.Thread(target=copy, args=(relay, caller), daemon=True).start()
            copy(caller, relay)


Edit = Callable[[bool, int, int, bytes], tuple[int, bytes]]
"""Takes whether a cell is going forward, its circuit, command and body, and gives the last two."""


def relay_cells(caller: raw.Cells, edit: Edit) -> None:
    """Between the caller and the true relay, until either closes."""
    with raw.Link(HIDDEN) as relay:
        ends = (caller, relay)
        while any(end.has_input() for end in ends) or _ready(ends, 30):
            for source, target in (ends, ends[::-1]):
                if source.has_input() or _ready([source], 0):
                    circuit, *cell = source.receive()
                    target.send(circuit, *edit(source is caller, circuit, *cell))


def _ready(ends, seconds: float) -> bool:
    return bool(select.select([end.socket for end in ends], [], [], seconds)[0])
