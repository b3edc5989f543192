"""Keys, an origin, and Debian's web servers in front of it, with sealion-tls or with OpenSSL."""

import contextlib
import hashlib
import http.client
import http.server
import itertools
import os
import random
import socket
import ssl
import subprocess
import tempfile
import threading
from pathlib import Path

from tornet import Network
from tornet.process import ProcessTree
from tornet.waiting import require, retry

FILES = {"small": 1000, "medium": 1 << 20, "large": 100_000_000}
MAIN, OTHER, GUARDED = "main.test", "other.test", "guarded.test"
PORTS, LOGS = itertools.count(4400), itertools.count()
# A user namespace has no second user to become.
IS_ROOT = Path("/proc/self/uid_map").read_text().split()[2] != "1"


def run(*command, expect=0, **more) -> str:
    """What it has printed."""
    more.setdefault("input", "")
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=180,
        **more,
    )
    said = done.stdout + done.stderr
    require(
        expect is None or done.returncode == expect,
        f"{' '.join(map(str, command))} ends with {done.returncode}: {said[-1500:]}",
    )
    return said


def command(*arguments) -> list[str]:
    return [os.environ["SEALION_TLS"], "--enclave-mode", "emulated", *map(str, arguments)]


def tls(*arguments, **more) -> str:
    return run(*command(*arguments), **more)


def expect(text: str, *parts: str) -> None:
    for part in parts:
        require(part in text, f"{part!r} is not in: {text[-1500:]}")


@contextlib.contextmanager
def started(program: list[str], folder: Path, sign: str):
    """A daemon, from when its log in `folder` has `sign`."""
    tree = ProcessTree(program, folder / f"log{next(LOGS)}")
    try:
        retry(sign, lambda: expect(tree.log.read_text(), sign), 120, 0.05)
        yield tree
    finally:
        tree.kill()


class Origin(http.server.BaseHTTPRequestHandler):
    """Serves the files, hashes uploads, and says how the connection to it was made."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        name = self.path.rpartition("/")[2]
        if name in FILES:
            return self.answer((self.server.files / name).read_bytes(), "max-age=3600")
        words = [self.headers.get("X-Client", "")]
        if isinstance(link := self.connection, ssl.SSLSocket):
            subject = (link.getpeercert() or {}).get("subject", "anonymous")
            words += [link.version(), "resumed" if link.session_reused else "new", str(subject)]
        self.close_connection = True
        return self.answer(" ".join(words).encode())

    def do_PUT(self):
        if self.path == "/early":
            self.send_error(413)
            return
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(hashlib.sha256(body).hexdigest().encode())

    def answer(self, body, caching="no-store"):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", caching)
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class QuietServer(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        pass


class Web(Network):
    """No Tor node, but what the web servers' checks share."""

    def __init__(self, _command=(), **more) -> None:
        super().__init__([], **more)

    def _bootstrap(self) -> None:
        self.scratch = tempfile.TemporaryDirectory(prefix="web-")
        self.top = top = Path(self.scratch.name)
        top.chmod(0o755)
        (top / "files").mkdir()
        for name, size in FILES.items():
            (top / "files" / name).write_bytes(random.Random(size).randbytes(size))
        self.pki = top / "pki"
        self.pki.mkdir()
        ecdsa = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")
        for name, kind in (("authority", ecdsa), ("stranger", ecdsa), (MAIN, ecdsa)):
            self.openssl(
                "req", "-x509", "-newkey", *kind, *self.naming(name), "-out", f"{name}.pem"
            )
        # With no extension, these certificates are of version 1.
        for name, kind in (("client", ecdsa), ("upstream", ecdsa), (OTHER, ("rsa:2048",))):
            self.openssl("req", "-newkey", *kind, *self.naming(name), "-out", f"{name}.csr")
            self.issue(self.pki / f"{name}.csr", self.pki / f"{name}.pem")

        # The servers' workers may not walk this path.
        self.keys = top / "private" / "keys"
        self.keys.parent.mkdir(mode=0o700)
        tls("keygen", "--dir", self.keys, "--name", MAIN, "--name", GUARDED)
        for name in (OTHER, "client"):
            tls("keygen", "--dir", self.keys, "--name", name, "--import", self.pki / f"{name}.key")
        tls(
            "keygen",
            "--dir",
            self.keys,
            "--name",
            MAIN,
            "--label",
            "known",
            "--import",
            self.pki / f"{MAIN}.key",
        )
        self.plain, self.secure, self.untrusted = (
            self.origin(name) for name in (None, "upstream", "stranger")
        )

    def __exit__(self, *more) -> None:
        super().__exit__(*more)
        self.scratch.cleanup()

    @staticmethod
    def naming(name):
        return ("-nodes", "-subj", f"/CN={name}", "-keyout", f"{name}.key")

    def openssl(self, *arguments) -> str:
        return run("openssl", *arguments, cwd=self.pki)

    def issue(self, request: Path, certificate: Path, *more) -> None:
        authority = ("-CA", "authority.pem", "-CAkey", "authority.key")
        self.openssl("x509", "-req", "-in", request, *authority, "-out", certificate, *more)

    def origin(self, name: str | None) -> int:
        server = QuietServer(("127.0.0.1", 0), Origin)
        server.files = self.top / "files"
        if name:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.pki / f"{name}.pem", self.pki / f"{name}.key")
            context.load_verify_locations(self.pki / "authority.pem")
            context.verify_mode = ssl.CERT_OPTIONAL
            server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server.server_port

    def credentials(self, kind: str) -> dict[str, Path]:
        """`made` in the enclave, a `known` key in the enclave, or the same key for `stock`."""
        key = {name: self.keys / name / "key.pem" for name in (OTHER, "client", "known")}
        if kind == "stock":
            key = {name: self.pki / f"{MAIN if name == 'known' else name}.key" for name in key}
        return {
            "cert": self.keys / "cert.pem" if kind == "made" else self.pki / f"{MAIN}.pem",
            "key": self.keys / "key.pem" if kind == "made" else key["known"],
            "other_key": key[OTHER],
            "client_key": key["client"],
        }


