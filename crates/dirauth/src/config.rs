//! The operator's choices. Each field names the torrc option that sets it.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

use attest::{Policy, Trust};

use crate::document::Version;
use crate::{Approvals, DAY, Error, HOUR, Id, RelaySet, Result, require};

/// How an authority behaves. Start from [`Config::new`] and set the fields. Times are in seconds,
/// and bandwidths in bytes a second.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// This authority's voting identity, which has to be that of one of the peers.
    pub identity: [u8; 20],
    /// Every authority, this one too (`DirAuthority`).
    pub peers: Vec<Peer>,
    /// `ContactInfo`.
    pub contact: Option<String>,
    /// Whether rounds may be seconds long, and failures are retried as fast (`TestingTorNetwork`).
    pub is_test_network: bool,
    /// What it votes for (`V3AuthVotingInterval`, `V3AuthVoteDelay`, `V3AuthDistDelay`).
    pub timing: Timing,
    /// What it goes by while there is no live consensus (`TestingV3AuthInitial…`).
    pub initial_timing: Timing,
    /// `TestingV3AuthVotingStartOffset`.
    pub start_offset: u32,
    /// `V3AuthNIntervalsValid`.
    pub intervals_valid: u16,
    /// `ConsensusParams`.
    pub parameters: BTreeMap<String, i32>,
    /// For clients and for relays, if it is a `VersioningAuthoritativeDirectory`.
    pub recommended_versions: Option<[Vec<String>; 2]>,
    /// `AuthDirSharedRandomness`.
    pub shares_randomness: bool,
    /// `approved-routers`, `AuthDirReject` and their like.
    pub approvals: Approvals,
    /// `MinimalAcceptedServerVersion`.
    pub oldest_version: String,
    /// `DirAllowPrivateAddresses`.
    pub allows_private_addresses: bool,
    /// `AuthDirPinKeys`.
    pub pins_keys: bool,
    /// `AuthDirMaxServersPerAddr`, or 0 for any number.
    pub relays_per_address: u32,
    /// `AuthDirTestReachability`.
    pub tests_reachability: bool,
    /// `AuthDirHasIPv6Connectivity`.
    pub has_ipv6: bool,
    /// Who gets which flag.
    pub flags: FlagRules,
    /// What it demands of enclaves. This is what its own claims show.
    pub trust: Trust,
    /// What quotes are judged by. Its measurements should be our own and those of `trust`.
    pub policy: Policy,
    /// `AuthDirMaxServersPerCPU`, or 0 for any number.
    pub relays_per_cpu: u32,
    /// The most that an attested relay's own count is believed, where there is no scanner's
    /// (`AuthDirEnclaveBandwidthCap`). With 0 it never is.
    pub enclave_bandwidth_cap: u64,
    /// The bytes that relays' documents may take.
    pub memory_limit: usize,
}

/// An authority, as a `DirAuthority` line has it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peer {
    /// What logs and votes call it.
    pub nickname: String,
    /// Where it takes channels.
    pub orport: SocketAddrV4,
    /// Its DirPort, at the same address.
    pub dirport: u16,
    /// The digest of its identity as a relay.
    pub relay_identity: [u8; 20],
    /// The digest of the key that certifies its voting keys.
    pub voting_identity: [u8; 20],
}

/// The lengths of a round's parts, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// From one consensus to the next.
    pub interval: u32,
    /// For exchanging votes.
    pub vote_delay: u32,
    /// For exchanging signatures.
    pub distribution_delay: u32,
}

