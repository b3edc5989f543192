//! A relay's keys (tor-spec §1.1), in two tiers: the identity, and the keys that it certifies.

mod certificates;
mod family;
mod stored;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use base64ct::{Base64Unpadded, Encoding};
use rand::{Rng, RngExt};
use tor_cert::x509::TlsKeyAndCert;
use tor_llcrypto::pk::{curve25519, ed25519, rsa};
use zeroize::Zeroizing;

pub(crate) use certificates::{Credentials, ed25519_certificate};
pub use family::FamilyKey;

use crate::{Directory, Now};

const DAY: u64 = 86_400;
/// A signing key is used for this long, and certified for a week longer.
const SIGNING_KEY_LIFE: u64 = 30 * DAY;
/// Link keys are used for this long, and certified for a week longer.
const LINK_KEY_LIFE: u64 = DAY;
const CERTIFICATE_MARGIN: u64 = 7 * DAY;

/// Keys that cannot be made or read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The bytes are not what `to_bytes` gives.
    #[error("the keys are damaged")]
    Damaged,
    /// The bytes come from a later release.
    #[error("the keys have format version {0}, which only a later release can read")]
    Version(u8),
    /// A cryptographic library refused.
    #[error("cannot make keys or certificates: {0}")]
    Crypto(String),
}

impl KeyError {
    pub(crate) fn crypto(cause: impl fmt::Display) -> Self {
        Self::Crypto(cause.to_string())
    }
}

/// The RSA and Ed25519 keys by which the network knows a relay for all its life.
#[derive(Clone)]
pub struct Identity(Arc<IdentityKeys>);

struct IdentityKeys {
    rsa: rsa::KeyPair,
    /// Expanded, because that is all that C tor's key files hold.
    ed25519: ed25519::ExpandedKeypair,
}

impl Identity {
    /// Makes a new identity.
    pub fn generate() -> Result<Self, KeyError> {
        let rng = &mut rand::rng();
        Ok(Self(Arc::new(IdentityKeys {
            rsa: rsa::KeyPair::generate(rng).map_err(KeyError::crypto)?,
            ed25519: (&ed25519::Keypair::generate(rng)).into(),
        })))
    }

    /// The RSA fingerprint, in upper-case hex.
    pub fn fingerprint(&self) -> String {
        self.rsa().to_public_key().to_rsa_identity().as_hex_upper()
    }

    /// The Ed25519 identity, in unpadded base64.
    pub fn ed25519_fingerprint(&self) -> String {
        Base64Unpadded::encode_string(self.0.ed25519.public().as_bytes())
    }

    pub(crate) fn rsa(&self) -> &rsa::KeyPair {
        &self.0.rsa
    }
}

/// The signing, onion and link keys. Losing them costs some circuits, and no reputation.
#[derive(Clone)]
pub struct WorkingKeys {
    signing: Arc<SigningKey>,
    onion: Arc<OnionKeys>,
    /// Clients with an older directory still use this one.
    previous_onion: Option<Arc<OnionKeys>>,
    link: Arc<LinkKeys>,
}

struct SigningKey {
    made: u64,
    key: ed25519::Keypair,
}

pub(crate) struct OnionKeys {
    made: u64,
    pub(crate) ntor: curve25519::StaticSecret,
    pub(crate) ntor_public: curve25519::PublicKey,
    /// Nobody speaks TAP now, but authorities refuse a descriptor without its key.
    pub(crate) tap: rsa::KeyPair,
}

struct LinkKeys {
    made: u64,
    authentication: ed25519::Keypair,
    tls_certificate: Vec<u8>,
    tls_pkcs8: Zeroizing<Vec<u8>>,
}

impl WorkingKeys {
    /// Makes new keys, which takes a second or more.
    pub fn generate(now: Now) -> Result<Self, KeyError> {
        Ok(Self {
            signing: SigningKey::generate(now),
            onion: OnionKeys::generate(now)?,
            previous_onion: None,
            link: LinkKeys::generate(now)?,
        })
    }

    /// Replaces the keys that are due, which may take a second or more, and says whether any were.
    /// Call it at least hourly. `directory` has the consensus's lifetimes for onion keys.
    pub fn renew(&mut self, now: Now, directory: &Directory) -> Result<bool, KeyError> {
        let params = directory.params();
        // A key from the future was made under a wrong clock, and its age is unknown.
        let is_older = |made: u64, life: u64| now.unix() >= made + life || made > now.unix() + DAY;
        let mut changed = false;
        if is_older(self.signing.made, SIGNING_KEY_LIFE) {
            self.signing = SigningKey::generate(now);
            changed = true;
        }
        if is_older(self.onion.made, u64::from(params.onion_key_days) * DAY) {
            let new = OnionKeys::generate(now)?;
            self.previous_onion = Some(std::mem::replace(&mut self.onion, new));
            changed = true;
        }
        if is_older(
            self.onion.made,
            u64::from(params.onion_key_grace_days) * DAY,
        ) {
            changed |= self.previous_onion.take().is_some();
        }
        if is_older(self.link.made, LINK_KEY_LIFE) {
            self.link = LinkKeys::generate(now)?;
            changed = true;
        }
        Ok(changed)
    }
}

