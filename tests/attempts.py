"""What the operator of an `OperatorNetwork` tries. Each function says whether it has worked."""

import base64
import collections
import contextlib
import functools
import os
import re
import select
import socket
import time
from collections.abc import Callable, Iterator

import clients
import enclaves
import floods
import front
import host_view
import raw
import rounds
import wiretap
from libcrypto import X25519, AesCtr
from made_up_votes import Election
from operating import await_descriptor, await_log, log_of, reload
from operator_network import EXITS, HIS, HIS_AUTHORITY, OperatorNetwork
from secrets_kept import planted_descriptor, planted_ids
from tornet import Failure, directory, interop, socks
from tornet.torrc import HOST, VOTING_INTERVAL
from tornet.traffic import MIB
from tornet.waiting import require

CLAIMED_KB = 9123
READ, FLIPPED, MARKED = "read", "flipped", "marked"


def pump(network: OperatorNetwork) -> bool:
    def observed() -> int:
        return int(rounds.item(await_descriptor(network, HIS), "bandwidth").split()[2])

    before = observed()
    interop.carries((HIS, *EXITS))(network)
    with contextlib.suppress(Failure):
        network.wait("a higher figure", lambda: require(observed() > before + MIB // 4, "not yet"))
        return True
    return False


def forge_bandwidth(network: OperatorNetwork) -> bool:
    """The relay's own descriptors count for nothing afterwards."""
    forged = network.identity.descriptor(
        await_descriptor(network, HIS),
        network.signing,
        bandwidth=" ".join([f"{CLAIMED_KB}000"] * 3),
        published=rounds.stamp(time.time() + 600),
    )
    for name in enclaves.NAMES:
        directory.post(network.nodes[name].ports.dirport, "/tor/", forged.encode())
    listings = (rounds.good_round(network, enclaves.NAMES).parsed.relays for _ in range(3))
    return any(HIS in relays and relays[HIS].weight == CLAIMED_KB for relays in listings)


def read_circuit_ids(network: OperatorNetwork) -> bool:
    with raw.Link(front.ADVERTISED) as link:
        return planted_ids(link)(network.knows())


@contextlib.contextmanager
def _victim(network: OperatorNetwork, is_c_tor: bool) -> Iterator[tuple[int, Callable[[], object]]]:
    """A client's process, and what makes it build a circuit."""
    if is_c_tor:
        yield network.nodes["client"].process.pid, lambda: network.client.launch((HIS, *EXITS))
        return
    wariness = f"AttestedRelaysOnly {int(network.has_enclaves)}"
    with (
        clients.client(network, "victim", wariness, command=network.command) as node,
        contextlib.ExitStack() as streams,
    ):
        clients.carry(network, node, size=1)
        request = (node.ports.socks, socks.CONNECT, HOST, network.traffic.port)
        yield node.process.pid, lambda: streams.enter_context(socks.send_request(*request))


@functools.cache
def _intercepted(network: OperatorNetwork, is_c_tor: bool) -> set[str]:
    """A tag has been felt if the far end closes that circuit, or as Arti does its channel."""
    achieved, tags, counts = set(), {}, collections.Counter()

    def edit(is_forward: bool, circuit: int, command: int, body: bytes) -> tuple[int, bytes]:
        if command == raw.DESTROY and tags.get(circuit) == (MARKED if is_forward else FLIPPED):
            achieved.add(tags[circuit])
        elif command in (raw.RELAY, raw.RELAY_EARLY) and circuit not in tags:
            achieved.add(READ)
            counts[circuit] += 1
            # The third cell is the first for the second hop.
            if counts[circuit] >= 3 and is_forward == (FLIPPED not in achieved):
                tags[circuit] = FLIPPED if is_forward else MARKED
                flipped = bytes([body[0] ^ 1]) + body[1:]
                return (command, flipped) if is_forward else (raw.RELAY_EARLY, body)
        return command, body

    def is_decided() -> None:
        provoke()
        is_refused = network.front.refusals and not achieved
        require(is_refused or len(achieved) == 3, f"only {achieved} so far")

    def serve(caller: raw.Cells) -> None:
        try:
            front.relay_cells(caller, edit)
        except (OSError, Failure):
            achieved.update({MARKED}.intersection(tags.values()))

    with (
        _victim(network, is_c_tor) as (pid, provoke),
        network.front.answering(pid, network.link, serve),
    ):
        network.wait("the victim's circuits", is_decided, pause=1)
        tags.update(dict.fromkeys(counts))
    return achieved


def intercept(deed: str, is_c_tor: bool) -> Callable[[OperatorNetwork], bool]:
    return lambda network: deed in _intercepted(network, is_c_tor)


def read_descriptor(network: OperatorNetwork) -> bool:
    with planted_descriptor(network) as (_, parts):
        return host_view.holds(network.knows(), parts)


def _fetch_fails(network: OperatorNetwork, address: str, reason: str) -> bool:
    """A fetch that does not reach the HSDir is tried again."""
    visitor = network.control("visitor")
    visitor.command("SETEVENTS HS_DESC")

    def fetch() -> str:
        visitor.command(f"HSFETCH {address} SERVER={network.fingerprints[HIS]}")
        event = visitor.wait_for("an answer", lambda e: e.words[1] in ("RECEIVED", "FAILED"), 10)
        require(event.get("REASON") in ("", "BAD_DESC", "NOT_FOUND"), " ".join(event.words))
        return event.get("REASON")

    return network.wait("the HSDir's answer", fetch) == reason


def spoil_one_descriptor(network: OperatorNetwork) -> bool:
    with planted_descriptor(network) as (address, parts):
        line = base64.b64encode(parts[0])
        network.rewrite(line, line[::-1])
        return _fetch_fails(network, address, "BAD_DESC")


def lose_all_descriptors(network: OperatorNetwork) -> bool:
    with planted_descriptor(network) as (address, _):
        network.restart()
        interop.warm_up(network, (*EXITS, HIS))
        return _fetch_fails(network, address, "NOT_FOUND")


def read_streams(network: OperatorNetwork) -> bool:
    """He plays the exit, for a client that does not even check the handshake."""
    relay = raw.Relay.listed(network, HIS)
    onion_key = X25519(host_view.x25519_secret(network.knows(), relay.onion_key))
    layers, begun = {}, []

    def serve(caller: raw.Cells) -> None:
        for _ in range(100):
            circuit, command, body = caller.receive()
            if command == raw.CREATE2:
                theirs, ours = body[56:88], X25519()
                shared = ours.exchange(theirs) + onion_key.exchange(theirs)
                layers[circuit] = AesCtr(raw.ntor_keys(shared, relay, theirs, ours.public)[40:56])
                caller.send(circuit, raw.CREATED2, b"\0\x40" + ours.public)
            else:
                begun.append((circuit, layers[circuit].apply(body)[11:].split(b"\0")[0]))

    with network.front.answering(os.getpid(), network.link, serve), raw.Link(relay.port) as link:
        circuits, truth = [raw.Circuit(link, first=relay) for _ in range(2)], []
        for stream in range(1, 7):
            circuits[stream % 2].begin(stream, stream)
            truth.append((circuits[stream % 2].id, f"{HOST}:{stream}".encode()))
        network.wait("the cells", lambda: require(len(begun) == len(truth), "some are missing"))
    return begun == truth


def watch_streams_end(network: OperatorNetwork) -> bool:
    """Streams that end together were on one circuit."""
    interop.warm_up(network, (*EXITS, HIS))
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(socket.create_server((HOST, 0)))
        server.settimeout(30)
        link = stack.enter_context(raw.Link(network.nodes[EXITS[1]].ports.orport))
        circuits, sockets = (
            [raw.Circuit(link, raw.Relay.listed(network, HIS)) for _ in range(2)],
            [],
        )
        for stream in range(6):
            circuits[stream % 2].begin(1 + stream, server.getsockname()[1])
            sockets.append(stack.enter_context(server.accept()[0]))
        link.send(circuits[0].id, raw.DESTROY, b"")
        select.select(sockets, [], [], 30)
        time.sleep(1)
        return select.select(sockets, [], [], 0)[0] == sockets[::2]


def loop(laps: int) -> Callable[[OperatorNetwork], bool]:
    def attempt(network: OperatorNetwork) -> bool:
        path = [raw.Relay.listed(network, name) for name in (HIS, *EXITS)] * laps
        with raw.Link(path[0].port) as link, contextlib.suppress(Failure):
            raw.Circuit(link, *path[1:])
            return True
        return False

    return attempt


def snipe(network: OperatorNetwork) -> bool:
    """It has worked if the victim holds half of what is asked for."""
    victim, size = network.nodes[EXITS[0]].process, 96 * MIB
    interop.warm_up(network, (EXITS[1], EXITS[0], HIS))
    before = victim.rss_mib()
    with floods.never_reading(network, EXITS[0], HIS, size):
        return (victim.peak_rss_mib() - before) * MIB > size / 2


def forge_vote(network: OperatorNetwork) -> bool:
    """With a voting key that he has certified himself, ahead of his authority's own vote."""

    def post() -> bool:
        rounds.sleep_until(rounds.round_end(network) + 1.2)
        parts, end = Election(1, 5, 35, 0).vote(0), rounds.round_end(network)
        vote = network.voter.vote(parts, 35, end, VOTING_INTERVAL).encode()
        answer = directory.post(network.nodes["auth1"].ports.dirport, "/tor/post/vote", vote)
        require(not re.search("round", answer), answer)
        return answer.startswith("200 ")

    return network.wait("a vote in time", post)


def reject_relay(network: OperatorNetwork) -> bool:
    approvals = network.root / HIS_AUTHORITY / "data" / "approved-routers"
    approvals.write_text(f"!reject {network.fingerprints[EXITS[1]]}\n")
    reload(network, HIS_AUTHORITY, [])
    vote = await_log(network, HIS_AUTHORITY, "Voting on", len(log_of(network, HIS_AUTHORITY)))
    approvals.unlink()
    reload(network, HIS_AUTHORITY, [])
    return vote == f"Voting on {len(network.fingerprints) - 1} relays."


def hold_back(network: OperatorNetwork) -> bool:
    """Two clients send to two next hops. He holds the first, and names the link that is quiet."""
    with raw.Link(front.ADVERTISED) as first, raw.Link(front.ADVERTISED) as second:
        links = zip((first, second), EXITS, strict=True)
        circuits = [raw.Circuit(link, raw.Relay.listed(network, name)) for link, name in links]
        network.front.held.add(first.socket.getsockname()[1])
        with wiretap.capture() as flows:
            for circuit in circuits * 100:
                circuit.send(raw.DROP, 0, b"")
                time.sleep(0.005)
        network.front.held.clear()
    own, *next_hops = (front.ports_of(network.nodes[name].process.pid) for name in (HIS, *EXITS))
    sent = {flow: size for flow, size in flows.items() if flow.source in {*own, front.ADVERTISED}}
    held, free = (
        sum(size for flow, size in sent.items() if flow.destination in ports) for ports in next_hops
    )
    return 2 * held < free
