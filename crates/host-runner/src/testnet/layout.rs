//! The nodes of a test network: their ports, options and keys.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::SystemTime;

use crate::config::{Config, ConfigBuilder, EnclaveMode, EnclaveSize};
use crate::error::Error;
use crate::keys::{self, Passphrase, Unlock};
use crate::storage::replace_file;

const INTERVAL: u64 = 10;
/// From the authorities' start to the end of their first round, of which the vote takes four.
const FIRST_ROUND: u64 = 8;
/// Below those that outgoing connections use, so that none takes one before its node.
const PORTS: std::ops::Range<u16> = 10_000..32_000;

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

#[derive(Clone)]
pub(super) struct Node {
    pub(super) name: String,
    pub(super) role: Role,
    pub(super) orport: SocketAddr,
    /// An authority's DirPort, or the client's SocksPort.
    pub(super) door: SocketAddr,
}

/// What all nodes have in common.
#[derive(Clone)]
pub(super) struct Layout {
    pub(super) root: PathBuf,
    pub(super) mode: EnclaveMode,
    has_open_exits: bool,
    /// Their `DirAuthority` lines.
    pub(super) authorities: Vec<String>,
    next_port: Arc<AtomicU16>,
}

impl Layout {
    pub(super) fn new(root: PathBuf, mode: EnclaveMode, has_open_exits: bool) -> Self {
        let first_port = rand::random_range(PORTS.start..PORTS.end - 2000);
        // A test network's relay wants some authority before any has a fingerprint.
        let nobody = format!("orport=1 v3ident={0} 127.0.0.1:1 {0}", "0".repeat(40));
        Self {
            root,
            mode,
            has_open_exits,
            authorities: vec![nobody],
            next_port: Arc::new(first_port.into()),
        }
    }

    pub(super) fn node(&self, name: String, role: Role) -> Result<Node, Error> {
        let (orport, door) = (self.free_port()?, self.free_port()?);
        Ok(Node {
            name,
            role,
            orport,
            door,
        })
    }

    fn free_port(&self) -> Result<SocketAddr, Error> {
        let ports = PORTS.map(|_| self.next_port.fetch_add(1, Relaxed));
        ports
            .take_while(|port| PORTS.contains(port))
            .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
            .find(|address| TcpListener::bind(address).is_ok())
            .ok_or_else(|| Error::new("No port is free on 127.0.0.1."))
    }

    pub(super) fn file(&self, node: &Node, name: &str) -> PathBuf {
        self.root.join(&node.name).join(name)
    }

    pub(super) fn options(&self, node: &Node) -> ConfigBuilder {
        let has_enclaves = self.mode != EnclaveMode::None;
        let is_open = self.has_open_exits && node.role == Role::Relay;
        let mut options = Config::builder()
            .option("TestingTorNetwork", 1)
            .option("TestingLoopbackOnly", u8::from(!is_open))
            .data_directory(self.file(node, "data"))
            .enclave_mode(self.mode);
        options = (self.authorities.iter()).fold(options, |options, line| options.authority(line));
        if has_enclaves {
            let signature = self.root.join("signature");
            options =
                options
                    .enclave_size(EnclaveSize::Small)
                    .path("EnclaveSignature", "", &signature);
        }
        if node.role == Role::Client {
            return options
                .socks_port(node.door)
                .option("AttestedRelaysOnly", u8::from(has_enclaves));
        }
        options = options
            .nickname(&node.name)
            .address(node.orport.ip())
            .or_port(node.orport)
            .workers(1)
            .option("AssumeReachable", 1);
        match node.role {
            Role::Authority => options.option("DirPort", node.door),
            _ => options
                .exit_policy("accept *:*")
                .option("ExitPolicyRejectPrivate", 0),
        }
    }

    fn voting(&self, node: &Node) -> ConfigBuilder {
        let demands = ["EnableRemoteAttest", "RelaySGXOnly", "AuthoritySGXOnly"];
        let demands = demands.map(|name| (name, "1")).into_iter();
        let lines = VOTING.lines().filter_map(|line| line.split_once(' '));
        lines
            .chain(demands.filter(|_| self.mode != EnclaveMode::None))
            .fold(self.options(node), |options, (name, value)| {
                options.option(name, value)
            })
    }

    /// One that is to start now, with its log and a copy of its options in its folder.
    pub(super) fn config(&self, node: &Node, now: SystemTime) -> Result<Config, Error> {
        let now = now
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs();
        let options = match node.role {
            Role::Authority => (self.voting(node)).option(
                "TestingV3AuthVotingStartOffset",
                (now + FIRST_ROUND) % INTERVAL,
            ),
            _ => self.options(node),
        };
        self.make_folder(node)?;
        let config = options
            .path("Log", "notice file ", &self.file(node, "log"))
            .build()?;
        replace_file(
            &self.file(node, "torrc"),
            config.listing.dump(false).as_bytes(),
        )?;
        Ok(config)
    }

    fn make_folder(&self, node: &Node) -> Result<(), Error> {
        let folder = self.root.join(&node.name);
        fs::create_dir_all(&folder).map_err(|error| Error::file("make", &folder, &error))
    }

    /// The first of the steps of `docs/authority.md`. It is slow, as are the next three.
    pub(super) fn make_identity(&self, node: &Node) -> Result<String, Error> {
        self.make_folder(node)?;
        keys::make_authority_identity(&self.file(node, "identity.pem"), &Passphrase::None)
    }

    pub(super) fn sign_image(&self) -> Result<(), Error> {
        let [key, signature] = ["signer.pem", "signature"].map(|name| self.root.join(name));
        match self.mode {
            EnclaveMode::None => Ok(()),
            _ => crate::enclave::sign(EnclaveSize::Small, &key, true, &signature),
        }
    }

    pub(super) fn authority_line(&self, node: &Node, identity: &str) -> Result<String, Error> {
        let names = crate::fingerprints(&self.options(node).build()?, &Unlock::default())?;
        let (name, orport, door) = (&node.name, node.orport.port(), node.door);
        Ok(format!(
            "{name} orport={orport} v3ident={identity} {door} {}",
            names.rsa
        ))
    }

    pub(super) fn certify(&self, node: &Node) -> Result<(), Error> {
        let request = keys::request_certificate(&self.voting(node).build()?, &Unlock::default())?;
        let [identity, output] =
            ["identity.pem", "data/keys/authority_certificate"].map(|name| self.file(node, name));
        keys::certify(&identity, &request, &output, 12, &Passphrase::None).map(drop)
    }
}