NGINX = """
daemon off; worker_processes 2; pid {home}/pid; error_log stderr notice;
events {{ worker_connections 1024; }}
http {{
    access_log off; client_max_body_size 0; keepalive_requests 1000000;
    client_body_temp_path {home}/a; proxy_temp_path {home}/b; fastcgi_temp_path {home}/c;
    uwsgi_temp_path {home}/d; scgi_temp_path {home}/e;
    ssl_protocols TLSv1.2 TLSv1.3; ssl_session_cache shared:tls:1m;
    ssl_certificate {cert}; ssl_certificate_key {key};
    proxy_ssl_verify on; proxy_ssl_trusted_certificate {pki}/authority.pem;
    proxy_ssl_name upstream; proxy_ssl_server_name on;
    proxy_ssl_certificate {pki}/client.pem; proxy_ssl_certificate_key {client_key};
    proxy_set_header X-Client $ssl_client_s_dn;
    upstream secure {{ zone secure 64k; server 127.0.0.1:{secure}; }}
    server {{
        listen 127.0.0.1:{port} ssl http2; server_name main.test; root {files};
        location /plain/ {{ proxy_pass http://127.0.0.1:{plain}; }}
        location /secure/ {{ proxy_pass https://secure; }}
        location /untrusted/ {{ proxy_pass https://127.0.0.1:{untrusted}; }}
    }}
    server {{
        listen 127.0.0.1:{port}; server_name other.test; root {files};
        ssl_certificate {pki}/other.test.pem; ssl_certificate_key {other_key};
    }}
    server {{
        listen 127.0.0.1:{guarded_port} ssl;
        ssl_verify_client on; ssl_client_certificate {pki}/authority.pem;
        location / {{ proxy_pass http://127.0.0.1:{plain}; }}
    }}
}}
"""

