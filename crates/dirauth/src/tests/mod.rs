//! Three authorities and one more relay, in virtual time, with a round every hour.

mod admission;
mod attestation;
mod documents;
mod rounds;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::SystemTime;

use attest::{TestPlatform, WorkingKey, test_report};
use relay_core::testing::{address, at, keys_at, stored_keys};
use relay_core::{AuthorityRole, DirectoryAction, DirectoryAgent, Evidence, Keys};

use crate::*;

const RELAY: usize = 3;
const IMAGE: [u8; 32] = [7; 32];
/// The first round ends this long after the start.
const FIRST: u64 = 2400;

/// Each authority's identity key and voting key.
static KEYS: LazyLock<[[VotingKey; 2]; 3]> =
    LazyLock::new(|| [[(); 2]; 3].map(|pair| pair.map(|()| VotingKey::with_bits(1024).unwrap())));

fn time(second: u64) -> SystemTime {
    at(second).wall()
}

fn relay_identity(relay: usize) -> Id {
    static IDENTITIES: LazyLock<[Id; 4]> =
        LazyLock::new(|| std::array::from_fn(|relay| stored_keys(relay).0.rsa_identity()));
    IDENTITIES[relay]
}

fn signer(authority: usize, days: u64) -> Signer {
    signer_with(authority, &KEYS[authority][1], days)
}

fn signer_with(authority: usize, key: &VotingKey, days: u64) -> Signer {
    let identity = &KEYS[authority][0];
    let request = key
        .request(&identity.fingerprint(), address(authority))
        .unwrap();
    Signer::new(
        key.clone(),
        identity
            .certify(&request, time(0), time(days * DAY))
            .unwrap(),
    )
    .unwrap()
}

fn config(authority: usize) -> Config {
    let peer = |n: usize| {
        Peer::new(
            &format!("auth{n}"),
            address(n),
            80,
            relay_identity(n),
            KEYS[n][0].fingerprint(),
        )
    };
    let mut config = Config::new(KEYS[authority][0].fingerprint(), (0..3).map(peer).collect())
        .for_test_network();
    (config.timing, config.initial_timing) = (Timing::new(3600, 300), Timing::new(3600, 300));
    config.policy.measurements = Some(vec![IMAGE]);
    config
}

/// What a relay posts: its descriptor and its extra-info. With an image, it has a quote.
fn upload_with(
    config: relay_core::Config,
    keys: Keys,
    second: u64,
    image: Option<[u8; 32]>,
) -> String {
    let mut agent = DirectoryAgent::new(config, keys, at(second)).unwrap();
    if let Some(image) = image {
        let (claims, platform) = (agent.claims().unwrap(), TestPlatform::new(time(0)));
        let quote = platform
            .quote(&test_report(image, claims.report_data(), false))
            .unwrap();
        agent.set_evidence(Some(Evidence::new(
            claims,
            quote,
            platform.collateral().unwrap(),
        )));
    }
    agent.handle_timeout(at(second)).unwrap();
    let body = |action| match action {
        DirectoryAction::Request(_, _, bytes) => {
            Some(String::from_utf8(relay_core::unstable::split_request(&bytes)?.1?.into()).unwrap())
        }
        _ => None,
    };
    std::iter::from_fn(|| agent.poll_action())
        .find_map(body)
        .unwrap()
}

fn relay_config(relay: usize) -> relay_core::Config {
    let mut config = relay_core::testing::config(relay);
    config.nickname = format!("relay{relay}");
    config
}

fn upload(relay: usize, second: u64) -> String {
    upload_with(
        relay_config(relay),
        keys_at(relay, at(second)),
        second,
        None,
    )
}

struct Node {
    authority: Authority,
    records: BTreeMap<Vec<u8>, Vec<u8>>,
    history: Vec<u8>,
    notices: Vec<Notice>,
}

struct Network {
    nodes: Vec<Node>,
    configs: Vec<Config>,
    second: u64,
    /// Those that nothing reaches, and that reach nothing.
    down: BTreeSet<usize>,
    /// Requests to paths that start with this are lost.
    lost: &'static str,
    /// Every request: to whom, and what.
    requests: Vec<(Server, Request)>,
    probes: usize,
}

impl Network {
    fn new(change: impl Fn(usize, &mut Config)) -> Self {
        let configs: Vec<_> = (0..3)
            .map(|n| (n, config(n)))
            .map(|(n, mut config)| (change(n, &mut config), config).1)
            .collect();
        let node = |(n, config): (usize, &Config)| {
            let mut authority = Authority::new(config.clone(), time(0)).unwrap();
            authority.set_signer(signer(n, 365)).unwrap();
            Node {
                authority,
                records: BTreeMap::new(),
                history: Vec::new(),
                notices: Vec::new(),
            }
        };
        Self {
            nodes: configs.iter().enumerate().map(node).collect(),
            configs,
            second: 0,
            down: BTreeSet::new(),
            lost: "none",
            requests: Vec::new(),
            probes: 0,
        }
    }

    /// With every relay's descriptor.
    fn populated(change: impl Fn(usize, &mut Config)) -> Self {
        let mut network = Self::new(change);
        network.republish();
        network
    }

    fn republish(&mut self) {
        (0..4).for_each(|relay| _ = self.publish(&upload(relay, self.second)));
    }

