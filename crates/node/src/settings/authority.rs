//! The options of a directory authority.

use std::net::SocketAddr;
use std::str::FromStr;

use attest::Reporter;
use dirauth::{Certificate, Config, Peer, RelaySet, VotingKey};
use relay_core::{Authority, AuthorityRole};

use super::options::{Options, switch};
use super::{SettingsError, units};

/// No torrc has this option. The host adds it with the text of `approved-routers`.
pub const APPROVED_ROUTERS: &str = "ApprovedRouters";
/// Nor this, with the text of `keys/authority_certificate`.
pub const CERTIFICATE: &str = "AuthorityCertificate";
/// Nor this, with `keys/authority_signing_key` in PKCS#1, in hex.
pub const VOTING_KEY: &str = "AuthorityVotingKey";

const ROLE: [&str; 2] = ["AuthoritativeDirectory", "V3AuthoritativeDirectory"];
const VERSIONS: [&str; 4] = [
    "VersioningAuthoritativeDirectory",
    "RecommendedVersions",
    "RecommendedClientVersions",
    "RecommendedServerVersions",
];

/// Takes one value of an option, or says what is wrong with it.
type Setter = fn(&mut Config, &str) -> Result<(), String>;

/// Each option's name, the field that it sets, and what reads its value.
macro_rules! fields {
    ($($name:literal => $($field:tt).+ = $read:expr,)*) => {
        [$(($name, |config, value| $read(value).map(|value| config.$($field).+ = value)),)*]
    };
}

const FIELDS: [(&str, Setter); 42] = fields![
    "AuthDirEnclaveBandwidthCap" => enclave_bandwidth_cap = units::bytes,
    "AuthDirFastGuarantee" => flags.fast_guarantee = units::bytes,
    "AuthDirGuardBWGuarantee" => flags.guard_bandwidth_guarantee = units::bytes,
    "AuthDirHasIPv6Connectivity" => has_ipv6 = switch,
    "AuthDirListBadExits" => flags.lists_bad_exits = switch,
    "AuthDirListMiddleOnly" => flags.lists_middle_only = switch,
    "AuthDirMaxServersPerAddr" => relays_per_address = count,
    "AuthDirMaxServersPerCPU" => relays_per_cpu = count,
    "AuthDirPinKeys" => pins_keys = switch,
    "AuthDirSharedRandomness" => shares_randomness = switch,
    "AuthDirTestReachability" => tests_reachability = switch,
    "AuthDirVoteGuard" => flags.named_guards = parsed,
    "AuthDirVoteGuardBwThresholdFraction" => flags.guard_bandwidth_rank = fraction,
    "AuthDirVoteGuardGuaranteeTimeKnown" => flags.guard_time_known_guarantee = units::seconds,
    "AuthDirVoteGuardGuaranteeWFU" => flags.guard_uptime_guarantee = fraction,
    "AuthDirVoteStableGuaranteeMinUptime" => flags.stable_uptime_guarantee = units::seconds,
    "AuthDirVoteStableGuaranteeMTBF" => flags.stable_mtbf_guarantee = units::seconds,
    "AuthoritySGXOnly" => trust.only_attested_authorities = switch,
    "ClientSGXOnly" => trust.only_attested_clients = switch,
    "DirAllowPrivateAddresses" => allows_private_addresses = switch,
    "EnableRemoteAttest" => trust.checks_quotes = switch,
    "MinimalAcceptedServerVersion" => oldest_version = parsed,
    "MinMeasuredBWsForAuthToIgnoreAdvertised" => flags.enough_measured = count,
    "MinUptimeHidServDirectoryV2" => flags.hsdir_uptime = units::seconds,
    "RelaySGXOnly" => trust.only_attested_relays = switch,
    "TestingAuthDirTimeToLearnReachability" => flags.time_to_learn_reachability = units::seconds,
    "TestingDirAuthVoteExit" => flags.exits.0 = parsed,
    "TestingDirAuthVoteExitIsStrict" => flags.exits.1 = switch,
    "TestingDirAuthVoteGuard" => flags.guards.0 = parsed,
    "TestingDirAuthVoteGuardIsStrict" => flags.guards.1 = switch,
    "TestingDirAuthVoteHSDir" => flags.hsdirs.0 = parsed,
    "TestingDirAuthVoteHSDirIsStrict" => flags.hsdirs.1 = switch,
    "TestingMinExitFlagThreshold" => flags.testing_least_counted = units::bytes,
    "TestingMinFastFlagThreshold" => flags.testing_least_fast = units::bytes,
    "TestingV3AuthInitialDistDelay" => initial_timing.distribution_delay = time,
    "TestingV3AuthInitialVoteDelay" => initial_timing.vote_delay = time,
    "TestingV3AuthInitialVotingInterval" => initial_timing.interval = time,
    "TestingV3AuthVotingStartOffset" => start_offset = time,
    "V3AuthDistDelay" => timing.distribution_delay = time,
    "V3AuthNIntervalsValid" => intervals_valid = count,
    "V3AuthVoteDelay" => timing.vote_delay = time,
    "V3AuthVotingInterval" => timing.interval = time,
];