#[cfg(any(test, feature = "testing"))]
impl WorkingKeys {
    /// The same keys as if they had just been made, for a test's bystanders.
    pub(crate) fn redated(&self, now: Now) -> Self {
        let link = LinkKeys {
            made: now.unix(),
            authentication: ed25519::Keypair::generate(&mut rand::rng()),
            tls_certificate: self.link.tls_certificate.clone(),
            tls_pkcs8: self.link.tls_pkcs8.clone(),
        };
        Self {
            signing: SigningKey::generate(now),
            link: Arc::new(link),
            ..self.clone()
        }
    }
}

impl SigningKey {
    fn generate(now: Now) -> Arc<Self> {
        Arc::new(Self {
            made: now.unix(),
            key: ed25519::Keypair::generate(&mut rand::rng()),
        })
    }
}

impl OnionKeys {
    fn new(made: u64, ntor: curve25519::StaticSecret, tap: rsa::KeyPair) -> Arc<Self> {
        Arc::new(Self {
            made,
            ntor_public: (&ntor).into(),
            ntor,
            tap,
        })
    }

    fn generate(now: Now) -> Result<Arc<Self>, KeyError> {
        let tap = rsa::KeyPair::generate(&mut rand::rng()).map_err(KeyError::crypto)?;
        let ntor = curve25519::StaticSecret::random_from_rng(rand::rng());
        Ok(Self::new(now.unix(), ntor, tap))
    }
}

impl LinkKeys {
    fn generate(now: Now) -> Result<Arc<Self>, KeyError> {
        let rng = &mut rand::rng();
        let (issuer, subject) = (random_host_name(rng, "com"), random_host_name(rng, "net"));
        let tls =
            TlsKeyAndCert::create(rng, now.wall(), &issuer, &subject).map_err(KeyError::crypto)?;
        Ok(Arc::new(Self {
            made: now.unix(),
            authentication: ed25519::Keypair::generate(rng),
            tls_certificate: tls.certificates_der().concat(),
            tls_pkcs8: tls.private_key_pkcs8_der().map_err(KeyError::crypto)?,
        }))
    }
}

/// An identity, its working keys and the certificates between them. Clones are cheap.
#[derive(Clone)]
pub struct Keys(Arc<Certified>);

struct Certified {
    identity: Identity,
    working: WorkingKeys,
    credentials: Credentials,
}

impl Keys {
    /// Certifies `working` with `identity`.
    pub fn new(identity: &Identity, working: &WorkingKeys, now: Now) -> Result<Self, KeyError> {
        Ok(Self(Arc::new(Certified {
            credentials: Credentials::new(identity, working, now)?,
            identity: identity.clone(),
            working: working.clone(),
        })))
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.0.identity
    }

    pub(crate) fn credentials(&self) -> &Credentials {
        &self.0.credentials
    }

    pub(crate) fn signing(&self) -> &ed25519::Keypair {
        &self.0.working.signing.key
    }

    pub(crate) fn link_authentication(&self) -> &ed25519::Keypair {
        &self.0.working.link.authentication
    }

    pub(crate) fn onion(&self) -> &OnionKeys {
        &self.0.working.onion
    }

    /// The secret of the current or previous ntor key, if `public` is one of them.
    pub(crate) fn ntor_secret(&self, public: &[u8; 32]) -> Option<&curve25519::StaticSecret> {
        let working = &self.0.working;
        std::iter::once(&working.onion)
            .chain(&working.previous_onion)
            .find(|keys| keys.ntor_public.as_bytes() == public)
            .map(|keys| &keys.ntor)
    }
}

/// A name like those that C tor puts in certificates and in the server name extension.
pub(crate) fn random_host_name(rng: &mut impl Rng, top_level: &str) -> String {
    const BASE32: &[u8] = b"abcdefghijklmnopqrstuvwxyz234567";
    let label: String = (0..rng.random_range(8..=20))
        .map(|_| char::from(BASE32[rng.random_range(0..BASE32.len())]))
        .collect();
    format!("www.{label}.{top_level}")
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Identity")
            .field(&self.fingerprint())
            .finish()
    }
}

impl fmt::Debug for WorkingKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkingKeys").finish_non_exhaustive()
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Keys").field(self.identity()).finish()
    }
}
