"""The `arti` client in $ARTI, on a path that can hold only Sealion relays."""

import os

from tornet import Network, exchange, interop, socks
from tornet.interop import FOREIGN
from tornet.process import ProcessTree
from tornet.torrc import HOST
from tornet.traffic import MIB
from tornet.waiting import require

SOCKS_PORT = 19050


def _configuration(network: Network) -> str:
    folder = network.root / "arti"
    ed25519 = (network.root / FOREIGN / "data" / "fingerprint-ed25519").read_text().split()[1]
    cache = (
        f'rsa_identity = "{network.fingerprints[FOREIGN]}", ed_identity = "{ed25519}", '
        f'orports = ["{HOST}:{network.nodes[FOREIGN].ports.orport}"]'
    )
    # Without the empty lists, Arti would keep the public authorities' addresses.
    return f"""
        application.allow_running_as_root = true
        proxy.socks_listen = {SOCKS_PORT}
        storage.cache_dir = "{folder}/cache"
        storage.state_dir = "{folder}/state"
        storage.port_info_file = "{folder}/ports.json"
        storage.permissions.dangerously_trust_everyone = true
        address_filter.allow_local_addrs = true
        path_rules = {{ ipv4_subnet_family_prefix = 33, ipv6_subnet_family_prefix = 129 }}

        [tor_network]
        fallback_caches = [{{ {cache} }}]
        authorities.v3idents = {list(network.v3_identities.values())}
        authorities.uploads = []
        authorities.downloads = []
        authorities.votes = []
    """


def check_arti(network: Network) -> str:
    """The authorities are the only C tor relays here, and they are stopped before Arti starts."""
    for path in (("foreign1", "foreign2", FOREIGN), ("foreign3", "foreign4", FOREIGN)):
        interop.carries(path)(network)

    # Arti never picks a relay that has no weight.
    def all_weighty() -> None:
        listed = network.consensus()
        require(all(listed.usable(s.name).weight > 100 for s in network.relays), "one is light")

    network.wait("the consensus to weigh what each relay has carried", all_weighty)
    network.slow_voting()
    for spec in network.authorities:
        network.stop(spec.name)
    folder = network.root / "arti"
    folder.mkdir()
    (folder / "arti.toml").write_text(_configuration(network))
    command = [os.environ["ARTI"], "proxy", "-c", str(folder / "arti.toml")]
    arti = ProcessTree(["env", f"HOME={folder}", *command], folder / "log")
    try:
        with network.wait(
            "a stream through Arti",
            lambda: socks.connect(SOCKS_PORT, HOST, network.traffic.port),
            pause=1,
        ) as sock:
            exchange(sock, 4 * MIB, 4 * MIB)
    finally:
        arti.kill()
    return "with no C tor relay running, it got the directory and carried 4 MiB each way"
