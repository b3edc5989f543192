"""sealion-tls itself: its keys, its daemon, its proxy, and its library's edges."""

import contextlib
import hashlib
import os
import random
import re
import shutil
import signal
import socket
import struct
import sys
from pathlib import Path

from tornet.waiting import require, retry
from web import (
    IS_ROOT,
    MAIN,
    OTHER,
    PORTS,
    Connection,
    Server,
    Web,
    command,
    curl,
    expect,
    packaged,
    run,
    s_client,
    started,
    tls,
    with_libraries,
)


def running(web: Web, sign: str, *arguments):
    return started(command(*arguments), web.top, sign)


@contextlib.contextmanager
def proxying(web: Web, keys: Path, *options):
    port = next(PORTS)
    ends = ("--listen", f"127.0.0.1:{port}", "--forward", f"127.0.0.1:{web.plain}")
    with running(web, "forwarding", "proxy", "--dir", keys, *ends, *options):
        yield port


def check_keys(web: Web) -> str:
    keys = web.keys
    request = web.openssl("req", "-in", keys / "request.csr", "-verify", "-text", "-noout")
    expect(request, "verify OK", "DNS:main.test, DNS:guarded.test")
    for site in (keys, keys / OTHER):
        public = web.openssl("x509", "-in", site / "cert.pem", "-pubkey", "-noout")
        require(
            public == web.openssl("pkey", "-in", site / "key.pem", "-pubout"), "the halves differ"
        )
        web.openssl("verify", "-CAfile", site / "cert.pem", "-check_ss_sig", site / "cert.pem")
    expect(
        web.openssl("pkey", "-in", keys / "key.pem", "-text"), "00:00:00:00:00:00:\n    00:01\npub:"
    )
    expect(web.openssl("x509", "-in", keys / OTHER / "cert.pem", "-subject"), "imported key")
    expect((keys / OTHER / "key.pem").read_text(), "was imported")

    web.openssl("genpkey", "-algorithm", "ed25519", "-out", "ed.key")
    web.openssl("genrsa", "-out", "short.key", "1024")
    web.openssl(
        "pkey", "-in", f"{MAIN}.key", "-aes128", "-passout", "pass:word", "-out", "locked.key"
    )
    before = {path: path.read_bytes() for path in keys.rglob("*") if path.is_file()}
    for arguments, cause in [
        (("--name", MAIN), "is left alone"),
        (("--name", "run"), "daemon's own"),
        (("--name", "a.test", "--import", keys / "key.pem"), "is a stand-in"),
        (("--name", "a.test", "--import", web.pki / "locked.key"), "no unencrypted private key"),
        (("--name", "a.test", "--import", web.pki / "ed.key"), "not ECDSA"),
        (("--name", "a.test", "--import", web.pki / "short.key"), "not ECDSA"),
    ]:
        expect(tls("keygen", "--dir", keys, *arguments, expect=1), cause)
    expect(tls("keygen", "--dir", keys, "--name", "../x", expect=2), "no host name")
    require(
        before == {it: it.read_bytes() for it in keys.rglob("*") if it.is_file()},
        "a file has changed",
    )
    if not Path("/dev/sgx_enclave").exists():
        said = run(
            os.environ["SEALION_TLS"], "keygen", "--dir", web.top / "new", "--name", MAIN, expect=1
        )
        require("SGX cannot be used" in said and not (web.top / "new").exists(), said)
    return "OpenSSL takes the files, and no mistake changes one"


def check_upgrade(web: Web) -> str:
    """Another size is another image, as a new version's is."""
    keys, larger = web.top / "upgraded", ("--enclave-size", "medium")
    keys.mkdir()
    web.openssl("genrsa", "-3", "-out", "signer.key", "3072")
    signed = tls("sign", "--key", web.pki / "signer.key", "--output", keys / "1.sig")
    measurement, signer = re.findall("[0-9a-f]{64}", signed)
    tls("keygen", "--dir", keys, "--name", MAIN)
    require(not (keys / "enclave-signer.pem").exists(), "it has made a signer of its own")
    first = shutil.copy(keys / "cert.pem", web.pki / "first.pem")
    expect(tls("serve", "--dir", keys, *larger, expect=1), "no signature")
    tls("sign", "--key", web.keys / "enclave-signer.pem", "--output", keys / "2.sig", *larger)
    expect(tls("serve", "--dir", keys, *larger, expect=1), "cannot open")
    (keys / "2.sig").unlink()
    tls("sign", "--key", web.pki / "signer.key", "--output", keys / "2.sig", *larger)
    for options in ((), (), larger):
        with proxying(web, keys, *options) as port:
            curl(port, "/", "--cacert", first)

    expect(tls("renew", "--dir", keys, *larger), "renewed")
    with proxying(web, keys, *larger) as port:
        site = f"127.0.0.1:{port}"
        expect(
            tls("verify", site, "--signer", signer), tls("measure", *larger).split()[1], "accepted"
        )
        expect(tls("verify", site, "--measurement", measurement, expect=1), "refused")
    return "the key outlasts a restart and a new image, but not a new signer"


