"""Fetches a page through three copies of a relay, and tells the story. tools/demo runs it.

python3 tools/three_hops.py COMMAND...
"""

import http.client
import http.server
import secrets
import sys
from collections.abc import Sequence

from tornet import Failure, Network, NodeSpec, Role, enter_private_network
from tornet.interop import warm_up
from tornet.torrc import HOST
from tornet.waiting import require

HOPS = {"guard": Role.RELAY, "middle": Role.RELAY, "exit": Role.EXIT}
SITE = "demo.tornet.test"
WEB_PORT = 80
PAGE = f"<h1>Hello from the far side of three relays</h1> <p>{secrets.token_hex(4)}</p>"


class PageHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(PAGE.encode())

    def log_message(self, *_: object) -> None:
        """Keeps the server's log out of the story."""


def fetch(network: Network) -> str:
    """The page, over a circuit whose path the client has confirmed."""
    with (
        network.client.circuit(list(HOPS)) as circuit,
        network.client.stream(circuit, SITE, WEB_PORT) as sock,
    ):
        connection = http.client.HTTPConnection(SITE)
        connection.sock = sock
        connection.request("GET", "/")
        return connection.getresponse().read().decode()


def demonstrate(command: Sequence[str]) -> None:
    print("\nStarting a private Tor network that cannot reach the internet: three Sealion relays,")
    print("with C tor as directory authorities and client. This takes about half a minute.\n")
    with Network([NodeSpec(name, role, command) for name, role in HOPS.items()]) as network:
        print("The authorities have tested the Sealion relays and listed them in the consensus:")
        for name in HOPS:
            port = network.nodes[name].ports.orport
            print(f"  {name:<7} {HOST}:{port}  {network.fingerprints[name]}")

        network.serve(http.server.HTTPServer((HOST, WEB_PORT), PageHandler))
        network.names.records[SITE] = HOST
        warm_up(network, list(HOPS))
        page = fetch(network)
        require(page == PAGE, f"the page was changed on its way: {page!r}")

    print(f"\nThe client built the circuit {' -> '.join(HOPS)} and asked for http://{SITE}/.")
    print("The exit looked up that name and connected to a web server on this machine, which said:")
    print(f"\n  {page}\n")
    print("The page arrived intact through exactly those three relays. Each made its keys and")
    print("handled its cells inside the SGX enclave image, run here by an emulator. An emulator")
    print("protects nothing; an SGX processor hides the same image's memory from the operator.")
    print("\nThe network has been stopped and its files removed.")


def main() -> int:
    try:
        enter_private_network()
        demonstrate(sys.argv[1:])
    except (Failure, OSError, http.client.HTTPException) as error:
        print(f"The demo failed: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
