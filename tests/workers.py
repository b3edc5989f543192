"""Relays with several workers, whose circuits cross between them and meet at them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import dtls
import loading
from tornet import Network, interop
from tornet.interop import FOREIGN

OPTION = "NumCPUs 3"


def network(command: Sequence[str], keep: Path | None) -> Network:
    """Those of `interop`. Ours have DTLS among themselves."""
    specs = [
        replace(spec, options=[*spec.options, OPTION, *dtls.options(n)]) if spec.foreign else spec
        for n, spec in enumerate(interop.relays_for(command, ["onion"]))
    ]
    return Network(specs, hsdirs=[spec.name for spec in specs if spec.foreign], keep=keep)


CHECKS: dict[str, interop.Check] = {
    **{f"workers-{name}": check for name, check in interop.RELAY_CHECKS.items()},
    "workers-three-hops": interop.carries(("foreign1", "foreign2", FOREIGN)),
    "workers-churn": lambda network: loading.check_churn(network, FOREIGN),
}
