"""The programs that operators run beside a relay: stem, nyx, Prometheus and obfs4proxy."""

import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import sys
import threading
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path

from operating import await_log, fingerprint, log_of, running
from tornet import Network, NodeSpec, Role, exchange, interop, socks
from tornet.interop import FOREIGN
from tornet.process import ProcessTree, find_tor_program
from tornet.torrc import HOST
from tornet.traffic import MIB
from tornet.waiting import require

CONTROL_PORT, METRICS_PORT, PROMETHEUS_PORT = 8500, 8501, 8502
PASSWORD = "open sesame"
PATH = ("relay0", "exit0", FOREIGN)
MONITORING = Path(__file__).parents[1] / "packaging" / "monitoring"


def options() -> list[str]:
    """The password is hashed by C tor."""
    hashing = [find_tor_program("tor"), "--quiet", "--hash-password", PASSWORD]
    return [
        f"ControlPort {CONTROL_PORT}",
        "CookieAuthentication 1",
        f"HashedControlPassword {subprocess.check_output(hashing, text=True).strip()}",
        f"MetricsPort {METRICS_PORT}",
        f"MetricsPortPolicy accept {HOST}",
        "AccountingMax 1 TBytes",
    ]


def _program(name: str) -> str:
    return f"{os.environ['COMPANIONS']}/usr/bin/{name}"


def _environment(network: Network) -> dict[str, str]:
    modules = f"{os.environ['COMPANIONS']}/usr/lib/python3/dist-packages"
    return os.environ | {"PYTHONPATH": modules, "HOME": str(network.root), "LC_ALL": "C.UTF-8"}


def _run(command: Sequence[str | Path], **more: object) -> subprocess.CompletedProcess[str]:
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, text=True, timeout=120, check=False, **pipes, **more)


def _get(port: int, path: str) -> str:
    with contextlib.closing(http.client.HTTPConnection(HOST, port, 30)) as server:
        server.request("GET", path)
        return server.getresponse().read().decode()


@contextlib.contextmanager
def _traffic(network: Network) -> Iterator[None]:
    """A little data through the relay each second."""
    interop.warm_up(network, PATH)
    done = threading.Event()
    with network.client.circuit(PATH) as circuit:

        def carry() -> None:
            while not done.wait(0.7):
                with network.client.stream(circuit, HOST, network.traffic.port) as sock:
                    exchange(sock, 1, 200_000)

        thread = threading.Thread(target=carry)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def check_stem(network: Network) -> str:
    script = Path(__file__).with_name("with_stem.py")
    socket_path = network.root / FOREIGN / "control"
    arguments = [str(CONTROL_PORT), socket_path, PASSWORD, network.fingerprints[FOREIGN]]
    with _traffic(network):
        done = _run([sys.executable, script, *arguments], env=_environment(network))
    require(done.returncode == 0, done.stdout.strip().replace("\n", " | ")[-600:])
    return done.stdout.strip().splitlines()[-1]


def check_nyx(network: Network) -> str:
    """It runs in tmux, and the screen is read as a user would."""
    tmux, errors = ["tmux", "-S", str(network.root / "tmux")], network.root / "nyx.log"
    nyx = f"{sys.executable} {_program('nyx')} -i {HOST}:{CONTROL_PORT} 2>{errors}"

    def await_screen(*patterns: str, redraw: bool = False) -> str:
        def look() -> str:
            screen = _run([*tmux, "capture-pane", "-p"]).stdout
            missing = [each for each in patterns if not re.search(each, screen)]
            if missing and redraw:
                # nyx skips a page if one of its threads is drawing, and tries again on any key.
                _run([*tmux, "send-keys", "z"])
            require(not missing, f"it lacks {missing}:\n{screen.rstrip()}")
            return screen

        return network.wait("nyx's screen", look)

    pages = [
        [r"Connections \(.*\d+ (inbound|outbound)", r"\(CONTROL\)"],
        ["Tor Configuration", r"BandwidthRate +1 GB"],
        ["Tor Configuration File", f"Nickname {FOREIGN}"],
        ["Control Interpreter"],
    ]
    # `cat` keeps the last screen there if nyx fails.
    session = ["-f", "/dev/null", "new-session", "-d", "-x", "170", "-y", "60", f"{nyx}; cat"]
    subprocess.run([*tmux, *session], env=_environment(network), check=True)
    try:
        with _traffic(network):
            header = [f"{FOREIGN} - {HOST}:", network.fingerprints[FOREIGN], r"flags: .*Running"]
            totals = r"Download \([\d.]+ KB/sec .*total: ([\d.]+ \w+)"
            first = re.search(totals, await_screen(*header, totals, r"Accounting \(awake\)"))[1]
            await_screen(rf"Download \(.*total: (?!{first})")
        for patterns in pages:
            _run([*tmux, "send-keys", "Right"])
            await_screen(*patterns, redraw=True)
        _run([*tmux, "send-keys", "Enter", "GETINFO version", "Enter"])
        await_screen(r"250-version=0\.4\.9")
    finally:
        _run([*tmux, "kill-server"])
    require("Traceback" not in errors.read_text(), f"there is a traceback in {errors}")
    return "the header with flags, a graph that moves, accounting and all five pages"


