"""The libraries' examples, and the threat model's citations."""

import os
import re
import subprocess
from pathlib import Path

from tornet import interop
from tornet.waiting import require

ROOT = Path(__file__).parent.parent
UNPROVEN = "Nothing"


def example(name: str) -> interop.Check:
    def run(_) -> str:
        program = Path(os.environ["EXAMPLES"], name)
        done = subprocess.run([program], capture_output=True, text=True, timeout=900, check=False)
        require(done.returncode == 0, f"it ended with {done.returncode}: {done.stderr[-2000:]}")
        return done.stdout.splitlines()[-1]

    return run


def check_citations(_) -> str:
    from run import NAMES

    sources = "".join(path.read_text() for path in ROOT.glob("crates/**/*.rs"))
    known = {*NAMES, *re.findall(r"#\[(?:tokio::)?test.*\s+(?:async )?fn (\w+)", sources)}
    proofs = []
    for table in re.findall(r"(?:^\|.*\n)+", (ROOT / "docs/threat-model.md").read_text(), re.M):
        head, _, *rows = (line.split("|")[-2].strip() for line in table.splitlines())
        require(head == "Shown by", f"a table ends with the column {head!r}")
        proofs += rows
    for proof in proofs:
        names = set(re.findall(r"`(.+?)`", proof))
        require(bool(names) or proof.startswith(UNPROVEN), f"{proof!r} names no test")
        require(names <= known, f"there is no test {sorted(names - known)}")
    return (
        f"{len(proofs)} rows, of which {sum(p.startswith(UNPROVEN) for p in proofs)} have no test"
    )


EXAMPLES = {name: example(name) for name in ("embedded", "event_loop", "virtual_time")}
CHECKS = {**EXAMPLES, "citations": check_citations}
