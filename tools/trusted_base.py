"""Counts the crates and lines that the last build compiled into the enclave's image.

A line counts if it is not blank or a comment, and lies before a file's test module. Code that the
linker drops is counted. Macros' own crates, build scripts and Rust's standard library are not.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

TARGET = "x86_64-fortanix-unknown-sgx"
TEST_MODULE = re.compile(r"^#\[cfg\((?:all\()?test\b.*\n(?:pub\S* )?mod \w+ \{", re.MULTILINE)
OURS, ARTI, OTHERS = "Sealion", "Arti", "Others"


def lines(path: Path) -> int:
    code = TEST_MODULE.split(path.read_text(errors="replace"))[0]
    return sum(not line.startswith("//") for line in map(str.strip, code.splitlines()) if line)


def cargo(source: Path, *arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=source, text=True)


def crates(source: Path) -> dict[Path, tuple[str, str]]:
    """Whose each crate of the image is, and its name, by its folder."""
    edges = ["--edges", "normal,no-proc-macro", "--prefix", "none"]
    tree = cargo(source, "tree", "--package", "image", "--target", TARGET, *edges)
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = cargo(source, "metadata", "--format-version", "1", "--filter-platform", TARGET)
    found = {}
    for package in json.loads(metadata)["packages"]:
        if (name := f"{package['name']} v{package['version']}") in linked:
            is_artis = "tpo/core/arti" in (package["repository"] or "")
            owner = OURS if package["source"] is None else ARTI if is_artis else OTHERS
            found[Path(package["manifest_path"]).parent] = (owner, name)
    return found


def compiled_files(work: Path) -> set[Path]:
    """As rustc has listed them, which leaves out the modules of features that are off."""
    listings = (work / "target" / TARGET / "release" / "deps").glob("*.d")
    names = {name for d in listings for name in re.findall(r"^(.+\.rs):$", d.read_text(), re.M)}
    paths = {(work / "source" / name.replace("\\ ", " ")).resolve() for name in names}
    return set(filter(Path.is_file, paths))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="list every crate")
    args = parser.parse_args()
    root = Path(__file__).parent.parent
    target = Path(os.getenv("CARGO_TARGET_DIR") or "target")
    work = (root / (os.getenv("SEALION_ENCLAVE_DIR") or target / "enclave")).resolve()
    if not (files := compiled_files(work)):
        sys.exit(f"No image has been built in {work}. Run: cargo build")

    folders = crates(work / "source")
    counts: dict[str, dict[str, int]] = {owner: defaultdict(int) for owner in (OURS, ARTI, OTHERS)}
    for path in files:
        if folder := next((parent for parent in path.parents if parent in folders), None):
            owner, name = folders[folder]
            counts[owner][name] += lines(path)
    for owner, owned in counts.items():
        print(f"{owner:<30}{len(owned):>4} crates{sum(owned.values()):>10,} lines")
        for name in sorted(owned, key=owned.__getitem__, reverse=True)[: None if args.all else 5]:
            print(f"  {name:<39}{owned[name]:>10,}")
    every = [count for owned in counts.values() for count in owned.values()]
    print(f"{'In all':<30}{len(every):>4} crates{sum(every):>10,} lines")


if __name__ == "__main__":
    main()
