"""A bare Tor client, for what no real one will do. It checks nobody's identity."""

import base64
import hashlib
import hmac
import ipaddress
import re
import secrets
import socket
import ssl
import struct
from dataclasses import dataclass
from typing import Self

from libcrypto import X25519, AesCtr
from tornet import Network
from tornet.torrc import HOST
from tornet.waiting import require

PADDING, RELAY, DESTROY, CREATE_FAST, CREATED_FAST, VERSIONS, NETINFO = 0, 3, 4, 5, 6, 7, 8
RELAY_EARLY, CREATE2, CREATED2, CERTS, AUTH_CHALLENGE = 9, 10, 11, 129, 130
BEGIN, DATA, END, DROP, RESOLVE, RESOLVED, EXTEND2, EXTENDED2 = 1, 2, 3, 10, 11, 12, 14, 15
LOOPBACK = bytes([0, 0, 0, 0, 4, 4, 127, 0, 0, 1, 0])
"""A NETINFO cell's body."""
BODY = 509
NTOR = b"ntor-curve25519-sha256-1"


@dataclass(frozen=True)
class Relay:
    address: str
    port: int
    identity: bytes
    onion_key: bytes

    @classmethod
    def parse(cls, descriptor: str) -> "Relay":
        def field(keyword: str) -> str:
            return re.findall(f"^{keyword} (.*)", descriptor, re.MULTILINE)[0]

        _, address, port, *_ = field("router").split()
        onion_key = base64.b64decode(field("ntor-onion-key") + "=")
        return cls(address, int(port), bytes.fromhex(field("fingerprint")), onion_key)

    @classmethod
    def listed(cls, network: Network, name: str) -> "Relay":
        return cls.parse(network.fetch(f"/tor/server/fp/{network.fingerprints[name]}"))

    def onionskin(self, ours: bytes) -> bytes:
        return struct.pack("!HH", 2, 84) + self.identity + self.onion_key + ours


def ntor_keys(shared: bytes, relay: Relay, client: bytes, server: bytes) -> bytes:
    """From both exchanges, and the two ends' public keys for this circuit."""
    secret = shared + relay.identity + relay.onion_key + client + server + NTOR
    key, blocks = hmac.digest(NTOR + b":key_extract", secret, "sha256"), [b""]
    for number in (1, 2, 3):
        info = blocks[-1] + NTOR + b":key_expand" + bytes([number])
        blocks.append(hmac.digest(key, info, "sha256"))
    return b"".join(blocks)


class Cells:
    """Either end of a channel, once both have sent VERSIONS."""

    def __init__(self, tls: ssl.SSLSocket) -> None:
        self.socket, self._input = tls, bytearray()
        tls.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        tls.sendall(struct.pack("!HBHH", 0, VERSIONS, 2, 5))
        self._read(int.from_bytes(self._read(5)[3:]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def has_input(self) -> bool:
        return bool(self._input or self.socket.pending())

    def send(self, circuit: int, command: int, body: bytes) -> None:
        head = struct.pack("!IB", circuit, command)
        rest = len(body).to_bytes(2) + body if command >= 128 else body.ljust(BODY, b"\0")
        self.socket.sendall(head + rest)

    def receive(self) -> tuple[int, int, bytes]:
        circuit, command = struct.unpack("!IB", self._read(5))
        length = int.from_bytes(self._read(2)) if command >= 128 else BODY
        return circuit, command, self._read(length)

    def receive_on(self, wanted: int) -> tuple[int, bytes]:
        """The circuit's next cell. Others' are dropped."""
        cells = (self.receive() for _ in range(100))
        found = next((cell[1:] for cell in cells if cell[0] == wanted), None)
        require(found, "nothing came on the circuit")
        return found

    def _read(self, size: int) -> bytes:
        while len(self._input) < size:
            if not (more := self.socket.recv(1 << 14)):
                raise ConnectionError("the other end closed the connection")
            self._input += more
        data = bytes(self._input[:size])
        del self._input[:size]
        return data


class Link(Cells):
    def __init__(self, port: int) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        super().__init__(context.wrap_socket(socket.create_connection((HOST, port), 30)))
        self.last_id = 1 << 31
        for _ in range(3):
            self.receive()
        self.send(0, NETINFO, LOOPBACK)

    def new_id(self) -> int:
        self.last_id += 1
        return self.last_id


class Circuit:
    """It sends no SENDME, and speaks only to its last hop. With `first`, that hop too gets ntor."""

    def __init__(self, link: Link, *further: Relay, first: Relay | None = None) -> None:
        self.link, self.id = link, link.new_id()
        self._layers: list[tuple[AesCtr, AesCtr]] = []
        if first:
            ours = X25519()
            link.send(self.id, CREATE2, first.onionskin(ours.public))
            self._finish_ntor(first, ours, link.receive_on(self.id)[1])
        else:
            self._create_fast()
        for relay in further:
            self._extend(relay)

    def send(self, command: int, stream: int, body: bytes) -> list[bytes]:
        """Gives the cell as it comes to each hop, and last in clear."""
        cell = struct.pack("!BHHIH498s", command, 0, stream, 0, len(body), body)
        self._digest.update(cell)
        stages = [cell[:5] + self._digest.digest()[:4] + cell[9:]]
        for forward, _ in reversed(self._layers):
            stages.insert(0, forward.apply(stages[0]))
        self.link.send(self.id, RELAY_EARLY if command == EXTEND2 else RELAY, stages[0])
        return stages

    def receive(self) -> tuple[int, int, bytes]:
        """A message's command, stream and body."""
        kind, cell = self.link.receive_on(self.id)
        require(kind == RELAY, f"the circuit was closed, with reason {cell[0]}")
        for _, backward in self._layers:
            cell = backward.apply(cell)
        command, recognized, stream, _, length = struct.unpack_from("!BHHIH", cell)
        require(recognized == 0, "a cell does not decrypt")
        return command, stream, cell[11 : 11 + length]

    def begin(self, stream: int, port: int) -> None:
        self.send(BEGIN, stream, f"{HOST}:{port}\0".encode())

    def _extend(self, relay: Relay) -> None:
        ours, ip = X25519(), ipaddress.ip_address(relay.address).packed
        place = bytes([len(ip) // 16, len(ip) + 2]) + ip + relay.port.to_bytes(2)
        specifiers = b"\x02" + place + b"\x02\x14" + relay.identity
        self.send(EXTEND2, 0, specifiers + relay.onionskin(ours.public))
        command, _, reply = self.receive()
        require(command == EXTENDED2, f"EXTEND2 got message {command}")
        self._finish_ntor(relay, ours, reply)

    def _finish_ntor(self, relay: Relay, ours: X25519, reply: bytes) -> None:
        theirs = reply[2:34]
        shared = ours.exchange(theirs) + ours.exchange(relay.onion_key)
        self._add_hop(ntor_keys(shared, relay, ours.public, theirs))

    def _create_fast(self) -> None:
        ours = secrets.token_bytes(20)
        self.link.send(self.id, CREATE_FAST, ours)
        command, body = self.link.receive_on(self.id)
        require(command == CREATED_FAST, f"CREATE_FAST got cell {command}, with reason {body[0]}")
        blocks = (hashlib.sha1(ours + body[:20] + bytes([n])).digest() for n in range(1, 5))
        self._add_hop(b"".join(blocks))

    def _add_hop(self, keys: bytes) -> None:
        self._digest = hashlib.sha1(keys[:20])
        self._layers.append((AesCtr(keys[40:56]), AesCtr(keys[56:72])))
