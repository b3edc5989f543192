"""sealion-eval, as its users run it."""

import contextlib
import csv
import os
import random
import re
import socket
from pathlib import Path

import clients
from parties import (
    EXAMPLE,
    INPUTS,
    PUBLISHED,
    REQUEST,
    Tap,
    automaton,
    command,
    connect,
    evaluate,
    hash_of,
    table,
)
from tornet import Network, interop
from tornet.waiting import require
from web import expect, run

OPERATORS = ("first", "second", "third")
PAIR = ("S", "C")
PRIVATE = ("data", "programming")
SECRET = "input x: u16; input y: u16; output o = x > y ? x * 3 : y / 7;"


def same(found, expected) -> None:
    require(found == expected, f"{found} should be {expected}")


def check_known(_: Network) -> str:
    if not PUBLISHED.exists():
        return "skipped: there is no ../shared/data/circuits"
    with (PUBLISHED / "manifest.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    with table() as at:
        for row in rows:
            circuit, *programming = (PUBLISHED / name for name in row["file"].split("+"))
            values, width = row["input_hex"].split(","), int(row["input_bits"].split(",")[0])
            joined = f"{int(values[0], 16) | int(''.join(values[1:]) or '0', 16) << width:x}"
            inputs = values if row["file"].startswith("bristol") else [joined]
            options = [f"--input={value}" for value in inputs]
            options += [f"--programming={path}" for path in programming]
            same(evaluate("run", circuit, *options), row["output_hex"] + "\n")
            if circuit.stem in ("adder64", "int_div_8", "fp_nostatus_mult_32"):
                universal, secret = at.folder / "universal", ("--programming", at.folder / "secret")
                evaluate("program", circuit, *secret, "--universal", universal)
                same(
                    evaluate("run", universal, *secret, "--input", joined), row["output_hex"] + "\n"
                )
    return f"{len(rows)} published circuits give their answers, three also through `program`"


def check_sum(_: Network) -> str:
    with table() as at:
        run("openssl", "genpkey", "-algorithm", "ed25519", "-out", at.folder / "third.pem")
        circuit, chance = ("--circuit", hash_of(EXAMPLE)), random.Random(1)
        jobs = [[chance.getrandbits(32) for _ in OPERATORS] for _ in range(4)]
        with at.serving(EXAMPLE.parent) as server, connect(at.address) as junk:
            junk.sendall(b"\x16\x03\x01\x40\x00" + chance.randbytes(5000))
            shown = run("openssl", "s_client", "-connect", at.address, expect=None)
            expect(shown, "alert handshake failure")
            parties = [
                (job, at.party(role, OPERATORS, *circuit, f"--job={n}", f"--input={job[at_]:x}"))
                for at_, role in enumerate(OPERATORS)
                for n, job in enumerate(jobs)
            ]
            for job, party in parties:
                same(party.outputs(), [f"{sum(job):09x}"])

            counts = at.folder / "counts"
            counts.write_text("".join(f"{count:x}\r\n" for count in range(256)))
            terms = (*circuit, "--batch", 256, "--output", "total=third")
            inputs = zip(OPERATORS, (f"@{counts}", "0x100", "0"), strict=True)
            batch = [at.party(role, OPERATORS, *terms, "--input", value) for role, value in inputs]
            sums = [f"{256 + count:09x}" for count in range(256)]
            same([party.outputs() for party in batch], [[], [], sums])
            log = server.log.read_text()
            require(at.key("first") not in log and "first" not in log, "the host names a party")
    return "three operators get their sum in four jobs at once, and one alone gets a batch of 256"


def check_private(_: Network) -> str:
    with table() as at:
        function, secret, public = (at.folder / name for name in ("function", "secret", "public"))
        function.write_text(SECRET)
        size = ("--inputs", 32, "--gates", 4096, "--outputs", 16)
        circuit = ("--circuit", evaluate("universal", public, *size).split()[-1])
        expect(evaluate("program", function, "--programming", secret, *size), circuit[1])
        small = evaluate("program", function, "--programming", secret, "--gates", 9, expect=1)
        expect(small, "needs at least --inputs 32 --gates")
        expect(evaluate("program", function, "--programming", function, expect=1), "named twice")
        same(secret.stat().st_mode & 0o777, 0o600)
        folder, programming = at.folder / "server", ("--programming", secret)

        def ask(*options):
            return at.party("data", PRIVATE, *circuit, "--input", "00020005", *options)

        with at.serving(public, "--dir", folder) as server:
            parties = [ask(), at.party("programming", PRIVATE, *circuit, *programming)]
            same([party.outputs() for party in parties], [["000f"], []])
            greedy = at.party("programming", PRIVATE, *circuit, "--output=1=programming")
            greedy.refused("only `data` may get")
            signer = ("--signer", re.search(r"signer (\w+)", server.log.read_text())[1])
            [left], [lasting] = (
                at.party(
                    "programming", PRIVATE, *circuit, *programming, *more, task="seal"
                ).outputs()
                for more in ((), ("--trust-signer", *signer))
            )
        with at.serving(public, "--dir", folder):
            same(ask("--sealed", left).outputs(), ["000f"])
            same(ask("--sealed", lasting, *signer).outputs(), ["000f"])
            ask("--sealed", lasting).refused("name one that you trust")
            other = at.party("data", PRIVATE, *circuit, "--sealed", left, holder="stranger")
            other.refused("was left for other parties")
            record = folder / f"inputs/{left}.sealed"
            stored = record.read_bytes()
            require(bytes.fromhex(circuit[1]) not in stored, "the record is not encrypted")
            record.write_bytes(stored[:-1] + bytes([stored[-1] ^ 1]))
            ask("--sealed", left).refused("cannot be opened")
    return "only the data's owner gets the output, and a sealed programming serves after a restart"


def check_refusals(_: Network) -> str:
    with table() as at:
        path, other = at.folder / "circuit", at.folder / "other"
        compute, _ = automaton(path, 1000), automaton(other, 2000)
        circuit = ("--circuit", hash_of(path), "--input", "5")

        def pair(tap=None):
            via = tap and tap.address
            return at.party("S", PAIR, *circuit, via=via), at.party("C", PAIR, *circuit)

        with at.serving(path, other) as server:
            for options, mode, cause in (
                (["--measurement", "7" * 64], "emulated", "measurement"),
                (["--signer", "7" * 64], "emulated", "another key has signed"),
                ([], "hardware", "test"),
            ):
                tap = Tap(at.address)
                party = at.party("S", PAIR, *circuit, *options, via=tap.address, mode=mode)
                party.refused("the enclave is refused", cause)
                tap.thread.join(60)
                require(len(tap.records["up"]) < REQUEST, "the party has gone past its hello")

            for party in (
                at.party("S", PAIR, *circuit),
                at.party("C", PAIR, "--circuit", other, "--input=1"),
            ):
                party.refused("differ on the circuit's hash")

            honest = Tap(at.address)
            same([party.outputs() for party in pair(honest)], [[compute(5, 5)]] * 2)
            old = honest.records["up"]
            for replayed in (lambda own: own[REQUEST], lambda _: old[INPUTS]):
                first, second = pair(Tap(at.address, replayed))
                first.refused("replayed")
                second.refused("`S` has had a message replayed")
            jobs = server.log.read_text().count("job ")
            with connect(at.address) as again:
                again.sendall(b"".join(old))
                while again.recv(65536):
                    pass
            same(server.log.read_text().count("job "), jobs)

            # One leaves before its inputs have arrived, and one after.
            for tap in Tap(at.address, lambda _: b""), Tap(at.address):
                first = at.party("S", PAIR, *circuit, via=Tap(at.address, lambda _: b"").address)
                second = at.party("C", PAIR, *circuit, via=tap.address)
                tap.await_records("up", INPUTS + 1)
                second.kill()
                second.communicate()
                first.refused("`C` has left")

            # The host changes a gate, in the unnamed file from which it streams them.
            for file in Path(f"/proc/{server.pid}/fd").iterdir():
                with contextlib.suppress(FileNotFoundError):
                    if os.readlink(file).endswith("(deleted)"):
                        with file.open("r+b") as gates:
                            gates.write(b"\x0f")
            for party in pair():
                party.refused("a circuit with a different hash")

        with at.serving(path, "--wait-limit", 2):
            at.party("S", PAIR, *circuit, holder="stranger").refused("`C` did not join")
            named = f"--party=S={at.key('S')}"
            at.party("S", PAIR, *circuit, named, holder="stranger").refused("is not invited")
        with at.serving(path, "--allow", at.key("S")):
            at.party("C", PAIR, *circuit).refused("is not invited to this server")
    return "a wrong image, hash or gate, a replay, a stranger and a party that leaves: no output"


def check_traffic(_: Network) -> str:
    with table() as at:
        sizes = {at.folder / str(gates): gates for gates in (1000, 1_000_000)}
        answers = {path: automaton(path, gates)(1, 2) for path, gates in sizes.items()}
        seen = set()
        with at.serving(*sizes):
            for path, answer in answers.items():
                tap, circuit = Tap(at.address), ("--circuit", hash_of(path))
                first = at.party("S", PAIR, *circuit, "--input=1", "--stats", via=tap.address)
                second = at.party("C", PAIR, *circuit, "--input=2")
                same([first.outputs(), second.outputs()], [[answer]] * 2)
                tap.thread.join(60)
                # What comes down is that all are ready, the outputs, and the close.
                up, down = tap.records["up"][2:], tap.records["down"][-3:]
                sent, received = sum(map(len, up)), sum(map(len, down))
                expect(first.said, f"{received} received")
                seen.add(sent + received)
    require(len(seen) == 1 and min(seen) < 2470, f"the bytes are {seen}")
    return f"{min(seen)} bytes after attestation, for a thousand gates and for a million"


def check_heap(_: Network) -> str:
    with table() as at:
        answer = automaton(at.folder / "long", 10_000_000)(1, 2)
        said = evaluate("run", at.folder / "long", "--input", 1, "--input", 2, "--stats")
    expect(said, answer + "\n")
    heap = int(re.search(r"heap peaked at (\d+)", said)[1])
    require(100_000 < heap < 32_000_000, f"the heap had {heap} bytes")
    return f"ten million gates in {heap / 1e6:.1f} MB of heap"


def check_mistakes(_: Network) -> str:
    with table() as at:
        file, secret = at.folder / "file", at.folder / "secret"
        both, universal = "1 3\n2 1 1\n1 1\n2 1 0 1 2 AND\n", "C 0 1\nU 0 1 2\nY 2 0 3\nO 3\n"
        programmed = ["1", "--programming", secret]
        for text, inputs, programming, cause in (
            (both[:-14], ["1", "1"], "", "file: line 3: the file ends after 0 of its 1 gates"),
            ("S 0\nI 1 2\nO 2\n", ["1"], "", "file: line 2: wire 1 is used before it is set"),
            ("4000000000 9\n1 1\n1 1\n", ["1"], "", "file: line 1: the header claims 4000000000"),
            ("input a: u8;\noutput o = b;", ["1"], "", "file: line 2: `b` is not declared"),
            (both, ["1", "2"], "", "--input 2: the number is too wide for the input `2`, of 1 bit"),
            (both, ["1", f"@{secret}"], "1\n\n3\n", "secret: line 3: the number is too wide"),
            (both, ["1", "g"], "", "--input 2: it is not a number"),
            (both, ["1"], "", "has to have 2"),
            (universal, ["1"], "", "needs --programming"),
            (universal, programmed, "1\n16\n", "secret: line 2: it is not a number from 0 to 15"),
            (universal, programmed, "1\n", "secret: line 1: it ends after 1 numbers"),
            (universal, programmed, "1\n1\n1\n", "secret: line 3: there are more numbers"),
        ):
            file.write_text(text)
            secret.write_text(programming)
            expect(evaluate("run", file, "--input", *inputs, expect=1), cause)
        file.write_text(both.replace(" ", "\t").replace("\n", "\r\n\r\n"))
        same(evaluate("run", file, "--input", 1, "--input", 1), "1\n")
        early = at.party("1", ["2"], "--circuit", file, "--input", 2, via="127.0.0.1:1")
        early.refused("too wide")
        if not Path("/dev/sgx_enclave").exists():
            hardware = command("run", file, "--input", 1, 1, mode="hardware")
            expect(run(*hardware, expect=1), "SGX cannot be used here")
    return "each is refused with its file, line and cause"


def check_leaks(_: Network) -> str:
    search = ("valgrind", "--error-exitcode=9", "--quiet", Path(os.environ["EXAMPLES"]) / "taint")
    said = run(*search)
    expect(said, "jobs gave the right outputs")
    expect(run(*search, "branch", expect=9), "Conditional jump or move depends on uninitialised")
    expect(run(*search, "address", expect=9), "Use of uninitialised value of size 8")
    return f"none in {said.split()[0]} jobs, and a planted branch and address are found"


def check_onion(network: Network) -> str:
    with table() as at, at.serving(EXAMPLE):
        folder = network.root / "evaluator"
        site = [f"HiddenServiceDir {folder}", f"HiddenServicePort 7000 {at.address}"]
        with (
            interop.running_client(network, "evaluating", [*clients.TOR_CLIENT, *site]),
            clients.client(network, "party") as party,
        ):
            onion = network.wait("its address", (folder / "hostname").read_text).strip() + ":7000"
            roles = [f"--role={role}" for role in OPERATORS[1:]]
            job = ("--circuit", EXAMPLE, *roles, "--input", 1, 2, 3)
            at.party("first", [], *job, via=onion).refused("needs --socks")
            with socket.socket() as closed:
                closed.bind(("127.0.0.1", 0))
                proxy = f"--socks=127.0.0.1:{closed.getsockname()[1]}"
                at.party("first", [], *job, proxy, via=onion).refused("the proxy")
            proxy = f"--socks=127.0.0.1:{party.ports.socks}"
            found = network.wait(
                "the sum", lambda: at.party("first", [], *job, proxy, via=onion).outputs()
            )
    same(found, ["000000006"])
    return "a party reaches the enclave behind a C tor onion service, through our client"


CHECKS = {
    "eval-known": check_known,
    "eval-sum": check_sum,
    "eval-private": check_private,
    "eval-refusals": check_refusals,
    "eval-traffic": check_traffic,
    "eval-heap": check_heap,
    "eval-mistakes": check_mistakes,
    "eval-leaks": check_leaks,
}
IN_NETWORK = {"eval-onion": check_onion}
