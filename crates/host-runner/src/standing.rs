//! What the enclave has told of the relay's state.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use host_link::{ClientEvent, Load, LogEvent, Status};
use relay_core::unstable::entry_of;
use tor_cert::{Ed25519Cert, KeyUnknownCert};
use tor_checkable::{SelfSigned, Timebound};

use crate::names::Fingerprints;

#[derive(Clone, Default)]
pub(crate) struct Standing {
    /// The enclave has its keys and its cache.
    pub(crate) has_started: bool,
    pub(crate) names: Option<Fingerprints>,
    pub(crate) load: Load,
    /// How many loads have been told, which shows that the relay's thread is alive.
    pub(crate) loads: u64,
    pub(crate) descriptor: Arc<str>,
    /// Those of the consensus.
    pub(crate) entries: Arc<str>,
    pub(crate) has_directory: bool,
    pub(crate) is_reachable: bool,
    pub(crate) is_published: bool,
    /// The TCB status of the published quote, and about when its collateral ends.
    pub(crate) quote: Option<(String, SystemTime)>,
}

impl Standing {
    pub(crate) fn note(&mut self, event: &LogEvent) {
        match event {
            LogEvent::Status(Status::Load(load)) => {
                (self.load, self.loads) = ((**load).clone(), self.loads + 1)
            }
            LogEvent::Status(Status::Descriptor(text)) => self.descriptor = text.as_str().into(),
            LogEvent::Status(Status::Consensus(text)) => self.entries = text.as_str().into(),
            LogEvent::Identity {
                nickname,
                rsa,
                ed25519,
            } => {
                let [nickname, rsa, ed25519] = [nickname, rsa, ed25519].map(String::clone);
                self.names = Some(Fingerprints {
                    nickname,
                    rsa,
                    ed25519,
                });
            }
            LogEvent::Consensus { .. } | LogEvent::Client(ClientEvent::Progress(100)) => {
                self.has_directory = true
            }
            LogEvent::SelfTest {
                orport,
                is_reachable,
            } if orport.is_ipv4() => self.is_reachable = *is_reachable,
            LogEvent::Published { .. } => self.is_published = true,
            LogEvent::Attested { status, hours } => {
                let left = Duration::from_secs(3600 * (*hours).min(1 << 20));
                self.quote = Some((status.clone(), SystemTime::now() + left));
            }
            LogEvent::NotAttested {
                keeps_last: false, ..
            }
            | LogEvent::Interim => self.quote = None,
            _ => {}
        }
    }

    /// What the consensus says of the relay with this fingerprint.
    pub(crate) fn entry(&self, fingerprint: &str) -> Option<&str> {
        entry_of(&self.entries, &hex::FromHex::from_hex(fingerprint).ok()?)
    }

    pub(crate) fn listed_relays(&self) -> usize {
        self.entries
            .lines()
            .filter(|line| line.starts_with("r "))
            .count()
    }

    pub(crate) fn has_flag(&self, flag: &str) -> bool {
        let entry = self.names.as_ref().and_then(|names| self.entry(&names.rsa));
        let flags = entry
            .unwrap_or("")
            .lines()
            .find_map(|line| line.strip_prefix("s "));
        flags.is_some_and(|flags| flags.split(' ').any(|given| given == flag))
    }

    /// The arguments of each such line in the relay's descriptor.
    pub(crate) fn items<'a>(&'a self, keyword: &'a str) -> impl Iterator<Item = &'a str> {
        self.descriptor
            .lines()
            .filter_map(move |line| line.strip_prefix(keyword)?.strip_prefix(' '))
    }

    /// When the certificate of the signing key ends. It is the descriptor's first object.
    pub(crate) fn certificate_ends(&self) -> Option<SystemTime> {
        let certificate =
            Ed25519Cert::decode(pem::parse(&*self.descriptor).ok()?.contents()).ok()?;
        let keyed = KeyUnknownCert::should_have_signing_key(certificate).ok()?;
        Some(
            keyed
                .dangerously_assume_wellsigned()
                .dangerously_assume_timely()
                .expiry(),
        )
    }
}
