"""A relay's identity: taken over from C tor, and kept through kills and a full disk."""

import random
import re
import shutil
import subprocess
import time
from pathlib import Path

from operating import await_descriptor, await_log, log_of, running
from tornet import Network, NodeSpec, Role, interop
from tornet.interop import FOREIGN
from tornet.process import find_tor_program
from tornet.waiting import require

KILLS = 50
PASSPHRASE = "correct horse"


def _sealion(network: Network) -> list[str]:
    return list(network.nodes[FOREIGN].spec.command or ())


def _tor(network: Network) -> list[str]:
    return [find_tor_program("tor"), "--defaults-torrc", str(network.root / "empty"), "--hush"]


def _run(command: list[str], data: Path, *more: str, typed: str = "", status: int = 0) -> str:
    """Runs either program on `data`, with the torrc of a relay that is never started."""
    torrc = data.with_suffix(".torrc")
    model = (data.parent / FOREIGN / "torrc").read_text()
    usual = re.sub(r"(DataDirectory|EnclaveSize|PrepareUpgrade) .*", "", model)
    torrc.write_text(f"{usual}DataDirectory {data}\n")
    done = subprocess.run(
        [*command, "-f", torrc, *more],
        input=typed,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
        cwd=data.parent,
    )
    require(done.returncode == status, f"{more}: {done.returncode}: {done.stdout} {done.stderr}")
    return done.stdout + done.stderr if status else done.stdout


def _names(command: list[str], data: Path, *more: str, typed: str = "") -> list[str]:
    return [
        _run(command, data, "--list-fingerprint", kind, *more, typed=typed).splitlines()[-1]
        for kind in ("rsa", "ed25519")
    ]