def check_verify(web: Web) -> str:
    with proxying(web, web.keys) as port:
        site = f"127.0.0.1:{port}"
        expect(tls("verify", site), "root test", "accepted", "proves nothing")
        expect(run(os.environ["SEALION_TLS"], "verify", site, expect=1), "refused", "test")
        expect(tls("verify", site, "--signer", 64 * "0", expect=1), "another key has signed")
        expect(tls("verify", site, "--name", OTHER, expect=1), "was imported")
    plain = f"127.0.0.1:{web.untrusted}"
    expect(tls("verify", plain, expect=1), "carries no quote")
    expect(tls("verify", plain, "--evidence", web.keys / "cert.pem", expect=1), "another key")

    keys = shutil.copytree(web.keys, web.top / "issued", ignore=shutil.ignore_patterns("run"))
    web.issue(keys / "request.csr", keys / "cert.pem", "-copy_extensions", "copy")
    with proxying(web, keys) as port:
        curl(port, "/", "--cacert", web.pki / "authority.pem")
        expect(tls("verify", f"127.0.0.1:{port}", "--evidence", web.keys / "cert.pem"), "accepted")
    # The quote of one key, in the certificate of another.
    der = web.openssl("asn1parse", "-in", web.keys / "cert.pem").split("2.23.133.5.4.9")[1]
    extension = "2.23.133.5.4.9=DER:" + re.search(r"DUMP\]:(\w+)", der)[1]
    web.openssl(
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        *web.naming("thief"),
        "-addext",
        extension,
        "-out",
        "thief.pem",
    )
    expect(tls("verify", f"127.0.0.1:{web.origin('thief')}", expect=1), "refused", "key")
    return "it accepts our site, and refuses an imported key, a stolen quote and the test root"


def check_proxy(web: Web) -> str:
    large, copy = web.top / "files/large", web.top / "copy"
    digest = hashlib.sha256(large.read_bytes()).hexdigest()
    with proxying(web, web.keys, "--alpn", "http/1.1") as port:
        curl(port, "/large", "--cacert", web.keys / "cert.pem", "-o", copy)
        require(hashlib.sha256(copy.read_bytes()).hexdigest() == digest, "the download is damaged")
        require(
            curl(port, "/", "-k", "-H", "Expect:", "-T", large) == digest, "the upload is damaged"
        )
        for _ in range(8):
            expect(curl(port, "/early", "-k", "-H", "Expect:", "-T", large, expect=22), "413")
        # With the larger prime second, graviola would fail some of these.
        for flag in ("-tls1_2", "-tls1_3") * 4:
            shown = s_client(port, flag, "-alpn", "h2,http/1.1", name=OTHER)
            expect(shown, f"CN = {OTHER}", "ALPN protocol: http/1.1", "200 OK", "closed")
    return "100 MB go each way, and SNI picks the key"


def daemon_socket(keys: Path) -> socket.socket:
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(30)
    client.connect(str(keys / "run/daemon.sock"))
    return client


