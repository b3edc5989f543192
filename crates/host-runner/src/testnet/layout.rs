//! The nodes of a test network: their ports, torrcs and keys.

use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Plan;
use super::processes::{Processes, Stop};
use crate::error::Error;

const INTERVAL: u64 = 10;
/// From the authorities' start to the end of their first round, of which the vote takes four.
const FIRST_ROUND: u64 = 8;

/// The shortest round that there is. Flags that go by age or rank are handed out.
const VOTING: &str = "\
V3AuthoritativeDirectory 1
V3AuthVotingInterval 10
V3AuthVoteDelay 2
V3AuthDistDelay 2
TestingV3AuthInitialVotingInterval 10
TestingV3AuthInitialVoteDelay 2
TestingV3AuthInitialDistDelay 2
AuthDirFastGuarantee 1
AuthDirVoteStableGuaranteeMinUptime 0
AuthDirVoteStableGuaranteeMTBF 0
TestingDirAuthVoteGuard *
TestingDirAuthVoteHSDir *
";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Authority,
    Relay,
    Client,
}

pub(super) struct Node {
    pub(super) name: String,
    pub(super) role: Role,
    pub(super) folder: PathBuf,
    pub(super) orport: SocketAddr,
    /// An authority's DirPort, or the client's SocksPort.
    pub(super) door: SocketAddr,
}

/// The authorities come first, and the client last.
pub(super) struct Layout {
    pub(super) nodes: Vec<Node>,
}

impl Node {
    pub(super) fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }

    fn configure(&self, lines: &str) -> Result<(), Error> {
        let path = self.folder.join("torrc");
        let write = || {
            File::options()
                .append(true)
                .create(true)
                .open(&path)?
                .write_all(lines.as_bytes())
        };
        fs::create_dir_all(&self.folder)
            .and_then(|()| write())
            .map_err(|error| Error::file("write", &path, &error))
    }

    /// Paths are from its own folder, so that no name needs quoting.
    fn torrc(&self, mode: &str, plan: &Plan) -> String {
        let Self {
            name, orport, door, ..
        } = self;
        let mut text = format!("TestingTorNetwork 1\nDataDirectory data\nEnclaveMode {mode}\n");
        if mode != "none" {
            text += "EnclaveSize small\nEnclaveSignature ../signature\n";
        }
        if !(plan.has_open_exits && self.role == Role::Relay) {
            text += "TestingLoopbackOnly 1\n";
        }
        let relay =
            format!("Nickname {name}\nAddress 127.0.0.1\nORPort {orport}\nAssumeReachable 1\n");
        text + &match self.role {
            Role::Authority => format!("{relay}DirPort {door}\n"),
            Role::Relay => {
                format!("{relay}ExitRelay 1\nExitPolicyRejectPrivate 0\nExitPolicy accept *:*\n")
            }
            Role::Client if mode == "none" => format!("SocksPort {door}\n"),
            Role::Client => format!("SocksPort {door}\nAttestedRelaysOnly 1\n"),
        }
    }
}

impl Layout {
    /// Goes through the steps of `docs/authority.md`, and starts every node.
    pub(super) fn start(
        root: &Path,
        mode: &str,
        plan: &Plan,
        processes: &mut Processes,
    ) -> Result<Self, Stop> {
        let roles = [
            (Role::Authority, "auth", 3),
            (Role::Relay, "relay", plan.relays),
            (Role::Client, "client", 1),
        ];
        let (mut nodes, mut ports) = (Vec::new(), free_ports());
        for (role, name, number) in roles
            .into_iter()
            .flat_map(|(role, name, count)| (1..=count).map(move |number| (role, name, number)))
        {
            let name = if role == Role::Client {
                name.into()
            } else {
                format!("{name}{number}")
            };
            let (orport, door) = ports
                .next()
                .zip(ports.next())
                .ok_or_else(|| Error::new("No port is free on 127.0.0.1."))?;
            let node = Node {
                folder: root.join(&name),
                name,
                role,
                orport,
                door,
            };
            node.configure(&node.torrc(mode, plan))?;
            nodes.push(node);
        }
        let (authorities, others) = nodes.split_at(3);
        let in_each = |words: &str| {
            Vec::from_iter(
                authorities
                    .iter()
                    .map(|node| (&*node.folder, words.to_owned())),
            )
        };

        let mut first = in_each("keygen-authority identity.pem --no-passphrase");
        first.extend((mode != "none").then(|| {
            (
                root,
                "sign signer.pem signature --new-key --EnclaveSize small".into(),
            )
        }));
        let identities = processes.run_all(&first)?;
        // A test network's relay wants some authority before any has a fingerprint.
        let nobody = format!(
            "--DirAuthority\torport=1 v3ident={0} 127.0.0.1:1 {0}",
            "0".repeat(40)
        );
        let fingerprints = processes.run_all(&in_each(&format!(
            "-f\ttorrc\t--list-fingerprint\t{nobody}"
        )))?;
        let mut lines = String::new();
        for ((node, identity), names) in authorities.iter().zip(identities).zip(fingerprints) {
            let fingerprint = names.trim().trim_start_matches(&node.name).replace(' ', "");
            lines += &format!(
                "DirAuthority {} orport={} {} {} {fingerprint}\n",
                node.name,
                node.orport.port(),
                identity.trim(),
                node.door
            );
        }
        nodes.iter().try_for_each(|node| node.configure(&lines))?;
        let demands = if mode == "none" {
            ""
        } else {
            "EnableRemoteAttest 1\nRelaySGXOnly 1\nAuthoritySGXOnly 1\n"
        };
        authorities
            .iter()
            .try_for_each(|node| node.configure(&[VOTING, demands].concat()))?;
        others
            .iter()
            .try_for_each(|node| processes.start(&node.folder))?;
        processes.run_all(&in_each("-f torrc --request-certificate"))?;
        processes.run_all(&in_each("certify identity.pem data/keys/authority_request data/keys/authority_certificate --no-passphrase"))?;

        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs();
        for node in authorities {
            node.configure(&format!(
                "TestingV3AuthVotingStartOffset {}\n",
                (now + FIRST_ROUND) % INTERVAL
            ))?;
            processes.start(&node.folder)?;
        }
        Ok(Self { nodes })
    }
}

/// From below the range that outgoing connections use, so that none takes one before its node.
fn free_ports() -> impl Iterator<Item = SocketAddr> {
    let addresses = (rand::random_range(10_000..30_000)..32_000)
        .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    addresses.filter(|address| TcpListener::bind(address).is_ok())
}