/// The thresholds of the flags (dir-spec §3.4.2), and the exceptions to them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FlagRules {
    /// `TestingAuthDirTimeToLearnReachability`.
    pub time_to_learn_reachability: u64,
    /// `AuthDirFastGuarantee`.
    pub fast_guarantee: u64,
    /// `TestingMinFastFlagThreshold`.
    pub testing_least_fast: u64,
    /// `TestingMinExitFlagThreshold`.
    pub testing_least_counted: u64,
    /// `AuthDirVoteStableGuaranteeMinUptime`.
    pub stable_uptime_guarantee: u64,
    /// `AuthDirVoteStableGuaranteeMTBF`.
    pub stable_mtbf_guarantee: u64,
    /// `AuthDirGuardBWGuarantee`.
    pub guard_bandwidth_guarantee: u64,
    /// `AuthDirVoteGuardBwThresholdFraction`.
    pub guard_bandwidth_rank: f64,
    /// `AuthDirVoteGuardGuaranteeTimeKnown`.
    pub guard_time_known_guarantee: u64,
    /// `AuthDirVoteGuardGuaranteeWFU`.
    pub guard_uptime_guarantee: f64,
    /// `MinUptimeHidServDirectoryV2`.
    pub hsdir_uptime: u64,
    /// `MinMeasuredBWsForAuthToIgnoreAdvertised`.
    pub enough_measured: u32,
    /// `AuthDirListBadExits`.
    pub lists_bad_exits: bool,
    /// `AuthDirListMiddleOnly`.
    pub lists_middle_only: bool,
    /// Who counts as having earned Guard (`AuthDirVoteGuard`).
    pub named_guards: RelaySet,
    /// Who gets Exit unearned, and whether nobody else gets it (`TestingDirAuthVoteExit…`).
    pub exits: (RelaySet, bool),
    /// The same for Guard (`TestingDirAuthVoteGuard…`).
    pub guards: (RelaySet, bool),
    /// The same for HSDir (`TestingDirAuthVoteHSDir…`).
    pub hsdirs: (RelaySet, bool),
}

impl Peer {
    /// Puts the fields together.
    pub fn new(
        nickname: &str,
        orport: SocketAddrV4,
        dirport: u16,
        relay_identity: [u8; 20],
        voting_identity: [u8; 20],
    ) -> Self {
        Self {
            nickname: nickname.into(),
            orport,
            dirport,
            relay_identity,
            voting_identity,
        }
    }
}

impl Timing {
    pub(crate) const fn new(interval: u32, delay: u32) -> Self {
        Self {
            interval,
            vote_delay: delay,
            distribution_delay: delay,
        }
    }

    fn check(self, shortest: u32, share: u64, option: &str) -> Result<()> {
        let delays = u64::from(self.vote_delay) + u64::from(self.distribution_delay);
        let cause = if !(shortest..=DAY as u32).contains(&self.interval) {
            format!("must be from {shortest} seconds to a day")
        } else if self.vote_delay.min(self.distribution_delay) < 2 {
            "needs delays of at least 2 seconds".into()
        } else if delays >= u64::from(self.interval) / share {
            "is too short for its two delays".into()
        } else {
            return Ok(());
        };
        Err(Error(format!("{option} {cause}")))
    }
}

impl Config {
    /// C tor's defaults, with no attestation.
    pub fn new(identity: [u8; 20], peers: Vec<Peer>) -> Self {
        Self {
            identity,
            peers,
            contact: None,
            is_test_network: false,
            timing: Timing::new(3600, 300),
            initial_timing: Timing::new(1800, 300),
            start_offset: 0,
            intervals_valid: 3,
            parameters: BTreeMap::new(),
            recommended_versions: None,
            shares_randomness: true,
            approvals: Approvals::default(),
            oldest_version: "0.4.8.0-alpha-dev".into(),
            allows_private_addresses: false,
            pins_keys: true,
            relays_per_address: 2,
            tests_reachability: true,
            has_ipv6: false,
            flags: FlagRules {
                time_to_learn_reachability: HOUR / 2,
                fast_guarantee: 100 << 10,
                testing_least_fast: 0,
                testing_least_counted: 0,
                stable_uptime_guarantee: 30 * DAY,
                stable_mtbf_guarantee: 5 * DAY,
                guard_bandwidth_guarantee: 2 << 20,
                guard_bandwidth_rank: 0.75,
                guard_time_known_guarantee: 8 * DAY,
                guard_uptime_guarantee: 0.98,
                hsdir_uptime: 96 * HOUR,
                enough_measured: 500,
                lists_bad_exits: false,
                lists_middle_only: false,
                exits: Default::default(),
                named_guards: Default::default(),
                guards: Default::default(),
                hsdirs: Default::default(),
            },
            trust: Trust::default(),
            policy: Policy::new(Vec::new()),
            relays_per_cpu: 8,
            enclave_bandwidth_cap: 0,
            memory_limit: 256 << 20,
        }
    }

    /// Changes to the defaults that `TestingTorNetwork` gives.
    pub fn for_test_network(mut self) -> Self {
        (self.is_test_network, self.policy.is_test_network) = (true, true);
        (self.timing, self.initial_timing) = (Timing::new(300, 20), Timing::new(150, 20));
        (self.relays_per_address, self.relays_per_cpu) = (0, 0);
        self.allows_private_addresses = true;
        self.flags.time_to_learn_reachability = 0;
        self.flags.hsdir_uptime = 0;
        self
    }

