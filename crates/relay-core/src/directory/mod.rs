//! The directory (dir-spec): publishing our descriptor, and fetching and serving everyone's.

pub(crate) mod admission;
mod agent;
mod archive;
mod attestation;
mod authority;
mod dates;
mod descriptor;
mod desk;
pub(crate) mod entries;
pub(crate) mod http;
mod library;
mod publisher;
mod record;
mod referral;
mod response;
mod retry;
mod roster;
mod self_test;
mod serve;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use tor_llcrypto::pk::rsa::RsaIdentity;
use tor_netdoc::doc::authcert::{AuthCert, AuthCertKeyIds};

pub use agent::{ClientDirectory, DirectoryAction, DirectoryAgent, RequestId, Server};
pub use attestation::{Evidence, QuotedRelay};
pub use authority::Authority;
pub(crate) use descriptor::fits_descriptor;
#[cfg(any(test, feature = "testing"))]
pub(crate) use descriptor::quoted_descriptor;
#[cfg(test)]
pub(crate) use descriptor::timestamp;
pub(crate) use desk::{Client, Desk, Errand, Ticket};
use record::Item;
pub use referral::{AuthorityRole, Referral, Reply};
pub(crate) use response::{Response, Task};
pub(crate) use roster::Roster;
pub use self_test::SelfTest;
pub(crate) use serve::{Access, Request};

use crate::params::Params;

/// A consensus is served, and its descriptors kept, for this many seconds past its end.
const REASONABLY_LIVE: u64 = 86_400;

/// The two forms of the consensus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flavor {
    /// Lists microdescriptors, and is what clients use.
    Microdesc,
    /// Lists router descriptors.
    Full,
}

impl Flavor {
    const ALL: [Self; 2] = [Self::Microdesc, Self::Full];
}

/// The verified documents at one moment. It never changes, and clones are cheap.
#[derive(Clone, Default)]
pub struct Directory {
    params: Arc<Params>,
    certificates: Arc<Vec<(AuthCert, Bytes)>>,
    /// By [`Flavor`].
    shelves: [Shelf; 2],
    own: Option<Arc<descriptor::Signed>>,
    /// What our own quote verifies with.
    collateral: Option<Bytes>,
    /// That, the quote and the claims, as [`admission`] sends them.
    evidence: Option<Bytes>,
    /// The present and the next signing key of each listed relay that publishes a quote.
    quoted_keys: Arc<HashMap<RsaIdentity, [[u8; 32]; 2]>>,
}

/// A consensus, and the descriptors that it and its forerunners list.
#[derive(Clone, Default)]
struct Shelf {
    consensus: Option<Arc<Consensus>>,
    descriptors: Arc<HashMap<DocumentId, Item>>,
    /// The ways to the consensus from older ones, by their [`Consensus::digest`].
    diffs: Arc<HashMap<DocumentId, Prepared>>,
}

impl Shelf {
    fn resident(&self, id: &DocumentId) -> Option<&str> {
        match self.descriptors.get(id)? {
            Item::Here(text) => str::from_utf8(text).ok(),
            Item::Outside(..) => None,
        }
    }
}

/// A document that is asked for by itself.
#[derive(Clone)]
struct Prepared {
    text: Item,
    /// Set if it is asked for often.
    deflated: Option<Bytes>,
}

/// A microdescriptor's SHA-256 digest, or a router descriptor's SHA-1 followed by zeros.
type DocumentId = [u8; 32];

fn document_id(digest: &[u8]) -> DocumentId {
    std::array::from_fn(|at| digest.get(at).copied().unwrap_or(0))
}

/// Times are in seconds since 1970.
struct Consensus {
    text: Bytes,
    deflated: Bytes,
    /// SHA3-256 of the signed part, by which a diff names it.
    digest: DocumentId,
    valid_after: u64,
    fresh_until: u64,
    valid_until: u64,
    signers: Vec<AuthCertKeyIds>,
    relays: HashMap<RsaIdentity, DocumentId>,
    roster: Roster,
    params: Arc<Params>,
}

impl Directory {
    /// The text of the newest consensus of this flavour.
    pub fn consensus(&self, flavor: Flavor) -> Option<&str> {
        str::from_utf8(&self.shelf(flavor).consensus.as_ref()?.text).ok()
    }

    /// The relay's own router descriptor, whether or not it has been published.
    pub fn own_descriptor(&self) -> Option<&str> {
        str::from_utf8(&self.own.as_ref()?.descriptor.text).ok()
    }

    /// The microdescriptor with this digest.
    pub fn microdescriptor(&self, digest: &[u8; 32]) -> Option<&str> {
        self.shelf(Flavor::Microdesc).resident(digest)
    }

    /// In a client, the digest and the text of each listed descriptor that has a quote.
    #[doc(hidden)]
    pub fn quoted_descriptors(&self) -> impl Iterator<Item = (&[u8; 32], &str)> {
        let shelf = self.shelf(Flavor::Full);
        let listed = (shelf.consensus.iter()).flat_map(|consensus| consensus.relays.values());
        listed.filter_map(|id| Some((id, shelf.resident(id)?)))
    }

    pub(crate) fn params(&self) -> &Arc<Params> {
        &self.params
    }

    /// Who is a relay, if that is known.
    pub(crate) fn roster(&self) -> Option<&Roster> {
        self.newest().map(|consensus| &consensus.roster)
    }

    pub(crate) fn quoted_signing_keys(&self, relay: &RsaIdentity) -> Option<&[[u8; 32]; 2]> {
        self.quoted_keys.get(relay)
    }

    fn newest(&self) -> Option<&Consensus> {
        let held = self
            .shelves
            .iter()
            .filter_map(|shelf| shelf.consensus.as_deref());
        held.max_by_key(|consensus| consensus.valid_after)
    }

    fn shelf(&self, flavor: Flavor) -> &Shelf {
        &self.shelves[flavor as usize]
    }
}

impl fmt::Debug for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Directory").finish_non_exhaustive()
    }
}
