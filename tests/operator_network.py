"""A network of ours in which one relay's operator is the adversary."""

import dataclasses
import functools
import shutil
import ssl
from collections.abc import Sequence

import enclaves
import forgery
import front
import host_view
from libcrypto import Ed25519
from operating import await_descriptor
from secrets_kept import signing_key
from tornet import Network, NodeSpec, Role

HIS, EXITS = "his", ("exit0", "exit1")
HIS_AUTHORITY = enclaves.NAMES[0]


class OperatorNetwork(enclaves.EnclaveNetwork):
    """His relay is the only guard and HSDir, and he has its identity and that of an authority.

    With `EnclaveMode none` he also has its memory, and nobody asks for a quote.
    """

    def __init__(self, command: Sequence[str], **more) -> None:
        self.command, self.has_enclaves = command, command[-1] != "none"
        voting = [f"TestingDirAuthVoteGuard {HIS}", "TestingDirAuthVoteGuardIsStrict 1"]
        if self.has_enclaves:
            voting += ["EnableRemoteAttest 1", "RelaySGXOnly 1", "AuthoritySGXOnly 1"]
        authorities = [NodeSpec(name, Role.AUTHORITY, command, voting) for name in enclaves.NAMES]
        relays = [NodeSpec(name, Role.EXIT, command, ["MaxMemInQueues 16 MB"]) for name in EXITS]
        relays.append(NodeSpec(HIS, Role.EXIT, command, front.OPTIONS, without=["ORPort"]))
        Network.__init__(self, relays, authorities=authorities, hsdirs=[HIS], **more)

    def prepare(self) -> None:
        keys = shutil.copytree(self.root / HIS_AUTHORITY / "data" / "keys", self.root / "his-keys")
        self.voter = forgery.Voter(HIS_AUTHORITY, self.v3_identities[HIS_AUTHORITY], keys)
        super().prepare()
        self.configure(self.relays[-1])
        self.identity = forgery.Identity(self.root / HIS / "data" / "keys")
        self.front = self.serve(front.Front())

    def start(self, spec: NodeSpec, shared: Sequence[str] = ()):
        if spec.name != HIS:
            return super().start(spec, shared)
        options = [*spec.options, *host_view.recorded(0, self.root / HIS)]
        node = super().start(dataclasses.replace(spec, options=options), shared)
        self.host = host_view.Host(self, HIS)
        return node

    def restart(self) -> None:
        self.stop(HIS)
        self.start(self.relays[-1])

    def knows(self) -> bytes:
        return self.host.sees() + (b"" if self.has_enclaves else self.host.memory())

    def rewrite(self, old: bytes, new: bytes) -> None:
        self.host.rewrite_files(old, new)
        if not self.has_enclaves:
            self.host.rewrite_memory(old, new)

    @functools.cached_property
    def signing(self) -> Ed25519:
        """The relay's own key if he can find it, and else a new one."""
        public = signing_key(await_descriptor(self, HIS))
        return Ed25519(host_view.ed25519_seed(self.knows(), public))

    @functools.cached_property
    def link(self) -> tuple[ssl.SSLContext, bytes]:
        return self.identity.link(self.signing, self.root / HIS)
