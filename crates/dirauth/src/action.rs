//! What comes out of an [`Authority`](crate::Authority).

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// Something that an authority needs done.
#[derive(Debug)]
#[non_exhaustive]
pub enum Action {
    /// Send this on a BEGIN_DIR stream. Its outcome, if only a time-out, goes to
    /// [`Authority::handle_outcome`](crate::Authority::handle_outcome).
    Request(ErrandId, Server, Request),
    /// Open a channel, see that it proves the identities, and close it. Its outcome is an empty text.
    Probe(ErrandId, Server),
    /// Give the bandwidth file to [`Authority::set_bandwidths`](crate::Authority::set_bandwidths).
    ReadBandwidths,
    /// There is a new consensus at `/tor/status-vote/current/consensus`.
    Published,
    /// Store a record under a name. It may be lost, but must be neither read nor changed.
    Store(Vec<u8>, Vec<u8>),
    /// Remove the record of this name.
    Forget(Vec<u8>),
    /// Keep this in place of the last, for
    /// [`Authority::restore_history`](crate::Authority::restore_history).
    StoreHistory(Vec<u8>),
    /// Tell the operator.
    Notify(Notice),
}

/// Names a request or a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ErrandId(pub(crate) u64);

/// A relay or an authority, and what it has to prove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Server {
    /// Where to open a channel.
    pub orport: SocketAddr,
    /// The digest of its RSA identity.
    pub rsa_identity: [u8; 20],
    /// Its Ed25519 identity, if that is known.
    pub ed25519_identity: Option<[u8; 32]>,
    /// An attested ntor key. If there is one the circuit must use it, and so ends in the enclave.
    pub onion_key: Option<[u8; 32]>,
}

/// A GET, or with a body a POST.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// Such as `/tor/post/vote`.
    pub path: String,
    /// What to post.
    pub body: Option<Arc<str>>,
    /// The most bytes of an answer to accept.
    pub longest_answer: usize,
}

/// The answer to a request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Response {
    /// HTTP's status code.
    pub status: u16,
    /// For the status line. It may quote the request, so escape it.
    pub reason: String,
    /// The body, in parts.
    pub documents: Vec<Arc<str>>,
}

impl Response {
    pub(crate) fn new(status: u16, reason: impl ToString) -> Self {
        Self {
            status,
            reason: reason.to_string(),
            documents: Vec::new(),
        }
    }

    pub(crate) fn of(documents: Vec<Arc<str>>) -> Self {
        match documents.is_empty() {
            true => Self::new(404, "Not found"),
            false => Self {
                documents,
                ..Self::new(200, "OK")
            },
        }
    }
}

/// Something that the operator may want to know. A `cause` may quote a peer, so escape it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields say what they are")]
pub enum Notice {
    /// Our vote is on its way.
    #[non_exhaustive]
    Voted { relays: usize },
    /// This round has no vote of ours.
    #[non_exhaustive]
    NotVoting { cause: String },
    /// A vote is not counted. Anyone can post one in an authority's name.
    #[non_exhaustive]
    VoteRefused { authority: String, cause: String },
    /// The round goes on without the votes of these authorities.
    #[non_exhaustive]
    VotesMissing { authorities: Vec<String> },
    /// An authority's signature is not used.
    #[non_exhaustive]
    SignatureRefused { cause: String },
    /// An authority has not taken our vote or our signatures.
    #[non_exhaustive]
    NotSent { authority: String, cause: String },
    /// The round has made a consensus.
    #[non_exhaustive]
    Published { relays: usize, signatures: usize },
    /// The round has failed here.
    #[non_exhaustive]
    NoConsensus { cause: String },
    /// A well-signed descriptor is refused.
    #[non_exhaustive]
    RelayRefused { relay: String, cause: String },
    /// Another authority's quote has passed, or has a new reason not to.
    #[non_exhaustive]
    PeerAttested {
        authority: String,
        refusal: Option<String>,
    },
    /// The bandwidth file is not used.
    #[non_exhaustive]
    BandwidthsUnused { cause: String },
    /// The voting key's certificate has this long left.
    #[non_exhaustive]
    CertificateEnding { left: Duration },
}
