"""`sealion testnet`, which needs nothing else."""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence

from tornet import Network
from tornet.waiting import require

SCRIPT = """
get() { curl --silent --max-time 90 --noproxy '' --socks5-hostname "$SEALION_SOCKS" "$1"; }
get "$SEALION_PAGE"
get "${SEALION_PAGE/127.0.0.1/localhost}"
get http://name.invalid/ || echo "no name"
exit 7
"""


class NoNetwork(Network):
    def __init__(self, command: Sequence[str], **more) -> None:
        super().__init__([], **more)

    def _bootstrap(self) -> None:
        pass


def start(scratch: str, *arguments: str) -> subprocess.Popen[str]:
    """There is no C tor on its PATH."""
    return subprocess.Popen(
        [os.environ["SEALION"], "testnet", *arguments],
        env={"PATH": "/usr/bin:/bin", "TMPDIR": scratch},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def check_command(_: Network) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        with start(scratch, "--", "bash", "-c", SCRIPT) as process:
            output, shown = process.communicate(timeout=600)
        require(process.returncode == 7, f"it exits with {process.returncode}: {shown}")
        require(output == 2 * "Hello through three Sealion relays.\n" + "no name\n", output)
        require(not os.listdir(scratch), "files are left")
    measurements = re.findall(r" ([0-9a-f]{64})$", shown, re.MULTILINE)
    require(len(measurements) == 9 and len(set(measurements)) == 1, shown)
    return f"curl fetched a page. {re.findall(r'^.*Ready', shown, re.MULTILINE)[0]}"


def check_interrupt(_: Network) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        with start(scratch, "--relays", "1", "--EnclaveMode", "none") as process:
            has_started = any("Started" in line for line in process.stdout or ())
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=60)
        require(has_started, "it did not start")
        require(process.returncode == 130, f"it exits with {process.returncode}")
        left = os.listdir(scratch)
        require(not left, f"{left} are left")
    return "Ctrl-C left no file"


CHECKS = {"testnet": check_command, "interrupt": check_interrupt}
