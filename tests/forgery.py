"""What the holder of a relay's or an authority's keys can sign."""

import base64
import hashlib
import re
import secrets
import ssl
import struct
import subprocess
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

from libcrypto import Ed25519
from rounds import stamp
from tornet.torrc import HOST

_RSA_IDENTITY, _SIGNING, _TLS, _CROSS = 2, 4, 5, 7


def _openssl(*arguments: str | Path, given: bytes = b"") -> bytes:
    return subprocess.run(
        ["openssl", *arguments], input=given, capture_output=True, check=True
    ).stdout


def _rsa_signature(key: Path, digest: bytes) -> bytes:
    return _openssl("pkeyutl", "-sign", "-inkey", key, given=digest)


def _armoured(label: str, contents: bytes) -> str:
    text = textwrap.fill(base64.b64encode(contents).decode(), 64)
    return f"-----BEGIN {label}-----\n{text}\n-----END {label}-----\n"


def _expiry() -> bytes:
    return (int(time.time()) // 3600 + 72).to_bytes(4)


def _certificate(kind: int, subject: bytes, signer: Ed25519) -> bytes:
    subject_kind = 3 if kind == _TLS else 1
    body = bytes([1, kind]) + _expiry() + bytes([subject_kind]) + subject
    body += struct.pack("!BHBB", 1, 32, 4, 0) + signer.public
    return body + signer.sign(body)


class Identity:
    """A new one, in C tor's files for a relay to import."""

    def __init__(self, keys: Path) -> None:
        keys.mkdir(mode=0o700, parents=True, exist_ok=True)
        seed, self._rsa = secrets.token_bytes(32), keys / "secret_id_key"
        self._master, expanded = Ed25519(seed), bytearray(hashlib.sha512(seed).digest())
        expanded[0] &= 248
        expanded[31] = expanded[31] & 63 | 64
        for half, key in (("secret", expanded), ("public", self._master.public)):
            head = f"== ed25519v1-{half}: type0 ==".encode().ljust(32, b"\0")
            (keys / f"ed25519_master_id_{half}_key").write_bytes(head + key)
        _openssl("genrsa", "-traditional", "-out", self._rsa, "1024")

    def link(self, signing: Ed25519, folder: Path) -> tuple[ssl.SSLContext, bytes]:
        """A TLS server, and the CERTS cell that makes it this relay."""
        tls, request = folder / "tls.pem", ("req", "-x509", "-subj", "/CN=relay.test")
        _openssl(*request, "-newkey", "rsa:2048", "-noenc", "-keyout", tls, "-out", tls)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tls)
        digest = hashlib.sha256(_openssl("x509", "-in", tls, "-outform", "DER")).digest()
        cross = self._master.public + _expiry()
        signed = hashlib.sha256(b"Tor TLS RSA/Ed25519 cross-certificate" + cross).digest()
        certificates = {
            _RSA_IDENTITY: _openssl(*request, "-key", self._rsa, "-outform", "DER"),
            _SIGNING: _certificate(_SIGNING, signing.public, self._master),
            _TLS: _certificate(_TLS, digest, signing),
            _CROSS: cross + b"\x80" + _rsa_signature(self._rsa, signed),
        }
        parts = (struct.pack("!BH", kind, len(one)) + one for kind, one in certificates.items())
        return context, bytes([len(certificates)]) + b"".join(parts)

    def descriptor(self, true: str, signing: Ed25519, **items: str) -> str:
        """The true one, with other arguments for some items."""
        text = true.partition("router-sig-ed25519")[0] + "router-sig-ed25519 "
        certificate = _armoured(
            "ED25519 CERT", _certificate(_SIGNING, signing.public, self._master)
        )
        text = re.sub(r"(?<=identity-ed25519\n)(.|\n)*?-END.*\n", certificate, text, count=1)
        for keyword, arguments in items.items():
            text = re.sub(f"(?m)^{keyword} .*", f"{keyword} {arguments}", text)
        digest = hashlib.sha256(b"Tor router descriptor signature v1" + text.encode()).digest()
        text += base64.b64encode(signing.sign(digest)).decode().rstrip("=") + "\nrouter-signature\n"
        digest = hashlib.sha1(text.encode()).digest()
        return text + _armoured("SIGNATURE", _rsa_signature(self._rsa, digest))


@dataclass(frozen=True)
class Voter:
    name: str
    identity: str
    keys: Path
    """Has tor-gencert's signing key and certificate."""

    def vote(
        self, parts: tuple[str, str, str], method: int, end: int, interval: int, number: int = 0
    ) -> str:
        """`parts` are an `Election`'s. Voters of different numbers differ in a little more."""
        (header, randomness, relays), delay = parts, interval // 5
        certificate = (self.keys / "authority_certificate").read_text()
        methods = " ".join(map(str, range(32, method + 1)))
        text = (
            f"network-status-version 3\nvote-status vote\nconsensus-methods {methods}\n"
            f"published {stamp(end - 9)}\nvalid-after {stamp(end)}\n"
            f"fresh-until {stamp(end + interval)}\n"
            f"valid-until {stamp(end + (3 + number % 2) * interval)}\n"
            f"voting-delay {delay} {delay}\n{header}"
            f"dir-source {self.name} {self.identity} {HOST} {HOST} {7900 + number} 5900\n"
            f"contact {self.name}  <{self.name}@tornet.test>\n{randomness}{certificate}{relays}"
            "directory-footer\ndirectory-signature "
        )
        return text + self.signature(hashlib.sha1(text.encode()).digest())

    def signature(self, digest: bytes) -> str:
        """What follows `directory-signature`."""
        public = (self.keys / "authority_certificate").read_text().split("-----")[6]
        key = hashlib.sha1(base64.b64decode(public)).hexdigest().upper()
        signed = _rsa_signature(self.keys / "authority_signing_key", digest)
        return f"{self.identity} {key}\n{_armoured('SIGNATURE', signed)}"