def check_bad_messages(web: Web) -> str:
    def framed(message: bytes) -> bytes:
        return struct.pack("<I", len(message)) + message

    rng = random.Random(4)
    with (
        running(web, "listening", "serve", "--dir", web.keys, "--threads", "1") as daemon,
        proxying(web, web.keys) as port,
        contextlib.closing(Connection(port)) as bystander,
        daemon_socket(web.keys) as stalled,
        daemon_socket(web.keys) as deaf,
    ):
        expect(tls("serve", "--dir", web.keys, expect=1), "running already")
        bystander.get("/small")
        kept = bystander.sock
        stalled.sendall(framed(bytes(100))[:50])
        deaf.settimeout(1)
        with contextlib.suppress(TimeoutError):
            deaf.sendall(framed(b"\x01") * 2_000_000)
            require(False, "it takes requests from a client that reads no reply")
        for data, answer in [
            (framed(b"\x09\0\0\0"), b"different versions"),
            (framed(b"\x01\0\0\x7f"), b"malformed"),
            # It ends sessions 0 and 1, and shuts down session 0. Those are the bystander's numbers.
            (framed(b"\x01\x02\0\x01\0\x05"), b"no such session"),
            (framed(b""), b""),
            (b"\xff\xff\xff\xff", b""),
            *(
                (framed(b"\x01\0\0" + bytes([rng.randrange(7)]) + rng.randbytes(n)), None)
                for n in range(200)
            ),
        ]:
            with daemon_socket(web.keys) as client:
                client.sendall(data)
                reply = client.recv(999)
                require(
                    answer is None or (answer in reply if answer else not reply),
                    f"{data} gives {reply}",
                )
            bystander.get("/small")
        require(bystander.sock is kept and daemon.exit_status() is None, "a connection was harmed")
    return "a bystander's connection outlasts 205 bad messages, a stalled client and a deaf one"


def check_users(web: Web) -> str:
    keys = shutil.copytree(web.keys, web.top / "shared", ignore=shutil.ignore_patterns("run"))
    with running(web, "listening", "serve", "--dir", keys):
        require((keys / "run/daemon.sock").stat().st_mode & 0o777 == 0o600, "others can connect")
    if not IS_ROOT:
        return "the socket is private; only root could try other users"

    def reply_to(user: int) -> str:
        script = (
            "import os, socket; os.setuid(%d); s = socket.socket(socket.AF_UNIX); s.connect(%r)\n"
            "try: s.send(b'\\4\\0\\0\\0\\1\\0\\0\\0')\n"
            "finally: print(s.recv(999))"
        )
        return run(
            sys.executable, "-c", script % (user, str(keys / "run/daemon.sock")), expect=None
        )

    with running(web, "listening", "serve", "--dir", keys, "--allow-user", "1234") as daemon:
        expect(reply_to(1234), "b'\\x06\\x00")
        expect(reply_to(1235), "user 1235 is not permitted")
        expect(daemon.log.read_text(), "user 1235 is not permitted")
    with running(web, "listening", "exec", "--dir", keys, "--", "sleep", "99"):
        expect(reply_to(1234), "not permitted")
    return "only the users that are named, and the descendants of `exec`, are served"


def check_exec(web: Web) -> str:
    tls("exec", "--dir", web.keys, "--", "sh", "-c", "exit 7", expect=7)
    expect(tls("exec", "--dir", web.keys, "--", "no-such-program", expect=1), "cannot run")
    with Server(web, "nginx", change=lambda text: text.replace("daemon off;", "")) as server:
        os.kill(server.tree.pid, signal.SIGWINCH)
        expect(tls("exec", "--dir", web.keys, "--", "true"), "belongs to another")
        ends = ("--listen", "127.0.0.1:0", "--forward", "unix:/none")
        expect(tls("proxy", "--dir", web.keys, *ends, expect=1), "belongs to another")
        server.get("/small")
        require("SIGWINCH" not in server.log(), "a resized terminal would stop the workers")
        os.kill(server.tree.pid, signal.SIGTERM)
        retry("it to end", lambda: require(server.tree.exit_status() == 0, "it runs"), 30)
        require(server.tree.pids() == [server.tree.pid], "a process is left")
    config = server.home / "config"
    config.write_text(
        config.read_text().replace(str(web.keys / OTHER / "key.pem"), str(web.pki / f"{OTHER}.key"))
    )
    nginx = command(
        "exec", "--dir", web.keys, "--", packaged("sbin/nginx"), "-e", "stderr", "-t", "-c", config
    )
    expect(run(*with_libraries(*nginx), expect=1), "ordinary private key")
    return "it follows a server into the background, and ends with it"


