"""How fast a download runs through Sealion's client, and through C tor's in the same network."""

import argparse
import os
import statistics
import time

from clients import carry
from operating import await_log
from tornet import Network, NodeSpec, Role, enter_private_network, exchange, socks
from tornet.torrc import HOST
from tornet.traffic import MIB

# C tor with one circuit for a stream, as Sealion has.
ONE_LEG = ["ConfluxEnabled 0"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=128)
    parser.add_argument("--modes", nargs="+", default=["emulated", "none"])
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    enter_private_network()
    commands = {mode: [os.environ["SEALION"], "--EnclaveMode", mode] for mode in args.modes}
    relays = [NodeSpec(f"exit{n}", Role.EXIT) for n in range(3)]
    with Network(relays) as network:
        specs = [NodeSpec("tor", Role.CLIENT), NodeSpec("one-leg", Role.CLIENT, None, ONE_LEG)]
        specs += [NodeSpec(name, Role.CLIENT, command) for name, command in commands.items()]
        nodes = [network.start(spec) for spec in specs]
        for node in nodes:
            await_log(network, node.spec.name, "Bootstrapped 100%")
            carry(network, node)
        runs: dict[str, list[tuple[float, float]]] = {node.spec.name: [] for node in nodes}
        for _ in range(args.runs):
            for node in nodes:
                with socks.connect(node.ports.socks, HOST, network.traffic.port) as sock:
                    began, used = time.monotonic(), node.process.cpu_seconds()
                    exchange(sock, 0, args.mib * MIB)
                    speed = args.mib / (time.monotonic() - began)
                cost = (node.process.cpu_seconds() - used) * 1024 / args.mib
                runs[node.spec.name].append((speed, cost))
    medians = {
        name: list(map(statistics.median, zip(*all, strict=True))) for name, all in runs.items()
    }
    their_speed, their_cost = medians["tor"]
    for name, (speed, cost) in medians.items():
        print(
            f"{name:9} {speed:5.1f} MiB/s ({speed / their_speed:.2f} of C tor's), "
            f"{cost:5.1f} CPU s per GiB ({cost / their_cost:.2f})"
        )


if __name__ == "__main__":
    main()
