"""Debian's unmodified servers on the libssl of sealion-tls."""

import contextlib
import functools
import hashlib
import os
import re
import signal
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tornet.waiting import require, retry
from web import (
    FILES,
    MAIN,
    OTHER,
    SERVERS,
    Connection,
    Server,
    Web,
    curl,
    daemon_of,
    expect,
    processes,
    run,
    s_client,
    trusting,
)

VERSIONS = {"-tls1_2": "TLSv1.2", "-tls1_3": "TLSv1.3"}


def handshakes(web: Web, server: Server) -> None:
    trust = ("-CAfile", web.keys / "cert.pem", "-verify_hostname", MAIN)
    for flag, version in VERSIONS.items():
        kept = server.home / "session"
        first = s_client(server.port, flag, *trust, "-sess_out", kept)
        expect(first, f"New, {version}", "Verify return code: 0", "200 OK")
        # Enough to meet each worker.
        for _ in range(6):
            expect(s_client(server.port, flag, "-sess_in", kept), f"Reused, {version}", "200 OK")
    for options, sign in [
        (("-ciphersuites", "TLS_CHACHA20_POLY1305_SHA256"), "Cipher is TLS_CHACHA20"),
        (("-tls1_2", "-cipher", "AES128"), "Cipher is ECDHE-ECDSA-AES128-GCM"),
        # The first has no match, so this takes a HelloRetryRequest.
        (("-groups", "X448:P-384"), "secp384r1"),
        (("-groups", "P-256"), "prime256v1"),
    ]:
        expect(s_client(server.port, *options), sign, "200 OK")
    expect(s_client(server.port, "-tls1_1", "-cipher", "ALL@SECLEVEL=0"), "alert protocol version")
    expect(s_client(server.port, "-tls1_2", "-cipher", "kRSA"), "alert handshake failure")


def names_and_protocols(web: Web, server: Server) -> None:
    for flag in VERSIONS:
        shown = s_client(
            server.port, flag, "-CAfile", web.pki / "authority.pem", name=OTHER, path="/small"
        )
        expect(shown, f"subject=CN = {OTHER}", "RSA", "Verify return code: 0", "200 OK")
    for option, version in (("--http2", "2"), ("--http1.1", "1.1")):
        said = curl(
            server.port,
            "/medium",
            "-k",
            option,
            "-o",
            os.devnull,
            "-w",
            "%{http_version} %{size_download}",
        )
        require(said == f"{version} {FILES['medium']}", f"{option} gives {said}")
    plain = run("curl", "--silent", "--noproxy", "*", f"http://127.0.0.1:{server.port}/")
    expect(plain, "400", "plain HTTP")


def client_certificates(web: Web, server: Server) -> None:
    def showing(name):
        return ("-cert", web.pki / f"{name}.pem", "-key", web.pki / f"{name}.key")

    port, kept = server.guarded_port, server.home / "session"
    for flag in VERSIONS:
        for name in ("client", OTHER):
            shown = s_client(port, flag, *showing(name), "-sess_out", kept)
            expect(
                shown,
                "Acceptable client certificate CA names\nCN = authority",
                "200 OK",
                f"CN={name}",
            )
        expect(s_client(port, flag, "-sess_in", kept), "Reused", f"CN={OTHER}")
        s_client(server.port, flag, "-sess_out", kept)
        for options in (showing("stranger"), (), ("-sess_in", kept)):
            shown = s_client(port, flag, *options)
            # nginx shakes hands with anyone, and then answers with an error.
            sign = (
                "400 Bad"
                if server.name == "nginx"
                else "alert unknown ca"
                if "-cert" in options
                else "alert"
            )
            require(sign in shown and "200 OK" not in shown, f"with {options}: {shown[-600:]}")


def upstreams(web: Web, server: Server) -> None:
    answers = [server.get("/secure/").decode() for _ in range(6)]
    for answer in answers:
        expect(answer, "TLSv1.", "'client'")
    require(server.name == "apache" or "resumed" in "".join(answers), f"none resumes: {answers}")
    require(
        server.get("/secure/medium") == (web.top / "files/medium").read_bytes(), "it is damaged"
    )
    expect(curl(server.port, "/untrusted/", "-k", expect=22), "error: 50")


def large_transfers(web: Web, server: Server) -> None:
    large, copy = web.top / "files/large", server.home / "copy"
    digest = hashlib.sha256(large.read_bytes()).hexdigest()
    trust = ("--cacert", web.keys / "cert.pem")
    # The limit fills the server's socket, so that its writes have to be tried again.
    for options in (("--http1.1", "--limit-rate", "50M"), ("--tls-max", "1.2")):
        curl(server.port, "/large", *trust, *options, "-o", copy)
        require(hashlib.sha256(copy.read_bytes()).hexdigest() == digest, "the download is damaged")
        copy.unlink()
        said = curl(server.port, "/plain/", *trust, *options, "-H", "Expect:", "-T", large)
        require(said == digest, "the upload is damaged")