LIBRARY = """
import ctypes, sys, threading
from ctypes import c_char_p, c_ulong, c_void_p

ssl, crypto = ctypes.CDLL("libssl.so.3"), ctypes.CDLL("libcrypto.so.3")
for name in "TLS_method SSL_CTX_new SSL_new SSL_get_ciphers".split():
    getattr(ssl, name).restype = c_void_p
crypto.OPENSSL_sk_value.restype, ssl.SSL_CIPHER_get_name.restype = c_void_p, c_char_p
crypto.ERR_get_error_all.restype = c_ulong
new = lambda: c_void_p(ssl.SSL_CTX_new(c_void_p(ssl.TLS_method())))
for line in sys.stdin.read().splitlines():
    if sys.argv[1] == "call":
        data, name = c_char_p(), line.split()[0]
        returned = getattr(ssl, name)(new(), int(line.split()[1]), None, None)
        code = crypto.ERR_get_error_all(None, None, None, ctypes.byref(data), None)
        print(returned, code >> 23, data.value.decode())
    elif ssl.SSL_CTX_set_cipher_list(context := new(), line.encode()):
        stack = c_void_p(ssl.SSL_get_ciphers(c_void_p(ssl.SSL_new(context))))
        entries = [crypto.OPENSSL_sk_value(stack, at) for at in range(crypto.OPENSSL_sk_num(stack))]
        print(*(ssl.SSL_CIPHER_get_name(c_void_p(entry)).decode() for entry in entries))
    else:
        print()
if sys.argv[1] == "share":
    def ask(connection=c_void_p(ssl.SSL_new(new()))):
        for _ in range(200_000):
            ssl.SSL_get_certificate(connection), ssl.SSL_get_servername(connection, 0)
    for _ in range(3):
        threading.Thread(target=ask).start()
"""
WORDS = """
ALL HIGH MEDIUM ECDHE EECDH ECDH kECDHE DHE RSA aRSA ECDSA aECDSA aNULL AES AES128 AES256 AESGCM
CHACHA20 SHA SHA256 SHA384 TLSv1.2 TLSv1 SSLv3 FIPS COMPLEMENTOFDEFAULT ECDHE+AESGCM aRSA+AES128
EECDH+ECDSA+AES256 ECDHE-RSA-AES128-GCM-SHA256 ECDHE-ECDSA-CHACHA20-POLY1305 nonsense
"""


def check_library(web: Web) -> str:
    def ours(task, lines):
        program = command("exec", "--dir", web.keys, "--", sys.executable, "-c", LIBRARY, task)
        said = run(*program, input="\n".join(lines))
        return [line for line in said.splitlines() if not line.startswith("sealion-tls:")]

    calls = [
        "SSL_key_update 0",
        "SSL_CTX_set_max_early_data 1",
        "SSL_CTX_ctrl 9999",
        "SSL_sendfile 0",
    ]
    for call, said in zip(calls, ours("call", calls), strict=True):
        require(
            re.match(rf"(0|-1) 20 .*not support {call.split()[0]}", said), f"{call} gives {said}"
        )

    # Apache's HTTP/2 workers share a connection.
    ours("share", [])

    rng = random.Random(1)
    rules = [sign + word for word in WORDS.split() for sign in ("", "", "", "!", "-", "+")] + [
        "@STRENGTH"
    ] * 9
    lists = [
        rng.choice(("", "", "DEFAULT:")) + ":".join(rng.choices(rules, k=rng.randint(1, 7)))
        for _ in range(1000)
    ]
    theirs = run(sys.executable, "-c", LIBRARY, "list", input="\n".join(lists)).splitlines()
    for text, *answers in zip(lists, ours("list", lists), theirs, strict=True):
        shared = [
            re.findall(r"ECDHE-\w+SA-(?:AES\d+-GCM|CHACHA20)\S+", answer) for answer in answers
        ]
        require(shared[0] == shared[1], f"{text} gives {shared[0]}, and with OpenSSL {shared[1]}")
    return "what it lacks is named in an error, and 1,000 cipher lists mean what they do to OpenSSL"