    /// Gives the last authority's answer.
    fn publish(&mut self, text: &str) -> String {
        (0..3)
            .map(|to| self.post(to, "/tor/", text))
            .last()
            .unwrap()
    }

    /// The descriptor of an authority, or of the relay, that runs in this image.
    fn publish_quoted(&mut self, relay: usize, image: [u8; 32]) -> String {
        let mut config = relay_config(relay);
        config.authority = self.configs.get(relay).map(|_| {
            let mut role = AuthorityRole::new(80, Authority::longest_post);
            role.voting_key = Some(WorkingKey {
                public: KEYS[relay][1].digest(),
                is_born_inside: true,
            });
            role
        });
        config.trust =
            (self.configs.get(relay)).map_or_else(Default::default, |own| own.trust.clone());
        self.publish(&upload_with(
            config,
            keys_at(relay, at(self.second)),
            self.second,
            Some(image),
        ))
    }

    fn post(&mut self, to: usize, path: &str, text: &str) -> String {
        let response =
            self.nodes[to]
                .authority
                .handle_request(time(self.second), path, Some(text.as_bytes()));
        self.settle();
        format!("{} {}", response.status, response.reason)
    }

    fn get(&mut self, from: usize, path: &str) -> String {
        self.nodes[from]
            .authority
            .handle_request(time(self.second), &format!("/tor/{path}"), None)
            .documents
            .concat()
    }

    fn consensus(&mut self, from: usize) -> String {
        self.get(from, "status-vote/current/consensus")
    }

    /// A line of the relay's entry in the first authority's last vote.
    fn voted(&mut self, relay: usize, keyword: &str) -> Option<String> {
        line_of(
            &self.get(0, "status-vote/current/authority"),
            relay,
            keyword,
        )
    }

    fn told(&self, node: usize, text: &str) -> usize {
        self.nodes[node]
            .notices
            .iter()
            .filter(|notice| format!("{notice:?}").contains(text))
            .count()
    }

    fn restart(&mut self, n: usize) {
        let (now, node) = (time(self.second), &mut self.nodes[n]);
        node.authority = Authority::new(self.configs[n].clone(), now).unwrap();
        node.authority.set_signer(signer(n, 365)).unwrap();
        node.authority.restore_history(&node.history).unwrap();
        node.records
            .values()
            .for_each(|record| node.authority.restore(now, record));
        let consensus = self.consensus((n + 1) % 3);
        self.nodes[n]
            .authority
            .set_consensus(now, &consensus)
            .unwrap();
    }

    fn run_to(&mut self, end: u64) {
        for _ in 0..100_000 {
            let due = self
                .nodes
                .iter()
                .map(|node| unix(node.authority.poll_timeout()))
                .min()
                .unwrap();
            self.second = due.saturating_sub(unix(time(0))).clamp(self.second, end);
            self.nodes
                .iter_mut()
                .for_each(|node| node.authority.handle_timeout(time(self.second)));
            self.settle();
            if self.second == end {
                return;
            }
        }
        panic!("time stands still");
    }

    fn settle(&mut self) {
        while let Some((from, action)) =
            (0..3).find_map(|n| Some((n, self.nodes[n].authority.poll_action()?)))
        {
            let (now, node) = (time(self.second), &mut self.nodes[from]);
            match action {
                Action::Store(name, record) => _ = node.records.insert(name, record),
                Action::Forget(name) => _ = node.records.remove(&name),
                Action::StoreHistory(bytes) => node.history = bytes,
                Action::Notify(notice) => node.notices.push(notice),
                Action::Probe(id, server) => {
                    self.probes += 1;
                    let outcome = self.route(from, &server).map(|_| "");
                    self.nodes[from].authority.handle_outcome(now, id, outcome);
                }
                Action::Request(id, server, request) => {
                    let outcome = self.exchange(from, &server, &request);
                    self.requests.push((server, request));
                    self.nodes[from].authority.handle_outcome(
                        now,
                        id,
                        outcome.as_deref().map_err(String::as_str),
                    );
                }
                Action::ReadBandwidths | Action::Published => {}
            }
        }
    }

    fn route(&self, from: usize, server: &Server) -> std::result::Result<usize, &'static str> {
        let to = (0..4).find(|&n| relay_identity(n) == server.rsa_identity);
        to.filter(|to| !self.down.contains(to) && !self.down.contains(&from))
            .ok_or("no route")
    }

    fn exchange(
        &mut self,
        from: usize,
        server: &Server,
        request: &Request,
    ) -> std::result::Result<String, String> {
        let to = self.route(from, server)?;
        if request.path.starts_with(self.lost) {
            return Err("lost".into());
        } else if request.path.ends_with("collateral") {
            return Ok(TestPlatform::new(time(0)).collateral().unwrap().to_json());
        }
        let body = request.body.as_deref().map(str::as_bytes);
        let response =
            self.nodes[to]
                .authority
                .handle_request(time(self.second), &request.path, body);
        (response.status == 200)
            .then(|| response.documents.concat())
            .ok_or(response.reason)
    }
}

fn line_of(document: &str, relay: usize, keyword: &str) -> Option<String> {
    let entry = document
        .split("\nr ")
        .find(|entry| entry.starts_with(&format!("relay{relay} ")))?;
    entry
        .lines()
        .find_map(|line| line.strip_prefix(keyword)?.strip_prefix(' '))
        .map(str::to_owned)
}