def reloads(web: Web, server: Server) -> int:
    """Gives the number of requests."""
    small, is_over = (web.top / "files/small").read_bytes(), False

    def load() -> int:
        count = 0
        while not is_over:
            require(server.get("/small") == small, "a page is damaged")
            count += 1
        return count

    sign = {"nginx": "reconfiguring", "apache": "Doing graceful restart", "squid": "Reconfiguring"}
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(load) for _ in range(4)]
        try:
            for _ in range(3):
                time.sleep(1)
                before = server.log().count(sign[server.name])
                os.kill(
                    server.master(), signal.SIGUSR1 if server.name == "apache" else signal.SIGHUP
                )
                retry(
                    "a reload",
                    lambda n=before: require(server.log().count(sign[server.name]) > n, "none"),
                    30,
                )
            time.sleep(2)
        finally:
            is_over = True
        return sum(client.result() for client in clients)


def bad_handshakes(_: Web, server: Server) -> None:
    outgoing = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        trusting().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=MAIN).do_handshake()
    hello = outgoing.read()
    inputs = [
        hello[:at] + bytes([hello[at] ^ 0x55]) + hello[at + 1 :] for at in range(0, len(hello), 3)
    ]
    inputs += [hello[:40], hello + hello, hello + b"\x17\x03\x03\x00\x20" + bytes(32), bytes(99)]
    with contextlib.closing(Connection(server.port)) as bystander:
        bystander.get("/small")
        kept = bystander.sock
        for count, data in enumerate(inputs):
            with (
                socket.create_connection(("127.0.0.1", server.port), 30) as stranger,
                contextlib.suppress(OSError),
            ):
                stranger.sendall(data)
                stranger.shutdown(socket.SHUT_WR)
                stranger.makefile("rb").read()
            if count % 10 == 0:
                bystander.get("/small")
        require(bystander.sock is kept, "the bystander's connection was closed")


def daemon_dies(_: Web, server: Server) -> None:
    # `exec` would start another at once.
    os.kill(server.tree.pid, signal.SIGSTOP)
    try:
        os.kill(daemon_of(server.tree), signal.SIGKILL)
        retry(
            "a handshake to fail",
            lambda: curl(server.port, "/small", "-k", "-o", os.devnull, expect=35),
            10,
        )
        expect(server.log(), "handshakes fail, since the daemon of sealion-tls cannot be reached")
    finally:
        os.kill(server.tree.pid, signal.SIGCONT)
    retry("service to resume", lambda: server.get("/small"), 60)
    for _ in range(10):
        server.get("/small")
    expect(server.log(), "the daemon has died")


def check_server(name: str, web: Web) -> str:
    steps = [
        handshakes,
        client_certificates,
        upstreams,
        large_transfers,
        bad_handshakes,
        daemon_dies,
    ]
    # squid has neither HTTP/2 nor a choice of certificates.
    steps += [] if name == "squid" else [names_and_protocols]
    with Server(web, name) as server:
        for step in steps:
            step(web, server)
        count = reloads(web, server)
        crashes = re.findall(
            r".*(?:signal (?:6|11)\b|Segmentation|panicked|Aborted).*", server.log()
        )
        require(not crashes, f"a process has crashed: {crashes}")
    done = ", ".join(step.__name__.replace("_", " ") for step in steps)
    return f"{done}; three reloads drop none of {count} requests"


def memory(pid: int) -> bytes:
    """All that a core dump could hold."""
    parts = []
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as contents:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(it, 16) for it in line.split()[0].split("-"))
            if line.split()[1].startswith("rw") and end - start < 100 << 20:
                with contextlib.suppress(OSError):
                    parts.append(os.pread(contents.fileno(), end - start, start))
    return b"".join(parts)


def found_in_workers(web: Web, name: str, kind: str) -> set[str]:
    text = web.openssl("pkey", "-in", f"{MAIN}.key", "-text", "-noout")
    scalar = bytes.fromhex(re.sub(r"\W", "", text.split("priv:")[1].split("pub:")[0]))[-31:]
    secrets = {"key": [scalar, scalar[::-1]]}
    with Server(web, name, kind) as server, contextlib.ExitStack() as stack:
        for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
            context = trusting()
            context.maximum_version, context.keylog_filename = version, server.home / version.name
            stack.enter_context(contextlib.closing(Connection(server.port, context))).get("/small")
            lines = (server.home / version.name).read_text().splitlines()
            secrets[version.name] = [bytes.fromhex(it.split()[2]) for it in lines if it[0] != "#"]
        found = set()
        for pid, line in processes(server.tree).items():
            if "sealion-tls" not in line:
                dump = memory(pid)
                found |= {
                    what for what, forms in secrets.items() if any(it in dump for it in forms)
                }
        return found


def check_dumps(web: Web) -> str:
    for name in SERVERS:
        found = found_in_workers(web, name, "stock")
        require(len(found) == 3, f"in {name} with OpenSSL, the search finds only {found}")
        found = found_in_workers(web, name, "known")
        require(not found, f"{name} holds {found}")
    return "each server holds its key and both versions' secrets with OpenSSL, and none with ours"


CHECKS = {name: functools.partial(check_server, name) for name in SERVERS}
CHECKS["core-dumps"] = check_dumps