def check_prometheus(network: Network) -> str:
    interop.warm_up(network, PATH)
    rules = MONITORING / "alerts.yml"
    done = _run([_program("promtool"), "check", "rules", rules])
    require(done.returncode == 0, f"promtool refuses the rules: {done.stdout}")
    done = _run([_program("promtool"), "check", "metrics"], input=_get(METRICS_PORT, "/metrics"))
    objections = [line for line in done.stdout.splitlines() if not line.startswith("tor_relay_")]
    require(not objections, f"promtool objects: {objections}")

    config = network.root / "prometheus.yml"
    job = {"job_name": "sealion", "static_configs": [{"targets": [f"{HOST}:{METRICS_PORT}"]}]}
    settings = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    config.write_text(json.dumps(settings | {"rule_files": [str(rules)]}))
    command = [_program("prometheus"), f"--config.file={config}"]
    command += [f"--storage.tsdb.path={network.root}/tsdb"]
    command += [f"--web.listen-address={HOST}:{PROMETHEUS_PORT}"]
    server = ProcessTree(command, network.root / "prometheus.log")

    def has_samples(query: str) -> None:
        answer = _get(PROMETHEUS_PORT, f"/api/v1/query?query={urllib.parse.quote(query)}")
        require('"result":[{' in answer, answer)

    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    shown = [target["expr"] for panel in panels for target in panel["targets"]]
    queries = [each.replace("$instance", ".+").replace("$__rate_interval", "1m") for each in shown]
    # Only an authority has a voting key.
    queries += set(re.findall(r"\b(?:sealion|tor_relay)_(?!voting)\w+", rules.read_text()))
    queries += [
        'tor_relay_flag{type="Exit"} == 1',
        'tor_relay_streams_total{type="BEGIN"} % 8 == 0 and tor_relay_streams_total > 0',
        "sealion_attested == 1",
        "tor_relay_signing_cert_expiry_timestamp - time() > 30 * 86400",
        "sealion_enclave_heap_used_bytes > 0 < sealion_enclave_heap_size_bytes / 8",
    ]
    try:
        for query in queries:
            network.wait(f"samples of {query}", lambda query=query: has_samples(query))
    finally:
        server.kill()
    return f"promtool takes the rules and metrics, and Prometheus answers {len(queries)} queries"


def check_obfs4(network: Network) -> str:
    plugin = f"obfs4 exec {_program('obfs4proxy')}"
    lines = ["BridgeRelay 1", "PublishServerDescriptor 0", "ExtORPort auto"]
    lines += [f"ServerTransportPlugin {plugin}", "ServerTransportOptions obfs4 iat-mode=1"]
    spec = NodeSpec("veiled", Role.RELAY, network.nodes[FOREIGN].spec.command, lines)
    with running(network, spec) as bridge:
        port = re.search(r":(\d+)'", await_log(network, "veiled", "Registered server transport"))[1]
        # Its port has to outlast the program, since users have it.
        tasks = Path(f"/proc/{bridge.process.pid}/task").glob("*/children")
        [child] = [int(pid) for path in tasks for pid in path.read_text().split()]
        start = len(log_of(network, "veiled"))
        os.kill(child, signal.SIGKILL)
        again = await_log(network, "veiled", "Registered server transport", start)
        require(f":{port}'" in again, f"it had port {port}, and then: {again}")

        state = (network.root / "veiled/data/pt_state/obfs4_bridgeline.txt").read_text()
        secrets = re.search(r"cert=\S+ iat-mode=1", state)
        require(secrets, "the transport was not given its options")
        line = f"Bridge obfs4 {HOST}:{port} {fingerprint(network, 'veiled')} {secrets[0]}"
        await_log(network, "veiled", "Verified a microdescriptor consensus")
        client = ["UseBridges 1", f"ClientTransportPlugin {plugin}", line]
        with interop.running_client(network, "censored", client) as node:
            network.await_directory("censored")
            with socks.connect(node.ports.socks, HOST, network.traffic.port) as sock:
                exchange(sock, MIB, MIB)
                table = Path("/proc/net/tcp").read_text()
        door = int(await_log(network, "veiled", "Opened Extended OR").split(":")[1].rstrip("."))
        require(table.count(f":{door:04X} ") > 1, "nothing came by way of the ExtORPort")
    return "1 MiB each way for a C tor client, by the ExtORPort; a killed transport kept its port"


CHECKS = {
    "stem": check_stem,
    "nyx": check_nyx,
    "prometheus": check_prometheus,
    "obfs4": check_obfs4,
}
