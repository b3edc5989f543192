"""Votes on relays that do not exist, from authorities that disagree wherever they can."""

import base64
import random
from dataclasses import dataclass

from rounds import stamp

PROTOCOLS = (
    "Conflux=1 Cons=1-2 Desc=1-4 DirCache=2 FlowCtrl=1-2 HSDir=2 HSIntro=4-5 HSRend=1-2 "
    "Link=3-5 LinkAuth=3 Microdesc=1-3 Padding=2 Relay=2-6",
    "Cons=1-2 Desc=1-2 Link=4-5 Relay=2",
    "Cons=2 Link=1,3,5 Unheard-Of=63",
)
VERSIONS = ("0.4.9.11", "0.4.9.2-alpha", "0.4.8.9", "0.4.8.10", "0.4.8.10-dev")
# C tor takes the first two for the same as 0.4.9.11 when it sorts, and not when it counts.
PLATFORMS = ("0.4.09.11", "0.4.9.11 (rx)", "0.4.9.11 (r5)", "0.4.x", *VERSIONS)
SUMMARIES = ("reject 1-65535", "accept 80,443", "reject 25,119,135-139,445,563")
USUAL_FLAGS = ("Exit", "Fast", "Guard", "HSDir", "Running", "Stable", "V2Dir", "Valid")
RARE_FLAGS = ("BadExit", "Enclave", "MiddleOnly", "Named", "Unnamed")
# Not AuthDirNumSRVAgreements: after a failed round, C tor applies that one in other rounds.
PARAMETERS = ("a", "a1", "bwweightscale", "maxunmeasuredbw")
ADDRESSES = ("[2001:db8::1]:443", "[2001:db8::1]:9001", "[2001:db8:0:0:1::2]:443", "[::1:2]:443")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode().rstrip("=")


@dataclass(frozen=True)
class Election:
    """One round's made-up network. `doubt` is the chance that a voter sees a thing otherwise."""

    seed: int
    relays: int
    method: int
    doubt: float

    def vote(self, voter: int) -> tuple[str, str, str]:
        """The items that go before `dir-source`, those after `contact`, and the relays."""
        own, world = random.Random(f"{self.seed} {voter}"), random.Random(self.seed)
        is_wild = self.doubt > 0.1
        flags = sorted(
            [*USUAL_FLAGS, *(one for one in RARE_FLAGS if is_wild and own.random() < 0.4)]
        )
        if is_wild and voter < 2:
            flags.remove(own.choice(USUAL_FLAGS))
        measures = own.random() < world.choice((0.3, 0.9))
        # Which position is scarce decides how the weights are found.
        kinds = [world.random() ** 2 + 0.01 for _ in range(4)]
        identities = sorted(world.randbytes(20) for _ in range(self.relays))
        entries = (
            self._entry(own, identity, flags, measures, world.choices(range(4), kinds)[0])
            for identity in identities
        )
        relays = "".join(entry for entry in entries if own.random() > self.doubt)
        return self._header(own, flags, is_wild), self._randomness(own, voter, is_wild), relays

    def _header(self, own: random.Random, flags: list[str], is_wild: bool) -> str:
        lines = [
            f"{kind}-versions {','.join(own.sample(VERSIONS, 3))}"
            for kind in ("client", "server")
            if own.random() < 0.7
        ]
        for name in ("tor 0.4.9", "arti 2.0") if is_wild else ():
            lines.append(f"package {name} https://example.test/ sha256={own.choice('aaab')}")
        for level in ("recommended", "required"):
            lines += [
                f"{level}-{who}-protocols {own.choice(PROTOCOLS)}" for who in ("relay", "client")
            ]
        values = (own.choice((-1, 4, 7, 500, 10_000)) for _ in PARAMETERS)
        words = (f"{name}={value}" for name, value in zip(PARAMETERS, values, strict=True))
        lines.append(f"known-flags {' '.join(flags)}")
        lines.append(f"params {' '.join(sorted(word for word in words if own.random() < 0.4))}")
        return "".join(f"{line}\n" for line in lines)

    def _randomness(self, own: random.Random, voter: int, is_wild: bool) -> str:
        """Two thirds agree, or no majority does. In between, C tor goes by its own history."""
        if not is_wild:
            return ""
        lines = [f"legacy-dir-key {own.randbytes(20).hex().upper()}"] if own.random() < 0.2 else []
        # Only one may stay out, since the other six are just two thirds.
        lines += ["shared-rand-participate"] if own.random() < 0.5 or voter > 0 else []
        for which in ("previous", "current"):
            value = base64.b64encode(bytes([voter % 2 * (self.method % 2)]) * 32).decode()
            lines.append(f"shared-rand-{which}-value 7 {value}")
        return "".join(f"{line}\n" for line in lines)

    def _entry(
        self, own: random.Random, identity: bytes, known: list[str], measures: bool, kind: int
    ) -> str:
        facts = random.Random(identity)

        def seen(*choices):
            true = facts.choice(choices)
            return own.choice(choices) if own.random() < self.doubt else true

        def digest(size: int) -> str:
            return _base64(seen(*(facts.randbytes(size) for _ in range(2))))

        def rarely(usual, other):
            return other if own.random() < self.doubt / 3 else usual

        name = f"relay{facts.randrange(2 * self.relays)}"
        published = stamp(1_798_000_000 + rarely(0, own.choice((-60, 60))))
        address = (
            f"198.51.{identity[1]}.{rarely(identity[2], 1)} {rarely(9001, 443)} {rarely(0, 80)}"
        )
        lines = [
            f"r {rarely(name, 'other')} {_base64(identity)} {digest(20)} {published} {address}"
        ]
        if facts.random() < 0.4:
            lines.append(f"a {seen(*ADDRESSES)}")
        chances = {"Guard": kind & 1, "Exit": kind >> 1} | dict.fromkeys(RARE_FLAGS, 0.1)
        truths = {
            flag: facts.random() < chances.get(flag, 0.95) for flag in USUAL_FLAGS + RARE_FLAGS
        }
        lines.append(" ".join(["s", *(f for f in known if rarely(truths[f], not truths[f]))]))
        lines += rarely([f"v Tor {seen(*PLATFORMS)}"], [])
        lines.append(f"pr {seen(*PROTOCOLS[:1] * 8, *PROTOCOLS)}")
        speed, has_fraction = facts.randrange(1, 9000), facts.random() < self.doubt
        weight = f"w Bandwidth={speed + own.randrange(9)}"
        weight += f" Measured={speed + own.randrange(99)}" if measures and rarely(1, 0) else ""
        weight += f" GuardFraction={own.randrange(101)}" if has_fraction and rarely(1, 0) else ""
        lines += rarely([weight], [])
        lines += rarely([f"p {seen(*SUMMARIES)}"], [])
        lines += rarely([f"id ed25519 {digest(32)}"], own.choice(([], ["id ed25519 none"])))
        lines.append(f"stats wfu=0.{own.randrange(10**6):06} tk={speed * 99} mtbf={speed * 77}")
        lines += rarely([f"m 32,33,34 sha256={digest(32)}", f"m 35 sha256={digest(32)}"], [])
        return "".join(f"{line}\n" for line in lines)