    /// Says what is wrong, if anything is. The message starts with the option's name.
    pub fn check(&self) -> Result<()> {
        let (shortest, shortest_initial) = match self.is_test_network {
            true => (10, 5),
            false => (300, 300),
        };
        self.timing.check(shortest, 2, "V3AuthVotingInterval")?;
        (self.initial_timing).check(shortest_initial, 1, "TestingV3AuthInitialVotingInterval")?;
        let is_word = |text: &str| {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte);
            (1..=100).contains(&text.len()) && text.bytes().all(is_plain)
        };
        let is_line = |text: &String| text.len() <= 1024 && !text.contains(char::is_control);
        let versions = || self.recommended_versions.iter().flatten().flatten();
        let fractions = [
            self.flags.guard_bandwidth_rank,
            self.flags.guard_uptime_guarantee,
        ];
        let is_alone = |peer: &Peer| {
            let is_same = |other: &&Peer| other.voting_identity == peer.voting_identity;
            self.peers.iter().filter(is_same).count() == 1 && is_word(&peer.nickname)
        };
        let needs_quotes = self.trust.only_attested_relays
            || self.trust.only_attested_authorities
            || self.enclave_bandwidth_cap > 0;
        let rules = [
            (
                self.peer(&self.identity).is_some(),
                "DirAuthority lines must include one for this authority",
            ),
            (
                self.peers.iter().all(is_alone),
                "DirAuthority lines must each have a plain name and a v3ident of their own",
            ),
            (
                self.start_offset <= self.timing.interval.min(self.initial_timing.interval),
                "TestingV3AuthVotingStartOffset must be no longer than the voting intervals",
            ),
            (
                (2..=1000).contains(&self.intervals_valid),
                "V3AuthNIntervalsValid must be from 2 to 1000",
            ),
            (
                self.contact.iter().all(is_line),
                "ContactInfo must be one line of at most 1024 bytes",
            ),
            (
                self.parameters.len() <= 400 && self.parameters.keys().all(|name| is_word(name)),
                "ConsensusParams must be at most 400 words, named with letters, digits and _",
            ),
            (
                versions().count() <= 400
                    && versions().all(|text| is_word(text) && Version::parse(text).is_some()),
                "RecommendedVersions and its two parts must be at most 400 versions, such as 0.4.9.11",
            ),
            (
                Version::parse(&self.oldest_version).is_some(),
                "MinimalAcceptedServerVersion must be a version, such as 0.4.8.0-alpha-dev",
            ),
            (
                fractions.iter().all(|part| (0.0..=1.0).contains(part)),
                "AuthDirVoteGuardGuaranteeWFU and AuthDirVoteGuardBwThresholdFraction must be from 0 to 1",
            ),
            (
                self.trust.checks_quotes || !needs_quotes,
                "EnableRemoteAttest 1 is needed for RelaySGXOnly, AuthoritySGXOnly and AuthDirEnclaveBandwidthCap",
            ),
            (
                self.trust.measurements.len() <= Trust::MAX_MEASUREMENTS,
                "TrustedMeasurement may name at most 16 images",
            ),
        ];
        rules
            .into_iter()
            .try_for_each(|(holds, cause)| require(holds, cause))
    }

    pub(crate) fn peer(&self, voting_identity: &Id) -> Option<&Peer> {
        let mut peers = self.peers.iter();
        peers.find(|peer| peer.voting_identity == *voting_identity)
    }

    pub(crate) fn others(&self) -> impl Iterator<Item = &Peer> {
        let peers = self.peers.iter();
        peers.filter(|peer| peer.voting_identity != self.identity)
    }

    /// The authority with this identity as a relay, if there is one.
    pub(crate) fn authority_of(&self, relay: &Id) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.relay_identity == *relay)
    }

    pub(crate) fn is_own(&self, relay: &Id) -> bool {
        self.authority_of(relay)
            .is_some_and(|peer| peer.voting_identity == self.identity)
    }

    /// How long to wait before something that failed is tried again.
    pub(crate) fn retry_delay(&self) -> u64 {
        if self.is_test_network { 3 } else { 300 }
    }
}