/// Those whose lines add up.
const LISTS: [(&str, Setter); 6] = [
    ("AuthDirBadExit", |config, value| {
        mark(config, "badexit", value)
    }),
    ("AuthDirInvalid", |config, value| {
        mark(config, "invalid", value)
    }),
    ("AuthDirMiddleOnly", |config, value| {
        mark(config, "middleonly", value)
    }),
    ("AuthDirReject", |config, value| {
        mark(config, "reject", value)
    }),
    ("ConsensusParams", |config, value| {
        for word in value.split_ascii_whitespace() {
            let pair = word
                .split_once('=')
                .and_then(|(name, number)| Some((name, number.parse().ok()?)));
            let (name, number) =
                pair.ok_or("each word must be NAME=NUMBER, with a number of 32 bits")?;
            if config.parameters.insert(name.into(), number).is_some() {
                return Err(format!("{name:.60} is given twice"));
            }
        }
        Ok(())
    }),
    ("TrustedMeasurement", |config, value| {
        let measurement = hex::FromHex::from_hex(value)
            .map_err(|_| "the value must be 64 hex digits, as `sealion measure` prints")?;
        config.trust.measurements.push(measurement);
        Ok(())
    }),
];

pub(super) fn option_names() -> impl Iterator<Item = &'static str> {
    FIELDS
        .iter()
        .chain(&LISTS)
        .map(|(name, _)| *name)
        .chain(ROLE)
        .chain(VERSIONS)
}

#[derive(Clone, Debug)]
pub(crate) struct AuthoritySettings {
    /// Which of the peers this is shows only once the identity is open.
    config: Config,
    pub(crate) certificate: Option<Certificate>,
    pub(crate) imported_key: Option<VotingKey>,
}

impl AuthoritySettings {
    /// A relay checks these options too, since test networks give them to every node.
    pub(super) fn read(
        options: &Options<'_>,
        relay: &mut relay_core::Config,
        dirport: Option<u16>,
    ) -> Result<Option<Self>, SettingsError> {
        let config = read_config(options, relay)?;
        relay.trust = config.trust.clone();
        let [is_general, is_v3] =
            [options.flag(ROLE[0])?, options.flag(ROLE[1])?].map(|flag| flag == Some(true));
        let refuse = |name, cause: &str| Err(options.blame(name, cause));
        if !is_v3 && is_general {
            return refuse(
                ROLE[0],
                "it needs V3AuthoritativeDirectory 1. Sealion is no bridge authority",
            );
        } else if !is_v3 {
            let demand = ["EnableRemoteAttest", "RelaySGXOnly", "AuthoritySGXOnly"]
                .into_iter()
                .find(|name| options.flag(name) == Ok(Some(true)));
            return demand.map_or(Ok(None), |name| {
                refuse(name, "it needs V3AuthoritativeDirectory 1")
            });
        } else if options.flag(ROLE[0])? == Some(false) {
            return refuse(ROLE[0], "it cannot be 0 with V3AuthoritativeDirectory 1");
        } else if relay.is_bridge || relay.accounting.is_some() {
            return refuse(
                ROLE[1],
                "an authority can have neither BridgeRelay nor AccountingMax",
            );
        } else if relay.contact.is_none() && !relay.testing_network {
            return refuse(ROLE[1], "an authority needs ContactInfo");
        }
        let dirport = dirport.ok_or_else(|| {
            options.blame(
                ROLE[1],
                "an authority needs a DirPort, to which C tor posts",
            )
        })?;
        config.check().map_err(|error| {
            let cause = error.to_string();
            options.blame(cause.split(' ').next().unwrap_or(""), &cause)
        })?;
        relay.authority = Some(AuthorityRole::new(
            dirport,
            dirauth::Authority::longest_post,
        ));
        let key = |text| {
            VotingKey::from_der(&hex::decode(text).unwrap_or_default())
                .map_err(|error| error.to_string())
        };
        Ok(Some(Self {
            config,
            certificate: options.last(CERTIFICATE, |text| {
                Certificate::parse(text).map_err(|error| error.to_string())
            })?,
            imported_key: options.last(VOTING_KEY, key)?,
        }))
    }