APACHE_MODULES = "mpm_event authz_core headers socache_shmcb ssl http2 proxy proxy_http"
APACHE = """
ServerName main.test
ServerRoot {home}
PidFile {home}/pid
DefaultRuntimeDir {home}
ErrorLog /proc/self/fd/2
User nobody
Group nogroup
{modules}
Listen 127.0.0.1:{port}
Listen 127.0.0.1:{guarded_port}
DocumentRoot {files}
MaxKeepAliveRequests 0
Protocols h2 http/1.1
SSLCipherSuite HIGH:!aNULL
SSLSessionCache shmcb:{home}/cache
SSLSessionTickets off
SSLProxyEngine on
SSLProxyVerify require
SSLProxyCheckPeerName off
SSLProxyCACertificateFile {pki}/authority.pem
SSLProxyMachineCertificateFile {home}/client.pem
<VirtualHost *:{port}>
    ServerName main.test
    SSLEngine on
    SSLCertificateFile {cert}
    SSLCertificateKeyFile {key}
    ProxyPass /plain/ http://127.0.0.1:{plain}/
    ProxyPass /secure/ https://127.0.0.1:{secure}/
    ProxyPass /untrusted/ https://127.0.0.1:{untrusted}/
</VirtualHost>
<VirtualHost *:{port}>
    ServerName other.test
    SSLEngine on
    SSLCertificateFile {pki}/other.test.pem
    SSLCertificateKeyFile {other_key}
</VirtualHost>
<VirtualHost *:{guarded_port}>
    SSLEngine on
    SSLCertificateFile {cert}
    SSLCertificateKeyFile {key}
    SSLVerifyClient require
    SSLCACertificateFile {pki}/authority.pem
    RequestHeader set X-Client %{{SSL_CLIENT_S_DN}}s
    ProxyPass / http://127.0.0.1:{plain}/
</VirtualHost>
"""

# With one process, squid closes its ports while it reloads, whatever its libssl.
SQUID = """
workers 2
visible_hostname main.test
cache_effective_user nobody
pid_filename {home}/pid
cache_log /dev/null
access_log none
netdb_filename none
pinger_enable off
shutdown_lifetime 0 seconds
dns_nameservers 127.0.0.1
mime_table /dev/null
icon_directory {home}
error_directory /run/errors
err_page_stylesheet /dev/null
unlinkd_program /bin/true
maximum_object_size_in_memory 2 MB
https_port 127.0.0.1:{port} accel tls-cert={cert} tls-key={key}
https_port 127.0.0.1:{guarded_port} accel tls-cert={cert} tls-key={key} \
    clientca={pki}/authority.pem tls-cafile={pki}/authority.pem
request_header_add X-Client "%ssl::>cert_subject" all
http_access allow all
acl secure urlpath_regex ^/secure/
acl untrusted urlpath_regex ^/untrusted/
cache_peer 127.0.0.1 parent {secure} 0 originserver no-query no-digest no-netdb-exchange \
    name=secure tls ssldomain=upstream tls-cafile={pki}/authority.pem \
    tls-cert={pki}/client.pem tls-key={client_key}
cache_peer 127.0.0.1 parent {untrusted} 0 originserver no-query no-digest no-netdb-exchange \
    name=untrusted tls ssldomain=stranger tls-cafile={pki}/authority.pem
cache_peer 127.0.0.1 parent {plain} 0 originserver no-query no-digest no-netdb-exchange name=plain
cache_peer_access secure allow secure
cache_peer_access untrusted allow untrusted
cache_peer_access plain allow !secure !untrusted
"""

# Its processes meet in a folder whose path is compiled in, and read their pages as another user.
# They may ignore LD_LIBRARY_PATH, so its libraries have to seem installed.
SQUID_MOUNTS = """
mount -t tmpfs none /run && mount -t tmpfs none /dev/shm && mkdir -m 777 /run/squid &&
cp -rL "$0" /run/errors && /sbin/ldconfig -iX -C /run/libraries "$LD_LIBRARY_PATH" &&
mount --bind /run/libraries /etc/ld.so.cache && exec "$@"
"""

SERVERS = ("nginx", "apache", "squid")


def packaged(path: str) -> Path:
    return Path(os.environ["WEB_SERVERS"], "usr", path)


def with_libraries(*program) -> list[str]:
    return ["env", f"LD_LIBRARY_PATH={packaged('lib/x86_64-linux-gnu')}", *map(str, program)]


