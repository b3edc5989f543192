"""What the relay leaves on disk, and what it makes of that after being killed."""

import stat
from pathlib import Path

from tornet import Network, interop
from tornet.interop import FOREIGN
from tornet.waiting import require


def check_key_files(network: Network) -> str:
    keys = _data(network) / "keys"
    files = {path.name: _mode(path) for path in keys.iterdir()}
    require({"identity.sealed", "working.sealed"} <= set(files), f"the files are {sorted(files)}")
    require(set(files.values()) == {"600"}, f"the files' modes are {files}")
    require(_mode(keys) == _mode(keys.parent) == "700", "other users can enter the folders")
    return f"0600 in folders of 0700: {', '.join(sorted(files))}"


def check_restart(network: Network) -> str:
    # Having served the directory, the relay has had it to store.
    interop.check_begin_dir(network, client="witness")
    node = network.nodes[FOREIGN]
    files = [_data(network) / name for name in ("fingerprint", "fingerprint-ed25519")]
    identity = [path.read_text() for path in files]
    listed = f"{FOREIGN} {network.fingerprints[FOREIGN]}\n"
    require(identity[0] == listed, f"the fingerprint file says {identity[0]!r}, not {listed!r}")

    network.stop(FOREIGN)
    for path in files:
        path.unlink()
    old_log = node.process.log.stat().st_size
    network.start(node.spec)

    again = network.wait("the fingerprint files", lambda: [path.read_text() for path in files])
    require(again == identity, f"the identity changed from {identity} to {again}")
    for hops in ((FOREIGN, "relay0", "exit0"), ("relay0", "exit0", FOREIGN)):
        interop.carries(hops)(network)

    def loaded() -> str:
        lines = node.process.log.read_bytes()[old_log:].decode().splitlines()
        notices = (line.partition(" [notice] ")[2] for line in lines)
        found = [n for n in notices if n.startswith("Loaded ") and "from the cache" in n]
        require(found, "the log does not mention it")
        return found[0]

    notice = network.wait("the directory to be loaded from the cache", loaded)
    require(not notice.startswith("Loaded 0 "), f"the cache was empty: {notice}")
    return f"after SIGKILL, the same identity, traffic as guard and exit, and: {notice}"


def _data(network: Network) -> Path:
    return network.root / FOREIGN / "data"


def _mode(path: Path) -> str:
    return f"{stat.S_IMODE(path.stat().st_mode):o}"


CHECKS: dict[str, interop.Check] = {"key-files": check_key_files, "restart": check_restart}
