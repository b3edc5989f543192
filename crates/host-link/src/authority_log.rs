//! Everything that a directory authority can tell its operator. None has room for a vote.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Severity;

/// `Display` gives the text, which may quote a peer: escape it. Authorities go by their nicknames.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AuthorityEvent {
    /// We have voted, on this many relays.
    Voted(usize),
    /// Why this round has no vote of ours.
    NotVoting(String),
    /// In whose name a vote has come, and why it is not counted.
    VoteRefused(String, String),
    /// Whose votes the round lacks.
    VotesMissing(Vec<String>),
    /// Why a signature is not used.
    SignatureRefused(String),
    /// Who has not taken our vote or our signatures, and why.
    NotSent(String, String),
    /// A consensus is made, with this many relays and signatures.
    Published(usize, usize),
    /// Why the round has failed here.
    NoConsensus(String),
    /// Whose descriptor is refused, and why.
    RelayRefused(String, String),
    /// Whose quote has been judged, and why it is refused if it is.
    PeerAttested(String, Option<String>),
    /// Why the bandwidth file is not used.
    BandwidthsUnused(String),
    /// The fingerprint of the voting key that is now in use, and whether it was born inside.
    VotingKey(String, bool),
    /// Why the certificate cannot be used.
    CertificateUnusable(String),
    /// The hours that the certificate has left.
    CertificateEnding(u64),
    /// Why the stored voting keys are replaced.
    VotingKeysLost(String),
    /// Why the stored history of relays starts again.
    HistoryLost(String),
}

const RENEWAL: &str = "Run `sealion certify` on keys/authority_request where the identity key is, \
    copy the result to keys/authority_certificate, and reload.";

impl AuthorityEvent {
    pub(crate) fn severity(&self) -> Severity {
        match self {
            Self::RelayRefused(..) => Severity::Info,
            Self::Voted(_)
            | Self::Published(..)
            | Self::PeerAttested(_, None)
            | Self::VotingKey(..) => Severity::Notice,
            _ => Severity::Warn,
        }
    }
}

impl fmt::Display for AuthorityEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Voted(relays) => write!(f, "Voting on {relays} relays."),
            Self::NotVoting(cause) => write!(f, "Casting no vote in this round: {cause}."),
            Self::VoteRefused(name, cause) => {
                write!(f, "Refused a vote in the name of {name}: {cause}.")
            }
            Self::VotesMissing(names) => write!(
                f,
                "This round leaves out the votes of {}.",
                names.join(", ")
            ),
            Self::SignatureRefused(cause) => write!(f, "Refused a signature: {cause}."),
            Self::NotSent(name, cause) => write!(
                f,
                "Could not give {name} our vote or our signatures: {cause}."
            ),
            Self::Published(relays, signatures) => write!(
                f,
                "Published a consensus of {relays} relays, with {signatures} signatures."
            ),
            Self::NoConsensus(cause) => write!(f, "This round has no consensus here: {cause}."),
            Self::RelayRefused(relay, cause) => {
                write!(f, "Refused the descriptor of {relay}: {cause}.")
            }
            Self::PeerAttested(name, None) => write!(f, "The authority {name} is attested."),
            Self::PeerAttested(name, Some(cause)) => {
                write!(f, "The authority {name} is not attested: {cause}.")
            }
            Self::BandwidthsUnused(cause) => write!(f, "Voting without V3BandwidthsFile: {cause}."),
            Self::VotingKey(key, true) => {
                write!(f, "Voting with the key {key}, which was born inside.")
            }
            Self::VotingKey(key, false) => write!(
                f,
                "Voting with the key {key} from keys/authority_signing_key, for which no quote can vouch."
            ),
            Self::CertificateUnusable(cause) => write!(
                f,
                "Cannot use keys/authority_certificate: {cause}. {RENEWAL}"
            ),
            Self::CertificateEnding(hours @ ..48) => write!(
                f,
                "The voting key's certificate ends in {hours} hours. {RENEWAL}"
            ),
            Self::CertificateEnding(hours) => write!(
                f,
                "The voting key's certificate ends in {} days. {RENEWAL}",
                hours / 24
            ),
            Self::VotingKeysLost(cause) => write!(
                f,
                "Making a new voting key, as is usual after an upgrade, a microcode update or a change of \
                 authorities. The old ones are kept in keys/voting.sealed.old-N, and not used: {cause}."
            ),
            Self::HistoryLost(cause) => write!(
                f,
                "Cannot open keys/relays.sealed: {cause}. Relays' uptimes and the pairs of their keys start again from nothing."
            ),
        }
    }
}
