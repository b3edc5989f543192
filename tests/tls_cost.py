"""Requests a second from each web server with sealion-tls, beside the same with OpenSSL."""

import argparse
import os
import re
import statistics

from tornet import enter_private_network
from tornet.waiting import require
from web import SERVERS, Server, Web, packaged, run, s_client, with_libraries

LOADS = {
    "new handshake, 1 KB": ("small", ["--header", "Connection: close"]),
    "keep-alive, 1 KB": ("small", []),
    "keep-alive, 1 MB": ("medium", []),
}
# wrk would resume its sessions.
WITHOUT_RESUMPTION = {
    "ssl_session_cache shared:tls:1m;": "ssl_session_cache off; ssl_session_tickets off;",
    "SSLSessionCache shmcb:{home}/cache": "SSLSessionCache none",
    "workers 2": "workers 2\nsslproxy_session_cache_size 0",
    "{port} accel": "{port} accel options=NO_TICKET sslflags=NO_SESSION_REUSE",
}
# So that a machine's own preferences do not choose the key exchange.
OPENSSL_CONF = """
openssl_conf = start
[start]
ssl_conf = ssl
[ssl]
system_default = defaults
[defaults]
Groups = {}
"""


def without_resumption(template: str) -> str:
    for old, new in WITHOUT_RESUMPTION.items():
        template = template.replace(old, new)
    return template


def rate(server: Server, load: str, seconds: int) -> tuple[float, float]:
    """Requests a second, and the CPU that the server and its daemon take for each, in µs."""
    file, options = LOADS[load]
    url = f"https://127.0.0.1:{server.port}/{file}"
    before = server.tree.cpu_seconds()
    said = run(*with_libraries(packaged("bin/wrk"), "-t2", "-c32", f"-d{seconds}", *options, url))
    require("Non-2xx" not in said, said)
    count = int(re.search(r"(\d+) requests in", said)[1])
    return float(re.search(r"Requests/sec: *(\S+)", said)[1]), 1e6 * (
        server.tree.cpu_seconds() - before
    ) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", nargs="*", default=SERVERS)
    parser.add_argument("--seconds", type=int, default=3, help="of each turn")
    parser.add_argument("--turns", type=int, default=3, help="of which the median counts")
    parser.add_argument("--group", default="X25519", help="for the key exchange")
    parser.add_argument("--handshakes", action="store_true", help="run only the first load")
    args = parser.parse_args()
    enter_private_network()
    print(
        "| Server | Load | OpenSSL | sealion-tls | Loss | CPU, µs a request |\n" + 6 * "|---" + "|"
    )
    with Web() as web:
        (web.top / "openssl.cnf").write_text(OPENSSL_CONF.format(args.group))
        os.environ["OPENSSL_CONF"] = str(web.top / "openssl.cnf")
        for name in args.servers:
            with (
                Server(web, name, "stock", without_resumption) as stock,
                Server(web, name, "known", without_resumption) as ours,
            ):
                for server in (stock, ours):
                    kept = server.home / "session"
                    s_client(server.port, "-sess_out", kept)
                    require(
                        "Reused" not in s_client(server.port, "-sess_in", kept),
                        f"{name} resumes, with {server.kind}",
                    )
                for load in list(LOADS)[: 1 if args.handshakes else None]:
                    turns = [
                        (*rate(stock, load, args.seconds), *rate(ours, load, args.seconds))
                        for _ in range(args.turns)
                    ]
                    theirs, their_cpu, own, own_cpu = map(
                        statistics.median, zip(*turns, strict=True)
                    )
                    print(
                        f"| {name} | {load} | {theirs:,.0f} | {own:,.0f} | {1 - own / theirs:.0%} "
                        f"| {their_cpu:,.0f} and {own_cpu:,.0f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