class Server:
    """One of `SERVERS`. Only its keys' paths depend on `kind`, and whether it is under `exec`."""

    def __init__(self, web: Web, name: str, kind: str = "made", change=lambda text: text) -> None:
        self.web, self.name, self.kind = web, name, kind
        self.port, self.guarded_port = next(PORTS), next(PORTS)
        self.home = home = web.top / f"{name}-{self.port}"
        home.mkdir()
        home.chmod(0o777)
        keys = web.credentials(kind)
        (home / "client.pem").write_text(
            (web.pki / "client.pem").read_text() + keys["client_key"].read_text()
        )
        modules = packaged("lib/apache2/modules")
        config = home / "config"
        template = {"nginx": NGINX, "apache": APACHE, "squid": SQUID}[name]
        config.write_text(
            change(template).format(
                modules="\n".join(
                    f"LoadModule {it}_module {modules}/mod_{it}.so" for it in APACHE_MODULES.split()
                ),
                files=web.top / "files",
                **{**vars(web), **vars(self), **keys},
            )
        )
        program = {
            "nginx": [packaged("sbin/nginx"), "-e", "stderr", "-c", config],
            "apache": [packaged("sbin/apache2"), "-DFOREGROUND", "-f", config],
            "squid": [packaged("sbin/squid"), "--foreground", "-d", "1", "-f", config],
        }[name]
        if kind != "stock":
            program = command("exec", "--dir", web.keys, "--", *program)
        if not IS_ROOT:
            program = ["unshare", "--map-user=65534", "--map-group=65534", *program]
        if name == "squid":
            pages = packaged("share/squid-langpack/templates")
            program = ["unshare", "--mount", "sh", "-c", SQUID_MOUNTS, pages, *program]
        self.tree = ProcessTree(with_libraries(*program), home / "log")

    def __enter__(self):
        def answers():
            return self.tree.exit_status() is None and self.get("/small")

        try:
            retry(f"{self.name} to answer", answers, 90)
            require(self.tree.exit_status() is None, f"{self.name} has ended")
        except BaseException as error:
            self.__exit__(error)
            raise
        return self

    def __exit__(self, error, *_) -> None:
        self.tree.kill()
        if error:
            print(f"--- the end of {self.name}'s log\n{self.log()[-3000:]}")

    def log(self) -> str:
        return self.tree.log.read_text(errors="replace")

    def master(self) -> int:
        return int((self.home / "pid").read_text())

    def get(self, path: str) -> bytes:
        with contextlib.closing(Connection(self.port)) as connection:
            return connection.get(path)


class Connection(http.client.HTTPSConnection):
    """Python's client, which trusts anything."""

    def __init__(self, port: int, context: ssl.SSLContext | None = None) -> None:
        super().__init__(MAIN, port, timeout=60, context=context or TRUSTING)
        self._create_connection = lambda _, *more: socket.create_connection(
            ("127.0.0.1", port), *more
        )

    def get(self, path: str) -> bytes:
        try:
            self.request("GET", path)
            response = self.getresponse()
            require(response.status == 200, f"{path} gives {response.status}")
            return response.read()
        except http.client.HTTPException as error:
            raise ConnectionError(repr(error)) from error


def trusting() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


TRUSTING = trusting()


def curl(port: int, path: str, *options, name: str = MAIN, **more) -> str:
    place = ("--resolve", f"{name}:{port}:127.0.0.1", f"https://{name}:{port}{path}")
    return run(
        "curl", "--silent", "--show-error", "--fail", "--noproxy", "*", *place, *options, **more
    )


def s_client(port: int, *options, name: str = MAIN, path: str = "/plain/", **more) -> str:
    request = f"GET {path} HTTP/1.1\r\nHost: {name}\r\nConnection: close\r\n\r\n"
    place = ("-connect", f"127.0.0.1:{port}", "-servername", name, "-ign_eof")
    return run("openssl", "s_client", *place, *options, input=request, expect=None, **more)


def processes(tree: ProcessTree) -> dict[int, str]:
    """Each one's command line."""
    found = {}
    for pid in tree.pids():
        with contextlib.suppress(OSError):
            found[pid] = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").replace("\0", " ")
    return found


def daemon_of(tree: ProcessTree) -> int:
    found = [pid for pid, line in processes(tree).items() if line.startswith("sealion-tls serve")]
    require(found, "there is no daemon")
    return found[0]
