"""Packs the binary as a release, and installs that into a folder of its own."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from operating import sealion
from tornet import Network
from tornet.waiting import require

REPOSITORY = Path(__file__).parents[1]
TOOLS = ("dpkg", "systemd-analyze", "groff", "strip")


def can_run() -> bool:
    return all(map(shutil.which, TOOLS))


def _run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = os.environ | {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    return subprocess.run(command, text=True, timeout=600, check=False, env=environment, **pipes)


def _must(*command: str | Path) -> str:
    done = _run(*command)
    require(done.returncode == 0, f"{command[0]}: {done.stdout.strip()}")
    return done.stdout


def _check_units(root: Path) -> None:
    for name, copy in [("sealion.service", "sealion.service"), ("sealion@.service", "x@y.service")]:
        text = (root / "usr/lib/systemd/system" / name).read_text()
        (root / copy).write_text(text.replace("=/usr/bin/", f"={root}/usr/bin/"))
        verify = ["systemd-analyze", "verify", "--man=no", "--recursive-errors=no"]
        require(not (said := _must(*verify, root / copy)), f"systemd-analyze says: {said}")


def _check_upgrade(root: Path, install: Sequence[str | Path]) -> None:
    """The same package again stands for the next, and another size for the last one's image."""
    old, new, signer = (root / name for name in ("old.sig", "new.sig", "signer.pem"))
    sealion("sign", signer, old, "--new-key", "--EnclaveSize", "large")
    torrc = root / "etc/sealion/instances/second/torrc"
    torrc.parent.mkdir(parents=True)
    torrc.write_text(f"EnclaveSignature {old}\n")
    binary = (root / "usr/bin/sealion").stat().st_ino
    done = _run(*install)
    is_stopped = done.returncode != 0 and "no signature for the new image" in done.stdout
    require(is_stopped, f"an unsigned upgrade gave: {done.stdout}")
    require((root / "usr/bin/sealion").stat().st_ino == binary, "the binary was replaced")
    sealion("sign", signer, new)
    torrc.write_text(f"EnclaveSignature {old}\nEnclaveSignature {new}\n")
    _must(*install)


def check_release(_: Network) -> str:
    with tempfile.TemporaryDirectory() as name:
        out, root = Path(name, "dist"), Path(name, "root")
        _must(REPOSITORY / "tools/release", out)
        [package], [archive] = out.glob("*.deb"), out.glob("*.tar.gz")
        require("/usr/bin/sealion\n" in _must("tar", "tf", archive), "the archive has no binary")
        measurement = sealion("measure").stdout.split()[1]
        listed = (out / "measurements").read_text()
        require(f"medium {measurement}\n" in listed, f"the measurements are: {listed}")

        (root / "var/lib/dpkg/updates").mkdir(parents=True)
        (root / "var/lib/dpkg/status").touch()
        install = ["dpkg", f"--root={root}", "--log=/dev/null", "--force-depends"]
        install += ["--force-script-chrootless", "--install", package]
        _must(*install)
        _check_units(root)
        page = root / "page"
        page.write_text(_must("zcat", root / "usr/share/man/man1/sealion.1.gz"))
        require(not (said := _must("groff", "-man", "-ww", "-z", page)), f"groff says: {said}")
        sources = ["--defaults-torrc", root / "usr/share/sealion/defaults"]
        sources += ["-f", root / "etc/sealion/torrc", "--ORPort", "192.0.2.1:9001"]
        _must(root / "usr/bin/sealion", *sources, "--verify-config")
        _check_upgrade(root, install)
    return "the package installs, its units and man page pass, and an unsigned upgrade is stopped"


CHECKS = {"release": check_release}
