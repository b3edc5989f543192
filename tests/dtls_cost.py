"""What a relay costs with DTLS on both sides, and what C tor costs between the same neighbours."""

import argparse
import os
from dataclasses import replace

from dtls import metrics, options
from tornet import Network, cost, enter_private_network
from tornet.traffic import MIB
from tornet.waiting import require


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=("emulated", "none"), default="emulated")
    parser.add_argument("--mib", type=int, default=cost.Workload.mib)
    args = parser.parse_args()
    enter_private_network()
    command = [os.environ["SEALION"], "--EnclaveMode", args.mode]
    relays = [
        spec if spec.name == cost.REFERENCE else replace(spec, command=command, options=options(n))
        for n, spec in enumerate(cost.relays_for(command))
    ]
    with Network(relays) as network:
        figures = cost.measure(network, cost.Workload(mib=args.mib))
        written = metrics(0)['bytes_total{direction="written"}']
        require(written > 2 * args.mib * MIB, "some of the data did not go over DTLS")
    print(cost.as_table(figures))


if __name__ == "__main__":
    main()