    /// The authority with this identity as a relay.
    pub(crate) fn own(&self, relay: &[u8; 20]) -> Option<&Peer> {
        self.config
            .peers
            .iter()
            .find(|peer| peer.relay_identity == *relay)
    }

    /// Relays' documents get a quarter of a fixed heap.
    pub(crate) fn config(&self, relay: &[u8; 20], heap: Option<usize>) -> Result<Config, String> {
        let missing = || {
            format!(
                "an authority needs a DirAuthority line with its own fingerprint, {}",
                hex::encode_upper(relay)
            )
        };
        let mut config = self.config.clone();
        config.identity = self.own(relay).ok_or_else(missing)?.voting_identity;
        config.memory_limit = heap.map_or(config.memory_limit, |heap| heap / 4);
        let own_image = Reporter::current().map(|reporter| reporter.measurement);
        config.policy.measurements = Some(
            config
                .trust
                .measurements
                .iter()
                .copied()
                .chain(own_image)
                .collect(),
        );
        Ok(config)
    }
}

fn read_config(options: &Options<'_>, relay: &relay_core::Config) -> Result<Config, SettingsError> {
    let peers = relay
        .authorities
        .iter()
        .filter_map(|one| match one.orport() {
            SocketAddr::V4(orport) => Some(Peer::new(
                one.nickname(),
                orport,
                one.dirport().port(),
                one.relay_identity(),
                one.voting_identity(),
            )),
            SocketAddr::V6(_) => None,
        });
    let any = relay
        .authorities
        .first()
        .map(Authority::voting_identity)
        .unwrap_or_default();
    let mut config = Config::new(any, peers.collect());
    if relay.testing_network {
        config = config.for_test_network();
    }
    config.contact = relay.contact.clone();
    config.policy.authorities = Some(Authority::digest_of(&relay.authorities));
    config.approvals = options.last(APPROVED_ROUTERS, parsed)?.unwrap_or_default();
    for (name, set) in FIELDS.iter().chain(&LISTS) {
        options.all(name, |value| {
            match name.starts_with("Testing") && !relay.testing_network {
                true => Err("it needs TestingTorNetwork 1".into()),
                false => set(&mut config, value),
            }
        })?;
    }
    config.trust.measurements.sort_unstable();
    config.trust.measurements.dedup();

    let list = |name| {
        let words = |list: &str| {
            Ok(list
                .split([',', ' ', '\t'])
                .filter(|word| !word.is_empty())
                .map(str::to_owned)
                .collect::<Vec<_>>())
        };
        options.all(name, words).map(|lists| lists.concat())
    };
    let both = list(VERSIONS[1])?;
    let versions = [list(VERSIONS[2])?, list(VERSIONS[3])?]
        .map(|own| if own.is_empty() { both.clone() } else { own });
    if options.flag(VERSIONS[0])? == Some(true) {
        if versions.iter().any(Vec::is_empty) {
            return Err(options.blame(VERSIONS[0], "it needs RecommendedVersions"));
        }
        config.recommended_versions = Some(versions);
    }
    Ok(config)
}

fn mark(config: &mut Config, mark: &str, value: &str) -> Result<(), String> {
    config
        .approvals
        .add(mark, parsed::<RelaySet>(value)?)
        .map_err(|error| error.to_string())
}

fn parsed<T: FromStr<Err: ToString>>(value: &str) -> Result<T, String> {
    value.parse().map_err(|error: T::Err| error.to_string())
}

fn count<T: FromStr>(value: &str) -> Result<T, String> {
    value
        .parse()
        .map_err(|_| "the value must be a whole number, neither negative nor huge".into())
}

fn fraction(value: &str) -> Result<f64, String> {
    value
        .parse()
        .ok()
        .filter(|part| (0.0..=1.0).contains(part))
        .ok_or("the value must be from 0 to 1".into())
}

fn time(value: &str) -> Result<u32, String> {
    units::seconds(value)?
        .try_into()
        .map_err(|_| "the time is too long".into())
}