def check_callbacks(web: Web) -> str:
    """nginx's, for a stapled response and for a certificate that is chosen late."""
    (web.pki / "index").write_text("")
    authority = ("-CA", "authority.pem", "-rsigner", "authority.pem", "-rkey", "authority.key")
    web.openssl(
        "ocsp",
        "-index",
        "index",
        *authority,
        "-issuer",
        "authority.pem",
        "-cert",
        f"{OTHER}.pem",
        "-respout",
        "status",
    )
    late = web.top / "late"
    late.mkdir()
    shutil.copy(web.pki / f"{OTHER}.pem", late / "late.test.pem")
    shutil.copy(web.keys / OTHER / "key.pem", late / "late.test.key")
    servers = """
    server {{ listen 127.0.0.1:{port}; server_name stapled.test;
        ssl_certificate {pki}/other.test.pem; ssl_certificate_key {other_key};
        ssl_stapling on; ssl_stapling_file {pki}/status; }}
    server {{ listen 127.0.0.1:{port}; server_name late.test;
        ssl_certificate {top}/late/$ssl_server_name.pem;
        ssl_certificate_key {top}/late/$ssl_server_name.key; }}
    server {{ listen 127.0.0.1:{port}; server_name both.test;
        ssl_certificate {pki}/other.test.pem; ssl_certificate_key {other_key};
        ssl_certificate {cert}; ssl_certificate_key {key};
        ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256; ssl_ecdh_curve secp521r1:prime256v1;
        return 200 "$ssl_protocol $ssl_cipher $ssl_server_name $ssl_curves"; }}
    server {{ listen 127.0.0.1:{port}; server_name refused.test; ssl_reject_handshake on; }}
    }}"""
    with Server(
        web, "nginx", change=lambda text: text.rstrip().removesuffix("}}") + servers
    ) as server:
        for flag in ("-tls1_2", "-tls1_3"):
            expect(
                s_client(server.port, flag, "-status", name="stapled.test"),
                "Response Status: successful",
            )
            expect(
                s_client(server.port, flag, name="late.test"),
                f"subject=CN = {OTHER}",
                "HTTP/1.1 404",
            )
            expect(
                s_client(server.port, flag, "-groups", "X25519:P-256", name="both.test"),
                f"subject=CN = {MAIN}",
                "both.test X25519:",
            )
            expect(
                s_client(server.port, flag, "-sigalgs", "rsa_pss_rsae_sha256", name="both.test"),
                f"subject=CN = {OTHER}",
                "200 OK",
            )
            expect(s_client(server.port, flag, name="refused.test"), "unrecognized name")
    return "stapling, a late certificate, a choice of two, and a refused name all work"


def check_directories(web: Web) -> str:
    """Apache demands a better certificate for a directory by renegotiating, which we cannot."""
    strict = """
    SSLOpenSSLConfCmd DHParameters /dev/null
    SSLVerifyClient optional_no_ca
    <Location /strict>
        SSLVerifyClient require
    </Location>"""
    stranger = ("-cert", web.pki / "stranger.pem", "-key", web.pki / "stranger.key")
    with Server(
        web, "apache", change=lambda it: it.replace("SSLVerifyClient require", strict)
    ) as server:
        for flag in ("-tls1_2", "-tls1_3"):
            expect(s_client(server.guarded_port, flag, *stranger), "200 OK")
            shown = s_client(server.guarded_port, flag, *stranger, path="/strict")
            require("200 OK" not in shown, f"with {flag} the stranger is let in")
    return "a certificate that was good enough for the site does not open a stricter directory"


def check_new_key(web: Web) -> str:
    """squid keeps its workers through a reload, and they their sockets to the daemon."""
    with Server(web, "squid") as server:
        for _ in range(10):
            server.get("/small")
        tls("keygen", "--dir", web.keys, "--name", MAIN, "--label", "next")
        config, new = server.home / "config", web.keys / "next"
        text = config.read_text().replace(f"{web.keys}/cert.pem", f"{new}/cert.pem")
        config.write_text(text.replace(f"{web.keys}/key.pem", f"{new}/key.pem"))
        os.kill(server.master(), signal.SIGHUP)
        retry("the new key", lambda: curl(server.port, "/", "--cacert", new / "cert.pem"), 30)
    return "a key that is made while squid runs is used after a reload"


CHECKS = {
    "tls-keys": check_keys,
    "tls-upgrade": check_upgrade,
    "tls-verify": check_verify,
    "tls-proxy": check_proxy,
    "tls-messages": check_bad_messages,
    "tls-users": check_users,
    "tls-exec": check_exec,
    "tls-library": check_library,
    "tls-directory": check_directories,
    "tls-new-key": check_new_key,
    "tls-callbacks": check_callbacks,
}