def _files(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def check_takeover(network: Network) -> str:
    name = "veteran"
    with running(network, NodeSpec(name, Role.RELAY)):
        before = await_descriptor(network, name)
        network.admit(name)
    keys = network.root / name / "data" / "keys"
    originals = _files(keys)
    with running(network, NodeSpec(name, Role.RELAY, _sealion(network))):
        after = await_descriptor(network, name, "platform Sealion")
        for item in ("master-key-ed25519", "fingerprint"):
            old, new = (re.findall(f"^{item} .*", text, re.MULTILINE) for text in (before, after))
            require(old and old == new, f"{old} has become {new}")

        def listed() -> None:
            require("Tor" not in network.consensus().usable(name).version, "it is still C tor")

        network.wait("the consensus to list it", listed)
        interop.carries(("relay0", name, "exit0"))(network)
    del network.fingerprints[name]
    require(originals.items() <= _files(keys).items(), "one of C tor's files has changed")
    return f"both identities kept, listed and carrying traffic; {len(originals)} files untouched"


def check_keygen(network: Network) -> str:
    ours, tor = _sealion(network), _tor(network)
    with_passphrase, offline = ("--passphrase-fd", "0"), ("--OfflineMasterKey", "1")

    theirs = network.root / "from-tor"
    _run(tor, theirs, "--keygen", *with_passphrase, typed=PASSPHRASE)
    expected = _names(tor, theirs)
    away = Path(shutil.copytree(theirs, network.root / "offline"))
    (away / "keys" / "ed25519_master_id_secret_key_encrypted").unlink()
    require("OfflineMasterKey 1" in _run(ours, away, status=1), "no advice on a missing key")
    require(_names(ours, away, *offline) == expected, "an offline identity has changed")
    require("needs its passphrase" in _run(ours, theirs, status=1), "no advice on a locked key")
    wrong = _run(ours, theirs, "--list-fingerprint", *with_passphrase, typed="guess", status=1)
    require("the passphrase is wrong" in wrong, wrong)
    found = _names(ours, theirs, *with_passphrase, typed=PASSPHRASE)
    require(found == expected, f"C tor prints {expected}, and Sealion {found}")

    made = network.root / "from-sealion"
    _run(ours, made, "--keygen", *with_passphrase, typed=PASSPHRASE)
    expected = _names(tor, made, *offline)
    _run(tor, made, "--keygen", *with_passphrase, typed=PASSPHRASE)
    require(_names(ours, made, *offline) == expected, "C tor reads another identity")

    family = _run(ours, made, "--keygen-family", str(made / "keys" / "ours")).splitlines()[-1]
    with running(
        network, NodeSpec("kin", Role.RELAY, None, [family, f"FamilyKeyDirectory {made}/keys"])
    ):
        await_descriptor(network, "kin", "family-cert")
    return "each program reads the other's encrypted and offline keys, and C tor our family key"


def _await_writes(data: Path, count: int) -> None:
    """Returns as the key folder changes for that many times, or else once the relay is up."""
    deadline, last = time.monotonic() + 60, (data / "keys").stat().st_mtime_ns
    while count and not (data / "fingerprint").exists():
        require(time.monotonic() < deadline, "it does not start")
        time.sleep(0.0001)
        now = (data / "keys").stat().st_mtime_ns
        count, last = count - (now != last), now


def check_kills(network: Network) -> str:
    name, choice = "battered", random.Random(4)
    data = network.root / name / "data"
    (data / "keys").mkdir(parents=True)
    half_written = 0
    for round_ in range(1, KILLS + 1):
        # New microcode makes it seal the identity again, and write new working keys.
        options = ["EnclaveSize small", f"EmulatedCPUSVN {round_}"]
        spec = NodeSpec(name, Role.RELAY, _sealion(network), options)
        (data / "fingerprint").unlink(missing_ok=True)
        with running(network, spec):
            _await_writes(data, choice.randint(1, 5))
            network.require_alive()
        half_written += any((data / "keys").glob("*.tmp"))
    start = len(log_of(network, name))
    with running(network, spec):
        await_log(network, name, "Verified a microdescriptor consensus", start)
    identities = set(re.findall(r"fingerprint is .*", log_of(network, name)))
    require(len(identities) == 1, f"it has had {identities}")
    # An identity that was killed before it was logged would have had its copy set aside.
    require(not any((data / "keys").glob("*.old-*")), "its recovery copy has been replaced")

    (data / "cache" / "conf").write_bytes(choice.randbytes(300))
    start = len(log_of(network, name))
    with running(network, spec):
        await_log(network, name, "The cache is damaged", start)
        await_log(network, name, "Verified a microdescriptor consensus", start)
    require((data / "cache.damaged").is_dir(), "the damaged cache was not kept")
    return f"one identity after {KILLS} kills ({half_written} left a draft); cache refilled"


def check_full_disk(network: Network) -> str:
    """The small disk is mounted in a namespace of its own, and so ends with its shell."""
    disk = network.root / "disk"
    disk.mkdir(mode=0o700)
    script = """
        mount -t tmpfs -o size=4m,mode=700 none "$0" && "$@" 2>/dev/null || exit
        before=$(cat "$0"/keys/* | sha256sum)
        head -c 5M /dev/zero >"$0/filler" 2>/dev/null
        "$@" --EnclaveSize small 2>&1 | tail -n 1
        [ "$before" = "$(cat "$0"/keys/* | sha256sum)" ] || echo "the keys have changed"
        rm "$0/filler" && "$@" --EnclaveSize small 2>/dev/null
    """
    command = ["unshare", "--mount", "sh", "-c", script, str(disk), *_sealion(network)]
    first, error, *rest = _run(command, disk, "--list-fingerprint").splitlines()
    require("No space left on device" in error and str(disk) in error, error)
    require(rest == [first], f"it was {first}, and then {rest}")
    return "an upgrade stopped, changed no key file, and went through once there was room"


CHECKS: dict[str, interop.Check] = {
    "takeover": check_takeover,
    "keygen": check_keygen,
    "full-disk": check_full_disk,
    "kills": check_kills,
}
